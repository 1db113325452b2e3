// One client's socket, with or without TLS. No call waits past the deadline, however the peer trickles.
// It is for one thread, but for `evict` and `waiting_since`.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/file_descriptor.h"

struct ssl_st;
struct ssl_ctx_st;

namespace svc::mgmt::rest {

class Connection {
public:
    using Time = std::chrono::steady_clock::time_point;

    // `socket` does not block. Nothing is waited for once the descriptor `stopping` is readable.
    Connection(FileDescriptor socket, std::string address, int stopping);

    const std::string& address() const { return address_; }
    void allow(std::chrono::nanoseconds time) { deadline_ = std::chrono::steady_clock::now() + time; }
    bool is_late() const { return std::chrono::steady_clock::now() >= deadline_; }
    bool is_stopping() const;

    // Nothing if the peer has gone, or is late.
    std::optional<char> peek();
    bool start_tls(ssl_ctx_st& context);
    // Both return 0 if the peer has gone, or is late.
    size_t receive(std::span<char> buffer);
    size_t send(std::span<const char> bytes);
    // Lets the peer finish sending first, as a reset might take the last response with it.
    void close();

    // Between these two it cannot be evicted. False if it has been.
    bool begin_work();
    void end_work();
    // Nothing during work.
    std::optional<Time> waiting_since() const;
    // Makes every call fail. False during work.
    bool evict();

private:
    enum class State : uint8_t { waiting, working, evicted };

    bool wait_for(short event) const;
    template <class Call>
    size_t retry(short event, Call call);

    const FileDescriptor socket_;
    const std::string address_;
    const int stopping_;
    std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
    Time deadline_;
    std::atomic<State> state_ = State::waiting;
    std::atomic<Time> waiting_since_ = std::chrono::steady_clock::now();
};

}  // namespace svc::mgmt::rest
