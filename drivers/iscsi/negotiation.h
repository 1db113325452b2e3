// A session's operational parameters, and our answer to each that a host offers (RFC 7143, section 13, and
// RFC 7145, section 6). We offer nothing ourselves: every default suits us.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace svc::iscsi {

enum class Transport : uint8_t { tcp, iser };

// The most data in one PDU, in either direction, until something else has been agreed.
inline constexpr uint32_t default_segment_bytes = 8192;

constexpr uint32_t max_receive_segment_bytes(Transport transport) {
    return transport == Transport::tcp ? 256 << 10 : default_segment_bytes;
}

// On iSER, data that comes unasked is copied and the rest is not, so less of it is better.
constexpr uint32_t max_first_burst_bytes(Transport transport) {
    return transport == Transport::tcp ? 256 << 10 : 64 << 10;
}

struct Parameters {
    bool header_digest = false;
    bool data_digest = false;
    bool initial_r2t = true;
    bool immediate_data = true;
    bool rdma_extensions = false;
    uint32_t send_segment_bytes = default_segment_bytes;
    uint32_t first_burst_bytes = 64 << 10;
    uint32_t max_burst_bytes = 256 << 10;
};

// Records the outcome in `agreed`, and appends our answer to `reply` if the key calls for one.
void negotiate(Transport transport, std::string_view key, std::string_view offer, Parameters& agreed,
               std::string& reply);

}  // namespace svc::iscsi
