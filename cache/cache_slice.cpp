#include "cache/cache_slice.h"

#include <algorithm>

namespace svc::cache {

void CacheSlice::describe(uint32_t frame_number, uint64_t vdisk, uint64_t page, SectorMask dirty) {
    Descriptor fresh{.sequence = committed() + 1, .vdisk = vdisk, .place = page << 8 | dirty};
    fresh.data_crc = fresh.data_checksum(frame(frame_number));
    Descriptor& stored = descriptors_[frame_number];
    stored = {0, fresh.vdisk, fresh.place, fresh.data_crc, fresh.checksum()};
    publish(stored.sequence, fresh.sequence);
}

uint32_t CacheSlice::described_frames() const {
    return static_cast<uint32_t>(
        std::ranges::count_if(descriptors_, [](const Descriptor& each) { return each.sequence != 0; }));
}

}  // namespace svc::cache
