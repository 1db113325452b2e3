// Plain sockets that speak the tcp provider's wire format, well or badly, to links on loopback.
#include <sys/resource.h>

#include "drivers/fabric/batch.h"
#include "drivers/fabric/events.h"
#include "drivers/fabric/handshake.h"
#include "drivers/fabric/lobby.h"
#include "drivers/fabric/switchboard.h"
#include "tests/unit/fabric/rig.h"

namespace svc::fabric::test {
namespace {

using Catch::Contains;
using Step = Greeting::Step;

// libfabric's ofi_ctrl_hdr.
struct ControlHeader {
    uint8_t version = 3;
    uint8_t is_response = 0;
    Be16 size{};
    std::array<uint8_t, 20> unused{};
    Le64 byte_order{1};
};

// Its tcpx_base_hdr.
struct FrameHeader {
    uint8_t version = 3;
    uint8_t operation = 0;
    Be16 flags{};
    uint8_t operation_data = 0;
    uint8_t segments = 0;
    uint8_t header_size = 16;
    uint8_t reserved = 0;
    Le64 size{};
};

// An acknowledgement of nothing, on which the provider follows a null pointer.
constexpr FrameHeader fatal_frame{.operation_data = 2, .size = {16}};

Bytes join(std::span<const std::byte> first, std::span<const std::byte> second) {
    Bytes bytes(first.begin(), first.end());
    bytes.insert(bytes.end(), second.begin(), second.end());
    return bytes;
}

Bytes control(std::span<const std::byte> data, bool is_response = false) {
    ControlHeader header{.is_response = is_response};
    header.size.set(static_cast<uint16_t>(data.size()));
    return join(bytes_of(header), data);
}

Bytes frame(std::span<const std::byte> data) {
    FrameHeader header;
    header.size.set(sizeof header + data.size());
    return join(bytes_of(header), data);
}

Bytes batch(uint64_t sequence, uint64_t consumed, uint8_t topic, uint32_t claimed_size) {
    BatchHeader header{};
    header.sequence.set(sequence);
    header.consumed.set(consumed);
    MessageHeader message{.topic = Topic{topic}};
    message.size.set(claimed_size);
    const Bytes body = join(bytes_of(message), pattern(8, 0));
    header.crc.set(crc_of(join(bytes_of(header), body)));
    return join(bytes_of(header), body);
}

Credentials credentials_of(const LinkConfig& config, uint32_t node, uint32_t partner) {
    return {config.cluster, config.system_id, config.secret, node, partner};
}

class Socket {
public:
    Socket(Rig& rig, FileDescriptor descriptor) : rig_(rig), descriptor_(std::move(descriptor)) {}
    Socket(Rig& rig, const Node& to) : Socket(rig, FileDescriptor(socket(AF_INET, SOCK_STREAM, 0))) {
        REQUIRE(connect(descriptor_.get(), to.config.listen.get(), to.config.listen.size()) == 0);
    }

