// What others on a shared network can do to the wires, and to the pair's link on the same port.
#include "drivers/fabric/site_callers.h"
#include "tests/unit/fabric/site_rig.h"

namespace svc::fabric::test {
namespace {

constexpr uint8_t greeting_frame = 128;

Bytes preamble_and(const Bytes& rest) {
    Preamble preamble;
    preamble.version.set(Wire::protocol_version);
    Bytes bytes = rest;
    bytes.insert(bytes.begin(), bytes_of(preamble).begin(), bytes_of(preamble).end());
    return bytes;
}

FileDescriptor call_with(const SocketAddress& address, const Bytes& bytes) {
    FileDescriptor caller = connect_to(address);
    REQUIRE(::send(caller.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
    return caller;
}

bool contains(const Bytes& bytes, std::span<const std::byte> part) {
    return !std::ranges::search(bytes, part).empty();
}

// One end of a TLS connection, which says only what the test tells it to.
struct Stranger final : TlsStream::Owner {
    Stranger(Rig& rig, FileDescriptor socket, bool dialled)
        : stream(rig.reactor, tls, std::move(socket), dialled, Wire::protocol_version, *this) {
        rig.until([&] { return secure; });
    }

    void on_secure() override { secure = true; }
    void on_frame(uint8_t, std::span<const std::byte> bytes) override {
        heard.emplace_back(bytes.begin(), bytes.end());
    }
    void on_other_version(uint32_t) override { FAIL("another version"); }
    void on_broken(std::string) override { broken = true; }

    TlsContext tls;
    TlsStream stream;
    bool secure = false;
    bool broken = false;
    std::vector<Bytes> heard;
};

TEST_CASE_METHOD(TwoSystems,
                 "an eavesdropper sees no message, name or secret, and cannot replay what it saw") {
    east.partnerships.push_back({0, "secret", {tap.address}, 2});
    west.partnerships.push_back({0, "secret", {east.config.listen}, 1});
    east.apply();
    west.apply();
    until_connected();
    const Bytes message = pattern(64, 5);
    west.after_message = [&](Wire& wire) { send(wire, message, 0); };
    send(east.dialled(), message, 16);
    until([&] { return east.received.size() == 1; });
    for (const Bytes& seen : {tap.onward, tap.back}) {
        CHECK(!contains(seen, std::span(message).last(16)));
        for (const std::string_view word : {"secret", "system2"})
            CHECK(!contains(seen, std::as_bytes(std::span(word))));
    }

    REQUIRE(tap.calls == 1);
    const FileDescriptor replay = call_with(west.config.listen, tap.onward);
    until([&] { return is_closed(replay); });
    CHECK(west.received.size() == 1);
    CHECK(west.opened == 2);
}

TEST_CASE_METHOD(TwoSystems, "a changed or repeated record ends its wire, and is not delivered") {
    introduce();
    const auto spoil = [&](const std::function<void(Bytes&)>& change) {
        until_connected();
        settle();
        const int opened = west.opened;
        tap.change_onward = change;
        send(east.dialled(), pattern(8, 0), 8);
        settle();
        tap.change_onward = {};
        until_in_time([&] { return west.opened == opened + 1; });
    };
    // The record's type, its length, the text and the tag.
    for (const size_t at : {0, 4, 5, 12, 34}) spoil([&](Bytes& bytes) { bytes.at(at) ^= std::byte{1}; });
    CHECK(west.received.empty());
    spoil([](Bytes& bytes) { std::ranges::copy(Bytes(bytes), std::back_inserter(bytes)); });
    CHECK(west.received.size() == 1);
}

TEST_CASE_METHOD(TwoSystems, "a man in the middle can use a proof neither onward nor back") {
    const SocketAddress middle = free_address();
    const FileDescriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    REQUIRE(bind(listener.get(), middle.get(), middle.size()) + listen(listener.get(), 1) == 0);
    west.partnerships.push_back({0, "secret", {}, 1});
    east.partnerships.push_back({0, "secret", {middle}, 2});
    west.apply();
    east.apply();
    FileDescriptor call;
    until([&] { return static_cast<bool>(call = FileDescriptor(accept(listener.get(), nullptr, nullptr))); });
    Stranger as_west(*this, std::move(call), false);
    until([&] { return !as_west.heard.empty(); });

    Stranger as_east(*this, connect_to(west.config.listen), true);
    as_east.stream.send(greeting_frame, as_west.heard[0]);
    until([&] { return !as_east.heard.empty(); });
    const Answer refusal{{}, Verdict::wrong_secret};
    CHECK(std::ranges::equal(as_east.heard[0], bytes_of(refusal)));

    const Answer reflected{read_struct<Hello>(as_west.heard[0]).value().proof, Verdict::welcome};
    Bytes answer = encode(west.config.self);
    answer.insert(answer.begin(), bytes_of(reflected).begin(), bytes_of(reflected).end());
    as_west.stream.send(greeting_frame, answer);
    until([&] { return east.contact().reach == Reach::wrong_secret; });
    CHECK(east.opened + west.opened == 0);
}

TEST_CASE_METHOD(TwoSystems, "a caller that skips its proof is cut off at once") {
    introduce();
    until_connected();
    for (const auto& [kind, size] :
         {std::pair<uint8_t, size_t>{0, 10}, {greeting_frame, 3}, {greeting_frame, 100'000}}) {
        Stranger stranger(*this, connect_to(west.config.listen), true);
        stranger.stream.send(kind, pattern(size, 0));
        until([&] { return stranger.broken; });
        CHECK(stranger.heard.empty());
    }
    CHECK(west.received.empty());
    check_undisturbed();
}

TEST_CASE_METHOD(TwoSystems, "stalled callers take few descriptors, and not for long") {
    introduce();
    until_connected();
    settle();
    const size_t descriptors = open_descriptors();
    std::vector<FileDescriptor> flood;
    for (int i = 0; i < 200; ++i)
        flood.push_back(call_with(west.config.listen, i % 2 ? preamble_and({}) : Bytes(1)));
    settle();
    CHECK(open_descriptors() == descriptors + flood.size() + SiteCallers::max_unproved);
    check_undisturbed();
    pass(SiteWire::patience + second);
    CHECK(open_descriptors() == descriptors + flood.size());
}

TEST_CASE_METHOD(TwoSystems, "one host's flood does not keep another's call out") {
    const FileDescriptor other(socket(AF_INET, SOCK_STREAM, 0));
    const SocketAddress source = SocketAddress::parse("127.0.0.2", 1).with_port(0);
    REQUIRE(bind(other.get(), source.get(), source.size()) == 0);
    REQUIRE(connect(other.get(), west.config.listen.get(), west.config.listen.size()) == 0);
    REQUIRE(::send(other.get(), "S", 1, 0) == 1);
    std::vector<FileDescriptor> flood;
    for (size_t i = 0; i <= SiteCallers::max_calls_a_host; ++i)
        flood.push_back(call_with(west.config.listen, Bytes(1)));
    settle();
    CHECK(!is_closed(other));
    CHECK(is_closed(flood.front()));
    CHECK(!is_closed(flood.at(flood.size() - 2)));
    CHECK(is_closed(flood.back()));
}

TEST_CASE_METHOD(Pair, "wires and junk share a port with the pair's link, which goes on", "[any]") {
    System first(*this, 1, {.listen = one.config.listen, .link = &one.link});
    System second(*this, 1, {.listen = two.config.listen, .link = &two.link});
    System far(*this, 2);
    far.add_partner({one.config.listen, two.config.listen});
    for (System* node : {&first, &second}) node->add_partner({far.config.listen});
    until_in_time([&] { return far.wires.size() == 4; });
    settle();

    const size_t descriptors = open_descriptors();
    for (const Bytes& junk : {pattern(5000, 1), preamble_and(pattern(5000, 2)), Bytes(100, std::byte{'S'})}) {
        const FileDescriptor caller = call_with(two.config.listen, junk);
        until([&] { return is_closed(caller); });
    }
    until([&] { return open_descriptors() == descriptors; });
    for (Wire* wire : far.wires) send(*wire, pattern(100'000, 3), 0);
    until([&] { return first.received.size() == 2 && second.received.size() == 2; });
    check_undisturbed();

    one.link.disconnect();
    one.connected = false;
    until_in_time([&] { return one.connections == 2 && two.connections == 2; });
    CHECK(far.opened == 4);
}

}  // namespace
}  // namespace svc::fabric::test
