#include "cache/format.h"

#include "core/crc32c.h"
#include "core/endian.h"
#include "core/error.h"

namespace svc::cache {

uint32_t Header::checksum() const {
    const size_t end = magic == dump_magic ? sizeof(Header) : offsetof(Header, slices);
    return crc32c(bytes_of(*this).first(end).subspan(offsetof(Header, id)));
}

void Header::verify(const Magic& expected, const std::string& path) const {
    if (magic == expected && version > current_version)
        throw Error(
            "{} has format {}, and this svcnode reads up to {}; start the newer svcnode that wrote it", path,
            version, current_version);
    if (magic != expected || crc != checksum())
        throw UnusableFile(path, "is damaged, and may hold acknowledged writes",
                           "to start without them, move it away");
}

uint32_t Descriptor::checksum() const { return crc32c(bytes_of(*this).first(offsetof(Descriptor, crc))); }

uint32_t Descriptor::data_checksum(const std::byte* frame) const {
    uint32_t sum = 0;
    for_each_run(dirty(), [&](size_t offset, size_t bytes) { sum = crc32c({frame + offset, bytes}, sum); });
    return sum;
}

}  // namespace svc::cache
