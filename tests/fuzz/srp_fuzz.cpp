// Feeds the SRP target logins and information units, with disconnects and stalls between them. Whatever the
// input, the target must keep the rules of the verbs and of the SCSI layer, and stop with every pool full.
#include <fuzzer/FuzzedDataProvider.h>

#include "tests/support/srp_rig.h"

namespace svc::test {
namespace {

// A step sends one request at most. Pools of full size would cost ASan more than the input does.
constexpr uint32_t max_steps = 200;

// A key that no built command has names shared memory, which the input can fill with a descriptor table.
class Peer final : public FakePeer {
public:
    Peer(FakePeer& built, Bytes& shared) : built_(built), shared_(shared) {}
    std::span<std::byte> memory(uint32_t key) override {
        const std::span<std::byte> known = built_.memory(key);
        return known.empty() ? shared_ : known;
    }

private:
    FakePeer& built_;
    Bytes& shared_;
};

class Session {
public:
    Session(const uint8_t* data, size_t size)
        : input_(data, size), rig_(input_.ConsumeIntegral<uint8_t>(), {}, max_steps) {
        rig_.target.erratic = input_.ConsumeBool();
        for (int i = 0; i < 2; ++i) connect(false, valid_login());
    }

    void run() {
        for (uint32_t steps = 0; steps < max_steps && input_.remaining_bytes() > 0; ++steps) step();
        ASSERT(rig_.stops_clean());
    }

private:
    enum class Step : uint8_t {
        login,
        raw_login,
        command,
        management,
        credit_response,
        unit,
        table,
        run,
        settle,
        pause,
        release,
        fault,
        kMaxValue = fault
    };

    static Bytes valid_login() { return SrpHost::login_request(1, {.flags = 0x81}); }
    Bytes take_bytes(size_t most) {
        return input_.ConsumeBytes<std::byte>(input_.ConsumeIntegralInRange<size_t>(0, most));
    }

    void connect(bool native, const Bytes& login) {
        rig_.fabric.connect(peers_.emplace_back(built_, memory_), native ? srp_native_port : srp_ip_port,
                            login);
    }

    uint32_t up_to(uint32_t most) { return input_.ConsumeIntegralInRange<uint32_t>(0, most); }

    Bytes plausible_command() {
        SrpIo io{.writes = input_.ConsumeBool(),
                 .bytes = input_.PickValueInArray({0U, 1U, 512U, 8192U, 8193U, 40000U}),
                 .descriptor = static_cast<SrpIo::Descriptor>(up_to(2)),
                 .entries = input_.PickValueInArray({1U, 3U, 255U, 600U}),
                 .holds = input_.ConsumeBool(),
                 .sense_bytes = input_.PickValueInArray<uint8_t>({0, 0, 18, 96})};
        io.inline_entries = up_to(std::min(io.entries, 255U));
        if (input_.ConsumeBool()) io.wanted_bytes = up_to(50000);
        return builder_.build(built_, io);
    }

    Bytes plausible_management() {
        Bytes unit(48);
        put_number(unit, 0, 1, 0x01);
        put_number(unit, 30, 1, 1U << up_to(7));
        put_number(unit, 32, 8, builder_.last_tag - up_to(3));
        return unit;
    }

    // With any number of its bytes changed, but mostly none: a malformed unit ends the channel.
    void send_damaged(Peer& peer, Bytes unit) {
        while (up_to(3) == 3) unit[up_to(255) % unit.size()] = static_cast<std::byte>(up_to(255));
        peer.send(unit);
        rig_.turn();
    }

    void step() {
        Peer& peer = peers_[input_.ConsumeIntegralInRange<size_t>(0, peers_.size() - 1)];
        switch (input_.ConsumeEnum<Step>()) {
            case Step::login: {
                const SrpLogin login{.flags = input_.ConsumeIntegral<uint8_t>(),
                                     .native = input_.ConsumeBool()};
                return connect(login.native,
                               SrpHost::login_request(input_.ConsumeIntegralInRange(1, 2), login));
            }
            case Step::raw_login: {
                const bool native = input_.ConsumeBool();
                return connect(native, take_bytes(92));
            }
            case Step::command: return send_damaged(peer, plausible_command());
            case Step::management: return send_damaged(peer, plausible_management());
            case Step::credit_response: return send_damaged(peer, Bytes(16, std::byte{0x41}));
            case Step::unit: {
                Bytes unit = take_bytes(255);
                if (input_.ConsumeBool()) unit.resize(input_.ConsumeIntegralInRange<size_t>(0, 8400));
                peer.send(unit);
                return rig_.turn();
            }
            case Step::table: std::ranges::copy(take_bytes(255), memory_.begin()); return;
            case Step::run: peer.run(input_.ConsumeIntegral<uint8_t>()); return;
            case Step::settle: return rig_.settle();
            case Step::pause: return rig_.advance(input_.ConsumeBool() ? millisecond : 8 * second);
            case Step::release: return rig_.target.release_held();
            case Step::fault: return injure(peer);
        }
    }

    void injure(Peer& peer) {
        switch (input_.ConsumeIntegralInRange(0, 3)) {
            case 0: return peer.disconnect();
            case 1: return peer.break_queue_pair();
            case 2: return rig_.target.evict_all();
            default: peer.stalled = !peer.stalled;
        }
    }

    FuzzedDataProvider input_;
    SrpRig rig_;
    SrpHost& builder_ = rig_.add_host();
    SrpHost::Channel built_{builder_};  // Never connected: it holds the memory of the commands built.
    Bytes memory_ = Bytes(1 << 16);
    std::deque<Peer> peers_;
};

}  // namespace
}  // namespace svc::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    svc::test::Session(data, size).run();
    return 0;
}
