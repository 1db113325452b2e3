#include "drivers/iscsi/tcp_reader.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/crc32c.h"
#include "core/error.h"

namespace svc::iscsi {
namespace {

// From this length on, a system call of its own costs less than copying a data segment.
constexpr uint32_t long_segment_bytes = 32 << 10;
// After a long segment another is likely, so little more than the next header is read ahead.
constexpr size_t look_ahead_bytes = 512;
// Then other connections have their turn.
constexpr size_t read_share_bytes = 512 << 10;

bool ends_with_digest(std::span<const std::byte> bytes, uint32_t so_far) {
    const size_t covered = bytes.size() - sizeof(Le32);
    return crc32c(bytes.first(covered), so_far) == read_struct<Le32>(bytes, covered)->get();
}

}  // namespace

void TcpReader::use_digests(const Parameters& agreed) {
    header_digest_ = agreed.header_digest;
    data_digest_ = agreed.data_digest;
}

void TcpReader::read_from(int socket) {
    for (size_t total = 0, got = 1; got > 0 && total < read_share_bytes && session_.listening(); total += got)
        got = read_once(socket);
}

size_t TcpReader::read_once(int socket) {
    const bool is_long = data_bytes_ >= long_segment_bytes;
    PageSpan pages = part_ == Part::data ? session_.room() : PageSpan();
    pages.size = std::min(pages.size, lacking_);
    const bool copies = part_ == Part::data && pages.size < lacking_;
    const size_t buffered = is_long && !copies ? look_ahead_bytes : buffer_.size();

    std::array<iovec, max_receive_segment_bytes(Transport::tcp) / page_bytes + 2> pieces;
    size_t count = 0;
    pages.for_each_run([&](std::span<std::byte> run) { pieces[count++] = {run.data(), run.size()}; });
    pieces[count++] = {buffer_.data(), buffered};
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = count};
    const ssize_t result =
        count == 1 ? recv(socket, buffer_.data(), buffered, 0) : recvmsg(socket, &message, 0);
    if (result <= 0) {
        if (result == 0 || errno != EAGAIN) session_.close(result == 0 ? "it hung up" : errno_text(errno));
        return 0;
    }

    const auto got = static_cast<uint32_t>(result);
    const uint32_t direct = std::min(got, pages.size);
    if (direct > 0) {
        pages.subspan(0, direct).for_each_run([this](std::span<std::byte> run) { count_data(run); });
        session_.placed(direct);
    }
    consume(buffer_.first(got - direct));
    return got == pages.size + buffered ? got : 0;
}

void TcpReader::consume(std::span<const std::byte> bytes) {
    while (session_.listening() && (lacking_ == 0 || !bytes.empty())) {
        const auto piece = bytes.first(std::min<size_t>(lacking_, bytes.size()));
        bytes = bytes.subspan(piece.size());
        if (piece.empty()) {
            end_part();
        } else if (part_ == Part::data) {
            count_data(piece);
            session_.take_data(piece);
        } else {
            std::memcpy(&collected_[collected_size_], piece.data(), piece.size());
            collected_size_ += static_cast<uint32_t>(piece.size());
            lacking_ -= static_cast<uint32_t>(piece.size());
        }
    }
}

void TcpReader::count_data(std::span<const std::byte> bytes) {
    if (data_digest_) data_crc_ = crc32c(bytes, data_crc_);
    lacking_ -= static_cast<uint32_t>(bytes.size());
}

void TcpReader::expect(Part part, uint32_t bytes) {
    part_ = part;
    lacking_ = bytes;
}

void TcpReader::end_part() {
    constexpr uint32_t digest_bytes = sizeof(Le32);
    switch (part_) {
        case Part::header:
            return expect(Part::header_tail, 4 * read_struct<Header>(collected_)->extra_header_words +
                                                 (header_digest_ ? digest_bytes : 0));
        case Part::header_tail: return end_header();
        case Part::data:
            return expect(Part::data_tail,
                          padding_after(data_bytes_) + (data_digest_ && data_bytes_ > 0 ? digest_bytes : 0));
        case Part::data_tail: return end_data();
    }
}

void TcpReader::end_header() {
    const auto bytes = std::span(collected_).first(std::exchange(collected_size_, 0));
    if (header_digest_ && !ends_with_digest(bytes, 0)) return session_.close("a header's digest was wrong");
    header_ = *read_struct<Header>(bytes);
    data_bytes_ = header_.data_length.get();
    data_crc_ = 0;
    expect(Part::data, data_bytes_);
    session_.begin_pdu(header_, bytes.subspan(sizeof header_, size_t{4} * header_.extra_header_words));
}

void TcpReader::end_data() {
    const auto tail = std::span(collected_).first(std::exchange(collected_size_, 0));
    if (data_digest_ && data_bytes_ > 0 && !ends_with_digest(tail, data_crc_))
        return session_.reject_damaged_pdu(header_);
    expect(Part::header, sizeof(Header));
    session_.end_pdu();
}

}  // namespace svc::iscsi
