#include "drivers/iscsi/tcp_writer.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/crc32c.h"
#include "core/page_span.h"

namespace svc::iscsi {
namespace {

// Enough to walk the page tables and start the CPU's own prefetcher. More only stalls the commands behind.
constexpr size_t prefetched_bytes = 512;

// The pieces of one system call, less the leading bytes that an earlier one took.
class Gather {
public:
    explicit Gather(size_t skipped) : skipped_(skipped) {}  // NOLINT(*-member-init): pieces are set as used.

    bool full() const { return count_ == pieces_.size(); }
    size_t bytes() const { return bytes_; }
    msghdr message() { return {.msg_iov = pieces_.data(), .msg_iovlen = count_}; }

    void add(std::span<const std::byte> piece) {
        const size_t skip = std::min(skipped_, piece.size());
        skipped_ -= skip;
        if (skip == piece.size() || full()) return;
        piece = piece.subspan(skip);
        bytes_ += piece.size();
        // The kernel takes longer over one more piece than we take to copy a header next to the last.
        if (piece.size() <= cpu_line_bytes && piece.size() <= joined_.size() - joined_size_) {
            std::byte* const copy = &joined_[joined_size_];
            std::memcpy(copy, piece.data(), piece.size());
            joined_size_ += piece.size();
            piece = {copy, piece.size()};
        }
        if (piece.data() == end_)
            pieces_[count_ - 1].iov_len += piece.size();
        else
            pieces_[count_++] = {const_cast<std::byte*>(piece.data()), piece.size()};
        end_ = piece.data() + piece.size();
    }

private:
    std::array<std::byte, 8 << 10> joined_;
    size_t joined_size_ = 0;
    const std::byte* end_ = nullptr;  // Of the last piece.
    std::array<iovec, UIO_MAXIOV> pieces_;
    size_t count_ = 0;
    size_t bytes_ = 0;
    size_t skipped_;
};

}  // namespace

void TcpWriter::use_digests(const Parameters& agreed) {
    header_digest_ = agreed.header_digest;
    data_digest_ = agreed.data_digest;
}

void TcpWriter::push(OutgoingPdu& pdu) {
    const auto size = static_cast<uint32_t>(pdu.bytes.size()) + pdu.pages.size;
    pdu.head.header.data_length.set(size);
    pdu.head_size = header_digest_ ? sizeof pdu.head : sizeof(Header);
    if (header_digest_) pdu.head.digest.set(crc32c(bytes_of(pdu.head.header)));
    pdu.tail = {};
    pdu.tail_size = static_cast<uint8_t>(padding_after(size));
    if (data_digest_ && size > 0) {
        uint32_t crc = crc32c(pdu.bytes);
        pdu.pages.for_each_run([&crc](std::span<std::byte> run) { crc = crc32c(run, crc); });
        Le32 digest{};
        digest.set(crc32c(std::span(pdu.tail).first(pdu.tail_size), crc));
        std::ranges::copy(bytes_of(digest), &pdu.tail[pdu.tail_size]);
        pdu.tail_size += sizeof digest;
    }
    if (pdu.pages.size > 0) {
        const std::byte* const start = pdu.pages.pages[0] + pdu.pages.offset;
        const size_t bytes = std::min<size_t>(prefetched_bytes, page_bytes - pdu.pages.offset);
        for (size_t at = 0; at < bytes; at += cpu_line_bytes) __builtin_prefetch(start + at);
    }
    queue_.push_back(pdu);
}

TcpWriter::Outcome TcpWriter::write_to(int socket, size_t share_bytes) {
    Gather gather(written_);
    bool share_used = false;
    for (const OutgoingPdu& pdu : queue_) {
        share_used = gather.bytes() >= share_bytes;
        if (share_used || gather.full()) break;
        gather.add(bytes_of(pdu.head).first(pdu.head_size));
        gather.add(pdu.bytes);
        pdu.pages.for_each_run([&gather](std::span<std::byte> run) {
            __builtin_prefetch(run.data());
            gather.add(run);
        });
        gather.add(std::span(pdu.tail).first(pdu.tail_size));
    }
    const msghdr message = gather.message();
    const ssize_t taken = sendmsg(socket, &message, MSG_NOSIGNAL);
    if (taken < 0) return errno == EAGAIN ? Outcome::must_wait : Outcome::failed;
    remove_sent(static_cast<size_t>(taken));
    return static_cast<size_t>(taken) == gather.bytes() && !share_used ? Outcome::all_taken
                                                                       : Outcome::must_wait;
}

void TcpWriter::remove_sent(size_t bytes) {
    for (written_ += bytes; written_ > 0 && written_ >= queue_.front().wire_size(); ++sent_count_) {
        OutgoingPdu& pdu = queue_.pop_front();
        written_ -= pdu.wire_size();
        pdu.sent(true);
    }
}

void TcpWriter::fail_all() {
    while (!queue_.empty()) queue_.pop_front().sent(false);
}

}  // namespace svc::iscsi
