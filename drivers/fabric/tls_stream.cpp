#include "drivers/fabric/tls_stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include "core/error.h"

namespace svc::fabric {
namespace {

struct FrameHeader {
    Le32 size;
    uint8_t kind;
};

constexpr size_t max_bytes_a_turn = 256 << 10;
// Far within the 2^24.5 that one AES-GCM key is good for. OpenSSL does not count them itself.
constexpr uint32_t records_per_key = 1 << 14;

}  // namespace

TlsStream::TlsStream(Reactor& reactor, TlsContext& context, FileDescriptor socket, bool dialled,
                     uint32_t version, Owner& owner)
    : shard_(reactor.shard()),
      owner_(owner),
      version_(version),
      dialled_(dialled),
      phase_(dialled ? Phase::connecting : Phase::preamble),
      socket_(std::move(socket)),
      session_(context.open_session(dialled)),
      inbox_(sizeof(Preamble)) {
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    BIO* bio = BIO_new(socket_method());
    ASSERT(bio);
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(session_.get(), bio, bio);
    watch_.emplace(reactor, socket_.get(), dialled ? EPOLLOUT : EPOLLIN,
                   [this](uint32_t events) { on_ready(events); });
}

// OpenSSL's own reads without a limit, and raises SIGPIPE.
BIO_METHOD* TlsStream::socket_method() {
    static BIO_METHOD* const method = [] {
        static constexpr auto stream_of = [](BIO* bio) { return static_cast<TlsStream*>(BIO_get_data(bio)); };
        static constexpr auto outcome = [](BIO* bio, ssize_t count, int direction) {
            BIO_clear_retry_flags(bio);
            if (count == 0) BIO_set_flags(bio, BIO_FLAGS_SHOULD_RETRY | direction);
            return count > 0 ? static_cast<int>(count) : -1;
        };
        BIO_METHOD* made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "wire");
        ASSERT(made);
        BIO_meth_set_read(made, [](BIO* bio, char* into, int size) {
            return outcome(bio, stream_of(bio)->read_socket(into, static_cast<size_t>(size)), BIO_FLAGS_READ);
        });
        BIO_meth_set_write(made, [](BIO* bio, const char* from, int size) {
            return outcome(bio, stream_of(bio)->write_socket(from, static_cast<size_t>(size)),
                           BIO_FLAGS_WRITE);
        });
        BIO_meth_set_ctrl(made,
                          [](BIO*, int command, long, void*) { return long{command == BIO_CTRL_FLUSH}; });
        return made;
    }();
    return method;
}

// Like `write_socket`, it returns 0 for "not now", and -1 with `socket_failure_` set.
ssize_t TlsStream::read_socket(void* into, size_t size) {
    if (drained_ || (trusted_ && allowance_ == 0)) return 0;
    if (allowance_ == 0) {
        socket_failure_ = "it sent too much before it proved the secret";
        return -1;
    }
    size = std::min(size, allowance_);
    const ssize_t count = recv(socket_.get(), into, size, MSG_DONTWAIT);
    if (count > 0) {
        allowance_ -= static_cast<size_t>(count);
        drained_ = static_cast<size_t>(count) < size;
        return count;
    }
    if (count < 0 && errno == EAGAIN) return 0;
    socket_failure_ = count == 0 ? "the other end hung up" : errno_text(errno);
    return -1;
}

ssize_t TlsStream::write_socket(const void* from, size_t size) {
    const ssize_t count =
        ::send(socket_.get(), from, size, MSG_DONTWAIT | MSG_NOSIGNAL | (more_follows_ ? MSG_MORE : 0));
    if (count >= 0) return count;
    if (errno == EAGAIN) return 0;
    socket_failure_ = errno_text(errno);
    return -1;
}

void TlsStream::on_ready(uint32_t events) {
    if (phase_ == Phase::connecting) return send_preamble();
    drained_ = false;
    if (trusted_) allowance_ = max_bytes_a_turn;
    if (phase_ == Phase::preamble) read_preamble();
    if (phase_ == Phase::ignoring) ignore_input();
    if (phase_ == Phase::handshake) shake_hands();
    if (phase_ == Phase::secure && events != EPOLLOUT) receive();
    if (phase_ == Phase::secure && (events & EPOLLOUT)) flush();
}

void TlsStream::send_preamble() {
    Preamble ours;
    ours.version.set(version_);
    // A new socket has room for it, and one that could not connect says why.
    if (write_socket(&ours, sizeof ours) != sizeof ours) return fail(socket_failure_);
    if (!dialled_) return;
    phase_ = Phase::preamble;
    watch_->set_events(EPOLLIN);
    // The first flight goes along, to save a round trip. It reads nothing, as the preamble comes first.
    drained_ = true;
    shake_hands();
}

void TlsStream::read_preamble() {
    const ssize_t count = read_socket(&inbox_[inbox_size_], inbox_.size() - inbox_size_);
    if (count < 0) return fail(socket_failure_);
    inbox_size_ += static_cast<size_t>(count);
    const auto theirs = read_struct<Preamble>(std::span(inbox_).first(inbox_size_));
    if (!theirs) return;
    inbox_size_ = 0;
    if (theirs->magic != Preamble::our_magic) return fail("it is not the fabric address of an svcnode");
    if (!dialled_) send_preamble();
    if (phase_ == Phase::stopped) return;
    phase_ = theirs->version.get() == version_ ? Phase::handshake : Phase::ignoring;
    if (phase_ == Phase::ignoring) owner_.on_other_version(theirs->version.get());
}

