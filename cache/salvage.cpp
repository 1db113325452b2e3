#include "cache/salvage.h"

#include <algorithm>

namespace svc::cache {
namespace {

// Newest write first.
std::vector<uint32_t> committed_frames(const CacheSlice& memory, Salvage& found) {
    std::vector<uint32_t> committed;
    for (uint32_t frame = 0; frame < memory.frame_count(); ++frame) {
        const Descriptor& descriptor = memory.descriptor(frame);
        if (descriptor.sequence == 0) continue;
        if (descriptor.crc != descriptor.checksum() || descriptor.sequence > memory.committed() + 1) {
            found.owner_unknown = true;
            found.damaged.push_back(frame);
        } else {
            (descriptor.sequence <= memory.committed() ? committed : found.worthless).push_back(frame);
        }
    }
    std::sort(committed.begin(), committed.end(), [&memory](uint32_t left, uint32_t right) {
        return memory.descriptor(left).sequence > memory.descriptor(right).sequence;
    });
    return committed;
}

}  // namespace

Salvage salvage(PageTable& table, const std::function<std::optional<uint64_t>(uint64_t)>& key_of) {
    const CacheSlice& memory = table.memory();
    Salvage found;
    for (const uint32_t frame : committed_frames(memory, found)) {
        const Descriptor& descriptor = memory.descriptor(frame);
        const std::optional<uint64_t> key = key_of(descriptor.vdisk);
        if (!key) found.unwanted_vdisks.insert(descriptor.vdisk);
        if (!key || table.find(*key, descriptor.page()) != nullptr) {
            found.worthless.push_back(frame);
        } else if (descriptor.data_crc != descriptor.data_checksum(memory.frame(frame))) {
            found.damaged_vdisks.insert(descriptor.vdisk);
            found.damaged.push_back(frame);
        } else {
            Page& page = table.take_frame(frame);
            page.valid = page.dirty = descriptor.dirty();
            table.insert(page, *key, descriptor.page());
            found.pages.push_back(&page);
        }
    }
    std::reverse(found.pages.begin(), found.pages.end());
    return found;
}

}  // namespace svc::cache
