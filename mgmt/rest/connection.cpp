#include "mgmt/rest/connection.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace svc::mgmt::rest {

Connection::Connection(FileDescriptor socket, std::string address, int stopping)
    : socket_(std::move(socket)),
      address_(std::move(address)),
      stopping_(stopping),
      tls_(nullptr, SSL_free) {}

bool Connection::is_stopping() const {
    pollfd watched{stopping_, POLLIN};
    return ::poll(&watched, 1, 0) > 0;
}

bool Connection::wait_for(short event) const {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
    std::array<pollfd, 2> watched{{{socket_.get(), event}, {stopping_, POLLIN}}};
    if (left.count() > 0) ::poll(watched.data(), watched.size(), static_cast<int>(left.count()));
    return watched[1].revents == 0;
}

template <class Call>
size_t Connection::retry(short event, Call call) {
    while (state_ != State::evicted && !is_late()) {
        ERR_clear_error();
        const ssize_t result = call();
        if (result > 0) return static_cast<size_t>(result);
        if (tls_) {
            const int error = SSL_get_error(tls_.get(), static_cast<int>(result));
            if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) break;
            event = error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
        } else if (result == 0 || errno != EAGAIN) {
            break;
        }
        if (!wait_for(event)) break;
    }
    return 0;
}

std::optional<char> Connection::peek() {
    char first = 0;
    if (retry(POLLIN, [&] { return ::recv(socket_.get(), &first, 1, MSG_PEEK); }) == 0) return std::nullopt;
    return first;
}

bool Connection::start_tls(SSL_CTX& context) {
    tls_.reset(SSL_new(&context));
    return tls_ && SSL_set_fd(tls_.get(), socket_.get()) == 1 &&
           retry(POLLIN, [this] { return SSL_accept(tls_.get()); }) > 0;
}

size_t Connection::receive(std::span<char> buffer) {
    return retry(POLLIN, [&]() -> ssize_t {
        return tls_ ? SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size()))
                    : ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
    });
}

size_t Connection::send(std::span<const char> bytes) {
    return retry(POLLOUT, [&]() -> ssize_t {
        return tls_ ? SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size()))
                    : ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    });
}

void Connection::close() {
    if (tls_ && SSL_is_init_finished(tls_.get()) == 1) SSL_shutdown(tls_.get());
    tls_.reset();
    ::shutdown(socket_.get(), SHUT_WR);
    allow(std::chrono::seconds(2));
    std::array<char, 16384> ignored{};
    while (receive(ignored) > 0) continue;
    ::shutdown(socket_.get(), SHUT_RDWR);
}

bool Connection::begin_work() {
    State expected = State::waiting;
    return state_.compare_exchange_strong(expected, State::working);
}

void Connection::end_work() {
    waiting_since_ = std::chrono::steady_clock::now();
    state_ = State::waiting;
}

std::optional<Connection::Time> Connection::waiting_since() const {
    return state_ == State::waiting ? std::optional(waiting_since_.load()) : std::nullopt;
}

bool Connection::evict() {
    State expected = State::waiting;
    if (!state_.compare_exchange_strong(expected, State::evicted)) return false;
    ::shutdown(socket_.get(), SHUT_RDWR);
    return true;
}

}  // namespace svc::mgmt::rest
