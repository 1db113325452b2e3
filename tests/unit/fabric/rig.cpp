#include "tests/unit/fabric/rig.h"

#include <chrono>
#include <filesystem>

namespace svc::fabric::test {
namespace {

std::string setting(const char* name, const char* otherwise) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return value ? value : otherwise;
}

}  // namespace

void Rig::until(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) FAIL("it never happened");
        ++shard.fake_clock.time;  // For timers with no delay.
        turn();
    }
}

void Rig::until_in_time(const std::function<bool()>& condition) {
    until([&] {
        if (!reactor.turn(millisecond)) shard.fake_clock.time += 10 * millisecond;
        return condition();
    });
}

void Rig::settle() {
    int sleeps = 0;
    until([&] {
        sleeps = reactor.turn(millisecond) ? 0 : sleeps + 1;
        return sleeps == 5;
    });
}

SocketAddress free_address() {
    const SocketAddress any = SocketAddress::parse(setting("FABRIC_HOST", "127.0.0.1"), 1).with_port(0);
    // Below the ports that the kernel hands out, so that nobody's outgoing connection takes it meanwhile.
    static auto next = static_cast<uint32_t>(getpid()) * 101;
    for (;;) {
        const SocketAddress address = any.with_port(static_cast<uint16_t>(10'000 + next++ % 10'000));
        const FileDescriptor probe(socket(any.family(), SOCK_STREAM, 0));
        if (bind(probe.get(), address.get(), address.size()) == 0) return address;
        REQUIRE(errno == EADDRINUSE);
    }
}

LinkConfig config_of(uint32_t node) {
    return {.listen = free_address(),
            .provider = setting("FABRIC_PROVIDER", "tcp"),
            .cluster = "lab",
            .system_id = 77,
            .secret = {std::byte{1}, std::byte{2}},
            .node = node};
}

Bytes pattern(size_t size, uint64_t seed) {
    static const Bytes noise = [] {
        Bytes bytes(256 << 10);
        svc::test::SeededRandom(1).fill(bytes);
        return bytes;
    }();
    const std::byte* start = &noise[seed % (64 << 10)];
    return {start, start + size};
}

size_t open_descriptors() {
    return static_cast<size_t>(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
}

void Node::on_connected() {
    REQUIRE(!std::exchange(connected, true));
    ++connections;
}

void Node::on_disconnected() { REQUIRE(std::exchange(connected, false)); }

void Node::on_message(Topic topic, std::span<const std::byte> message) {
    if (!connected) FAIL("a message arrived without a connection");
    received.push_back({topic, {message.data(), message.data() + message.size()}});
    if (after_message) after_message();
}

bool Node::send(Topic topic, Bytes bytes, size_t header) {
    const auto size = static_cast<uint32_t>(bytes.size() - header);
    if (size > 0 && !link.room().sched_try_n(size)) return false;
    std::vector<std::byte*> pages;
    for (size_t at = header; at < bytes.size(); at += page_bytes) pages.push_back(&bytes[at]);
    link.send(topic, std::span(bytes).first(header), {pages.data(), 0, size});
    return true;
}

Pair::Pair() {
    one.expect(two);
    two.expect(one);
    until([&] { return one.connected && two.connected; });
}

void Pair::check_undisturbed() {
    for (Node* node : {&one, &two}) {
        node->received.clear();
        node->send(Topic::group, pattern(10, 1), 10);
    }
    until([&] { return one.received.size() == 1 && two.received.size() == 1; });
    CHECK(one.connections == 1);
    CHECK(two.connections == 1);
}

}  // namespace svc::fabric::test
