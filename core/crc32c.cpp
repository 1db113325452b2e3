#include "core/crc32c.h"

#include <isa-l/crc.h>

namespace svc {

uint32_t crc32c(std::span<const std::byte> bytes, uint32_t so_far) {
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~so_far);
}

}  // namespace svc