    void write(std::span<const std::byte> bytes) {
        REQUIRE(send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
    }

    // Zeros if the other end closes without one.
    Greeting read() {
        std::array<std::byte, sizeof(ControlHeader) + sizeof(Greeting)> bytes{};
        rig_.until([&] { return try_to_read(bytes) >= 0; });
        return read_greeting(std::span(bytes).subspan(sizeof(ControlHeader)));
    }

    Greeting exchange(const Greeting& greeting) {
        write(control(bytes_of(greeting)));
        return read();
    }

    bool closed() {
        std::array<std::byte, 256> ignored;
        return try_to_read(ignored) == 0;
    }

private:
    ssize_t try_to_read(std::span<std::byte> bytes) {
        const ssize_t size = recv(descriptor_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
        return size < 0 && errno != EAGAIN ? 0 : size;
    }

    Rig& rig_;
    FileDescriptor descriptor_;
};

// The header of a request whose data never comes.
Bytes half_a_request() {
    Bytes bytes = control(pattern(50, 0));
    bytes.resize(sizeof(ControlHeader));
    return bytes;
}

// Node 2, with the test as node 1.
struct Listening : Rig {
    Listening() { two.link.set_partner(1, std::nullopt); }

    Greeting proof() {
        const Greeting challenge = Socket(*this, two).exchange(us.greet(Step::ask, nonce, {}));
        REQUIRE(!us.judge(challenge, Step::challenge, nonce));
        return us.greet(Step::prove, nonce, challenge.nonce);
    }

    Socket pair(const Greeting& greeting) {
        Socket socket(*this, two);
        REQUIRE(!us.judge(socket.exchange(greeting), Step::welcome, nonce));
        until([&] { return two.connected; });
        return socket;
    }

    Node two{*this, config_of(2)};
    Credentials us = credentials_of(two.config, 1, 2);
    Nonce nonce{std::byte{9}};
};

// Node 1, with the test as node 2.
struct Dialing : Rig {
    Dialing() {
        const SocketAddress address = free_address();
        REQUIRE(bind(listener.get(), address.get(), address.size()) == 0);
        REQUIRE(listen(listener.get(), 8) == 0);
        one.link.set_partner(2, address);
    }

    Socket next_call(bool in_time = false) {
        FileDescriptor call;
        const auto accepted = [&] {
            call.reset(accept(listener.get(), nullptr, nullptr));
            return static_cast<bool>(call);
        };
        in_time ? until_in_time(accepted) : until(accepted);
        return {*this, std::move(call)};
    }

    Node one{*this, config_of(1)};
    Credentials us = credentials_of(one.config, 2, 1);
    FileDescriptor listener{socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)};
};

TEST_CASE_METHOD(Pair, "garbage and broken requests cost only their own connections") {
    settle();
    const size_t descriptors = open_descriptors();
    const Greeting ask = credentials_of(one.config, 1, 2).greet(Step::ask, {}, {});
    for (const Node* node : {&one, &two}) {
        for (const Bytes& bytes : {pattern(1, 0), pattern(5000, 1), control({}), control(pattern(55, 2)),
                                   control(pattern(3000, 3)), control(bytes_of(ask), true),
                                   join(control(pattern(55, 2)), bytes_of(fatal_frame))}) {
            Socket stranger(*this, *node);
            stranger.write(bytes);
            until([&] { return stranger.closed(); });
        }
        Socket(*this, *node).write(half_a_request());
        Socket(*this, *node);
    }
    Socket answered(*this, two);
    answered.write(join(control(bytes_of(ask)), bytes_of(fatal_frame)));
    until([&] { return answered.closed(); });

    settle();
    until([&] { return open_descriptors() == descriptors + 1; });
    CHECK(shard.recorded.entries.empty());
    check_undisturbed();
}

TEST_CASE_METHOD(Pair, "half a request does not stop the shard, and is not waited for long") {
    Socket stranger(*this, two);
    stranger.write(half_a_request());
    settle();
    check_undisturbed();
    CHECK(!stranger.closed());
    until_in_time([&] { return stranger.closed(); });
    check_undisturbed();
}

TEST_CASE_METHOD(Rig, "a flood of callers takes few descriptors, and cannot keep the partner out") {
    const size_t at_first = open_descriptors();
    {
        Node one(*this, config_of(1));
        Node two(*this, config_of(2));
        two.expect(one);
        const size_t descriptors = open_descriptors();
        std::vector<Socket> flood;
        for (int i = 0; i < 300; ++i) {
            flood.emplace_back(*this, two);
            if (i % 3 != 0) flood.back().write(half_a_request());
            if (i == 150) one.expect(two);
            if (i > 150) turn();
        }
        until([&] { return one.connected && two.connected; });
        settle();
        CHECK(open_descriptors() <= descriptors + flood.size() + Lobby::capacity + 10);
    }
    CHECK(open_descriptors() == at_first);
}

TEST_CASE_METHOD(Pair, "a caller that there is no descriptor for does not keep the shard awake") {
    settle();
    Socket stranger(*this, two);
    stranger.write(pattern(100, 0));
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit none{0, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    int busy_turns = 0;
    for (int i = 0; i < 20; ++i) busy_turns += reactor.turn(millisecond);
    setrlimit(RLIMIT_NOFILE, &usual);
    CHECK(busy_turns < 5);
    until_in_time([&] { return stranger.closed(); });
    check_undisturbed();
}

TEST_CASE_METHOD(Listening, "a proof is good once, and only as it was made") {
    const Greeting good = proof();
    for (size_t at = 0; at < sizeof good; ++at) {
        Greeting changed = good;
        std::as_writable_bytes(std::span(&changed, 1))[at] ^= std::byte{1};
        Socket(*this, two).exchange(changed);
    }
    CHECK(two.connections == 0);
    Socket partner = pair(good);
    CHECK(Socket(*this, two).exchange(good).magic.get() == 0);
    partner.write(frame(batch(0, 0, 1, 8)));
    until([&] { return two.received.size() == 1; });
    CHECK(two.connections == 1);
}

TEST_CASE_METHOD(Listening, "a newer caller is refused and told our version") {
    ++us.version;
    const Greeting answer = Socket(*this, two).exchange(us.greet(Step::ask, nonce, {}));
    CHECK(answer.version.get() == Link::protocol_version);
    REQUIRE(shard.recorded.is_raised(events::refused));
    CHECK_THAT(shard.recorded.entries[0].detail, Contains("protocol version"));
    --us.version;
    pair(proof());
    CHECK(!shard.recorded.is_raised(events::refused));
}

TEST_CASE_METHOD(Listening, "a damaged batch ends the connection, and none of it is delivered") {
    Bytes flipped = frame(batch(1, 0, 1, 8));
    flipped.back() ^= std::byte{1};
    FrameHeader oversized;
    oversized.size.set(sizeof oversized + batch_bytes + 1);
    for (const Bytes& bad : {flipped, join(bytes_of(oversized), {}), frame({}), frame(pattern(5, 0)),
                             frame(batch(0, 0, 1, 8)), frame(batch(2, 0, 1, 8)), frame(batch(1, 1, 1, 8)),
                             frame(batch(1, 0, 4, 8)), frame(batch(1, 0, 1, 9))}) {
        two.received.clear();
        Socket partner = pair(proof());
        shard.recorded.entries.clear();
        partner.write(join(frame(batch(0, 0, 1, 8)), bad));
        until([&] { return !two.connected && partner.closed(); });
        CHECK(two.received.size() == 1);
        REQUIRE(shard.recorded.entries.size() == 1);
        CHECK(shard.recorded.entries[0].id == events::damaged.id);
    }
}

TEST_CASE_METHOD(Listening, "no wrong bit in the provider's own header crashes it, or changes a message") {
    for (size_t bit = 0; bit < 8 * sizeof(FrameHeader); ++bit) {
        Bytes bytes = frame(batch(0, 0, 1, 8));
        bytes[bit / 8] ^= std::byte{1} << bit % 8;
        pair(proof()).write(join(bytes, pattern(300, bit)));
        until([&] { return !two.connected; });
    }
    for (const Node::Message& message : two.received) CHECK(message.bytes == pattern(8, 0));
}

TEST_CASE_METHOD(Listening, "what a partner sent before its end is delivered") {
    {
        Socket partner = pair(proof());
        for (uint64_t i = 0; i < bulk_window; ++i) partner.write(frame(batch(i, 0, 1, 8)));
    }
    until([&] { return !two.connected; });
    CHECK(two.received.size() == bulk_window);
}

TEST_CASE_METHOD(Dialing, "a dial that hangs is given up and made again") {
    Socket silent = next_call();
    const Nanos start = shard.now();
    silent.read();
    until_in_time([&] { return silent.closed(); });
    CHECK(shard.now() - start >= Switchboard::patience);
    next_call(true);
}

TEST_CASE_METHOD(Dialing, "a listener that cannot prove the secret twice is never read") {
    Socket asked = next_call();
    const Greeting challenge = us.greet(Step::challenge, {}, asked.read().nonce);
    asked.write(join(control(bytes_of(challenge), true), bytes_of(fatal_frame)));

    Socket proved = next_call();
    const Greeting proof = proved.read();
    CHECK(!us.judge(proof, Step::prove, {}));
    const Greeting for_another_dial = us.greet(Step::welcome, {}, {});
    proved.write(join(control(bytes_of(GENERATE(true, false) ? challenge : for_another_dial), true),
                      bytes_of(fatal_frame)));
    until([&] { return proved.closed(); });
    CHECK(one.connections == 0);
}

TEST_CASE_METHOD(Dialing, "a newer listener is refused") {
    ++us.version;
    Socket asked = next_call();
    asked.write(control(bytes_of(us.greet(Step::challenge, {}, asked.read().nonce)), true));
    until([&] { return shard.recorded.is_raised(events::refused); });
    CHECK_THAT(shard.recorded.entries[0].detail, Contains("protocol version"));
}

}  // namespace
}  // namespace svc::fabric::test
