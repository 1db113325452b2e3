#include "drivers/backend/label.h"

#include <algorithm>

#include "core/crc32c.h"
#include "core/endian.h"

namespace svc::backend {
namespace {

constexpr auto label_magic = std::to_array("SVCNODE MDISK\r\n");
constexpr uint32_t label_version = 1;

struct StoredLabel {
    std::array<char, 16> magic;
    Le32 version;
    Le32 checksum;  // CRC-32C of the whole, with this field 0.
    Le64 system_id;
    Le64 serial;
    Le64 extent_bytes;
    Le64 sectors;
    std::array<uint8_t, 456> reserved;
};
static_assert(sizeof(StoredLabel) == 512);

uint32_t checksum_of(StoredLabel stored) {
    stored.checksum.set(0);
    return crc32c(bytes_of(stored));
}

}  // namespace

Label Label::parse(std::span<const std::byte> sector) {
    const auto stored = read_struct<StoredLabel>(sector);
    if (!stored || stored->magic != label_magic) return {};
    if (stored->checksum.get() != checksum_of(*stored)) return {State::damaged};
    if (stored->version.get() > label_version) return {State::newer};
    return {State::valid, stored->system_id.get(), stored->serial.get(), stored->extent_bytes.get(),
            stored->sectors.get()};
}

void Label::store(std::span<std::byte> sector) const {
    StoredLabel stored{label_magic};
    stored.version.set(label_version);
    stored.system_id.set(system_id);
    stored.serial.set(serial);
    stored.extent_bytes.set(extent_bytes);
    stored.sectors.set(sectors);
    stored.checksum.set(checksum_of(stored));
    std::ranges::copy(bytes_of(stored), sector.begin());
}

}  // namespace svc::backend
