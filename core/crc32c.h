#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace svc {

// CRC-32C, as iSCSI defines it. To continue over more bytes, pass the result so far.
uint32_t crc32c(std::span<const std::byte> bytes, uint32_t so_far = 0);

}  // namespace svc
