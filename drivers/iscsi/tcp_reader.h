// Cuts a TCP stream into PDUs, checks their digests and feeds them to the session. It keeps no data: each
// batch is read into a buffer that all connections share and is used up at once, and a long data segment is
// read straight into its pages.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "drivers/iscsi/negotiation.h"
#include "drivers/iscsi/session.h"

namespace svc::iscsi {

class TcpReader {
public:
    TcpReader(Session& session, std::span<std::byte> shared_buffer)
        : session_(session), buffer_(shared_buffer) {}

    void use_digests(const Parameters& agreed);
    // Takes a bounded share of what has arrived. Closes the session if the connection has ended.
    void read_from(int socket);

private:
    enum class Part : uint8_t { header, header_tail, data, data_tail };
    static constexpr size_t max_header_bytes = sizeof(Header) + size_t{4} * UINT8_MAX + sizeof(Le32);

    // Returns the bytes that it got if there may be more, else 0.
    size_t read_once(int socket);
    void consume(std::span<const std::byte> bytes);
    void count_data(std::span<const std::byte> bytes);
    void expect(Part part, uint32_t bytes);
    void end_part();
    void end_header();
    void end_data();

    Session& session_;
    std::span<std::byte> buffer_;
    bool header_digest_ = false;
    bool data_digest_ = false;

    Part part_ = Part::header;
    uint32_t lacking_ = sizeof(Header);  // Of this part.
    Header header_{};
    uint32_t data_bytes_ = 0;
    uint32_t data_crc_ = 0;
    uint32_t collected_size_ = 0;
    std::array<std::byte, max_header_bytes> collected_;
};

}  // namespace svc::iscsi
