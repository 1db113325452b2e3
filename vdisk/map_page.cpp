#include "vdisk/map_page.h"

#include "core/crc32c.h"

namespace svc::vdisk {
namespace {

uint32_t checksum(const MapPage& page) { return crc32c(bytes_of(page).subspan(sizeof page.crc)); }

}  // namespace

void MapPage::seal(uint64_t map_stamp, uint64_t page_index) {
    version.set(current_version);
    magic = {'S', 'V', 'C', 'N', '-', 'M', 'A', 'P'};
    stamp.set(map_stamp);
    closing_stamp.set(map_stamp);
    index.set(page_index);
    generation.set(generation.get() + 1);
    crc.set(checksum(*this));
}

MapPage::Condition MapPage::check(uint64_t map_stamp, uint64_t page_index) const {
    if (stamp.get() != map_stamp && closing_stamp.get() != map_stamp) return Condition::blank;
    if (crc.get() != checksum(*this)) return Condition::damaged;
    if (version.get() > current_version) return Condition::too_new;
    return index.get() == page_index ? Condition::valid : Condition::damaged;
}

}  // namespace svc::vdisk
