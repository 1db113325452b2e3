// Notices sequential readers of one vdisk, several at once, and says what to read ahead for them.
#pragma once

#include <array>
#include <cstdint>

namespace svc::cache {

class StreamDetector {
public:
    struct Range {
        uint64_t sector = 0;
        uint64_t sectors = 0;
    };

    // Notes a host's read. The result is empty unless a stream is within `max_lead` sectors of needing it.
    Range observe(uint64_t sector, uint64_t sectors, uint64_t max_lead, uint64_t device_sectors);

private:
    struct Stream {
        uint64_t first = 0;
        uint64_t next = 0;
        uint64_t read_until = 0;
        uint32_t requests = 0;
    };

    std::array<Stream, 4> streams_{};
    uint32_t oldest_ = 0;
};

}  // namespace svc::cache
