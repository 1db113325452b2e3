// Cache: taking over what the last run left dirty. Nothing is changed until all has been checked and any loss
// recorded, and then only what is worthless is forgotten, so recovery can be interrupted and repeated.
#include <algorithm>
#include <set>

#include "cache/cache.h"
#include "core/log.h"

namespace svc::cache {
namespace {

struct Survey {
    std::vector<uint32_t> committed;  // Frames, newest write first.
    std::vector<uint32_t> worthless;
    bool owner_unknown = false;  // A descriptor is damaged, so any vdisk may have lost a page.
};

Survey survey(const CacheMemory& memory) {
    Survey found;
    for (uint32_t frame = 0; frame < memory.frame_count(); ++frame) {
        const Descriptor& descriptor = memory.descriptor(frame);
        if (descriptor.sequence == 0) continue;
        const bool sound =
            descriptor.crc == descriptor.checksum() && descriptor.sequence <= memory.committed() + 1;
        found.owner_unknown |= !sound;
        (sound && descriptor.sequence <= memory.committed() ? found.committed : found.worthless)
            .push_back(frame);
    }
    std::sort(found.committed.begin(), found.committed.end(), [&memory](uint32_t left, uint32_t right) {
        return memory.descriptor(left).sequence > memory.descriptor(right).sequence;
    });
    return found;
}

}  // namespace

void Cache::recover(const std::function<void(const std::vector<uint64_t>&)>& record_corrupt) {
    CacheMemory& memory = table_.memory();
    Survey found = survey(memory);
    std::set<uint64_t> corrupt;
    if (found.owner_unknown)
        for (const auto& entry : volumes_) corrupt.insert(entry.first);

    std::vector<Page*> kept;
    for (const uint32_t frame : found.committed) {
        const Descriptor& descriptor = memory.descriptor(frame);
        const bool wanted = volumes_.contains(descriptor.vdisk) &&
                            table_.find(descriptor.vdisk, descriptor.page()) == nullptr;
        if (!wanted || descriptor.data_crc != descriptor.data_checksum(memory.frame(frame))) {
            if (wanted) corrupt.insert(descriptor.vdisk);
            found.worthless.push_back(frame);
            continue;
        }
        Page& page = table_.take_frame(frame);
        page.valid = page.dirty = descriptor.dirty();
        page.age = descriptor.sequence;
        table_.insert(page, descriptor.vdisk, descriptor.page());
        kept.push_back(&page);
    }

    if (!corrupt.empty()) record_corrupt({corrupt.begin(), corrupt.end()});
    for (const uint64_t serial : corrupt) volumes_.at(serial).volume->set_corrupt(true);
    for (const uint32_t frame : found.worthless) memory.forget(frame);
    memory.remove_dump();  // No sooner, because a start that fails before this point saves nothing.

    std::reverse(kept.begin(), kept.end());
    for (Page* page : kept) {
        Volume& volume = *volumes_.at(page->vdisk).volume;
        volume.has_pages_ = true;
        volume.write_back_.adopt(*page);
        table_.unpin(*page);
    }
    if (!kept.empty()) log::info("recovered {} dirty pages", kept.size());
}

}  // namespace svc::cache
