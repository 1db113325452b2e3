// Feeds the SRP target logins and information units, with disconnects and stalls between them. Whatever the
// input, the target must keep the rules of the verbs and of the SCSI layer, and stop with every pool full.
#include <fuzzer/FuzzedDataProvider.h>

#include "tests/support/srp_rig.h"

namespace svc::test {
namespace {

// Any key names the same memory, which the input can fill with a descriptor table.
class Peer final : public FakePeer {
public:
    explicit Peer(Bytes& shared) : shared_(shared) {}
    std::span<std::byte> memory(uint32_t) override { return shared_; }

private:
    Bytes& shared_;
};

class Session {
public:
    Session(const uint8_t* data, size_t size) : input_(data, size), rig_(input_.ConsumeIntegral<uint8_t>()) {
        rig_.target.erratic = input_.ConsumeBool();
        for (int i = 0; i < 2; ++i) connect(false, valid_login());
    }

    void run() {
        for (int steps = 0; steps < 200 && input_.remaining_bytes() > 0; ++steps) step();
        ASSERT(rig_.stops_clean());
    }

private:
    enum class Step : uint8_t {
        login,
        raw_login,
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
        rig_.fabric.connect(peers_.emplace_back(memory_), native ? srp_native_port : srp_ip_port, login);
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
    Bytes memory_ = Bytes(1 << 16);
    std::deque<Peer> peers_;
};

}  // namespace
}  // namespace svc::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    svc::test::Session(data, size).run();
    return 0;
}
