#include "tests/relay/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>

namespace svc::relay {
namespace {

constexpr size_t read_bytes = size_t{256} * 1024;

struct Loopback {
    sockaddr_in address;
    explicit Loopback(uint16_t port) : address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}} {}
    sockaddr* get() { return reinterpret_cast<sockaddr*>(&address); }
};

}  // namespace

FileDescriptor listen_on_free_port() {
    FileDescriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    if (!listener || bind(listener.get(), Loopback(0).get(), sizeof(sockaddr_in)) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0)
        throw std::system_error(errno, std::generic_category(), "listen");
    return listener;
}

uint16_t port_of(const FileDescriptor& socket) {
    Loopback local(0);
    socklen_t size = sizeof local.address;
    getsockname(socket.get(), local.get(), &size);
    return ntohs(local.address.sin_port);
}

FileDescriptor connect_to(uint16_t port) {
    FileDescriptor peer(socket(AF_INET, SOCK_STREAM, 0));
    if (peer && connect(peer.get(), Loopback(port).get(), sizeof(sockaddr_in)) != 0) peer.reset();
    return peer;
}

Stream::Stream(FileDescriptor socket) : socket_(std::move(socket)) {
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

pollfd Stream::interest() const {
    return {socket_.get(), static_cast<short>(output_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

bool Stream::read_more() {
    if (input_.size() < received_ + read_bytes) input_.resize(received_ + read_bytes);
    const ssize_t size = recv(socket_.get(), &input_[received_], input_.size() - received_, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return true;
    if (size <= 0) {
        socket_.reset();
        return false;
    }
    received_ += static_cast<size_t>(size);
    return true;
}

std::optional<std::span<const uint8_t>> Stream::receive_bytes() {
    if (!read_more()) return std::nullopt;
    return std::span(input_).first(std::exchange(received_, 0));
}

void Stream::send_bytes(std::span<const uint8_t> bytes) {
    if (is_open()) output_.insert(output_.end(), bytes.begin(), bytes.end());
}

bool Stream::receive(const std::function<void(Pdu)>& deliver) {
    if (!read_more()) return false;
    std::span<const uint8_t> rest(input_.data(), received_);
    while (const auto header = read_struct<Header>(std::as_bytes(rest))) {
        if (rest.size() < sizeof(Header) + header->body_size()) break;
        const auto body = rest.subspan(sizeof(Header), header->body_size());
        deliver({*header, Bytes(body.begin(), body.end())});
        rest = rest.subspan(sizeof(Header) + body.size());
    }
    std::memmove(input_.data(), rest.data(), rest.size());
    received_ = rest.size();
    return true;
}

void Stream::send(const Pdu& pdu) {
    if (!is_open()) return;
    const size_t at = output_.size();
    output_.resize(at + sizeof pdu.header);
    std::memcpy(&output_[at], &pdu.header, sizeof pdu.header);
    output_.insert(output_.end(), pdu.body.begin(), pdu.body.end());
}

void Stream::flush() {
    if (output_.empty() || !is_open()) return;
    // A failure shows itself to `receive`.
    const ssize_t sent = ::send(socket_.get(), output_.data(), output_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) output_.erase(output_.begin(), output_.begin() + sent);
}

void Stream::close() {
    flush();
    socket_.reset();
}

void Stream::reset() {
    const linger abortive{1, 0};
    if (is_open()) setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &abortive, sizeof abortive);
    socket_.reset();
}

}  // namespace svc::relay