// Closing with input unread would reset the connection, and our preamble might be lost with it.
void TlsStream::ignore_input() {
    std::array<std::byte, 1024> ignored;
    if (read_socket(ignored.data(), ignored.size()) < 0) fail(socket_failure_);
}

void TlsStream::shake_hands() {
    ERR_clear_error();
    if (const int result = SSL_do_handshake(session_.get()); result != 1) return check_stall(result);
    phase_ = Phase::secure;
    owner_.on_secure();
}

Binding TlsStream::binding() const {
    static constexpr std::string_view label = "EXPORTER-Channel-Binding";
    Binding binding;
    ASSERT(SSL_export_keying_material(session_.get(), reinterpret_cast<unsigned char*>(binding.data()),
                                      binding.size(), label.data(), label.size(), nullptr, 0, 0) == 1);
    return binding;
}

void TlsStream::receive() {
    ERR_clear_error();
    while (phase_ == Phase::secure) {
        if (inbox_.size() < inbox_size_ + Backlog::piece_bytes)
            inbox_.resize(inbox_size_ + Backlog::piece_bytes);
        const int count = SSL_read(session_.get(), &inbox_[inbox_size_], Backlog::piece_bytes);
        if (count <= 0) return check_stall(count);
        heard_ = true;
        inbox_size_ += static_cast<size_t>(count);
        deliver();
    }
}

void TlsStream::deliver() {
    auto rest = std::span(inbox_).first(inbox_size_);
    while (const auto header = read_struct<FrameHeader>(rest)) {
        const size_t size = header->size.get();
        if (size > Wire::max_message_bytes) return fail("it sent a message that is too long");
        if (rest.size() < sizeof(FrameHeader) + size) break;
        owner_.on_frame(header->kind, rest.subspan(sizeof(FrameHeader), size));
        if (phase_ == Phase::stopped) return;
        rest = rest.subspan(sizeof(FrameHeader) + size);
    }
    if (rest.size() < inbox_size_) std::memmove(inbox_.data(), rest.data(), rest.size());
    inbox_size_ = rest.size();
}

void TlsStream::send(uint8_t kind, std::span<const std::byte> header, PageSpan data) {
    if (phase_ == Phase::stopped) return;
    ASSERT(phase_ == Phase::secure && header.size() + data.size <= Wire::max_message_bytes);
    if (backlog_.size() > max_backlog_bytes) return fail("it does not read what it is sent");
    // Otherwise a flush is due already, or waits for the socket.
    if (backlog_.size() == 0 && !flush_.linked())
        shard_.end_of_turn().sched_async(flush_, [this] { flush(); });
    FrameHeader frame{.kind = kind};
    frame.size.set(static_cast<uint32_t>(header.size() + data.size));
    backlog_.append(bytes_of(frame));
    backlog_.append(header);
    data.for_each_run([this](std::span<const std::byte> run) { backlog_.append(run); });
    spoken_ = true;
}

void TlsStream::flush() {
    ERR_clear_error();
    for (size_t sent = 0; backlog_.size() > 0 && sent < max_bytes_a_turn;) {
        const std::span<const std::byte> record = backlog_.front();
        more_follows_ = record.size() < backlog_.size() && sent + record.size() < max_bytes_a_turn;
        const int count = SSL_write(session_.get(), record.data(), static_cast<int>(record.size()));
        more_follows_ = false;
        if (count <= 0) {
            check_stall(count);
            break;
        }
        backlog_.consume(static_cast<size_t>(count));
        sent += static_cast<size_t>(count);
        if (++records_sent_ >= records_per_key) change_key();
    }
    if (watch_) watch_->set_events(backlog_.size() > 0 ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

// Only when there is room to say so, because OpenSSL reads nothing until it has. A failure shows at the next
// write.
void TlsStream::change_key() {
    pollfd room{socket_.get(), POLLOUT, 0};
    if (poll(&room, 1, 0) != 1) return;
    records_sent_ = 0;
    SSL_key_update(session_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
    SSL_do_handshake(session_.get());
}

void TlsStream::check_stall(int result) {
    const int error = SSL_get_error(session_.get(), result);
    // A handshake's flights fit a new socket, so only `flush` has to wait for room.
    if (error == SSL_ERROR_WANT_READ || (error == SSL_ERROR_WANT_WRITE && phase_ == Phase::secure)) return;
    const char* reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    fail(socket_failure_.empty() ? fmt::format("TLS failed: {}", reason ? reason : "it was shut down")
                                 : socket_failure_);
}

void TlsStream::fail(std::string reason) {
    stop();
    owner_.on_broken(std::move(reason));
}

void TlsStream::stop() {
    phase_ = Phase::stopped;
    wait_cancel(flush_);
    watch_.reset();
    socket_.reset();
}

}  // namespace svc::fabric
