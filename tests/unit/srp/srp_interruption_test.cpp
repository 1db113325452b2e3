// A batch of commands is run step by step, and interrupted after each number of steps in turn. The trace
// shows which states the interruptions met.
#include <catch2/catch.hpp>
#include <set>

#include "core/trace.h"
#include "drivers/srp/credits.h"
#include "tests/support/srp_rig.h"

namespace svc::test {
namespace {

using enum SrpIo::Descriptor;
enum class Interruption : uint8_t { abort_task, lun_reset, logout, disconnect, new_login };

// Few enough completion slots that some commands wait for one, or so many that they wait for the send queue.
rdma::Adapter::Limits small_adapter(bool few_completions) {
    return {rdma::receive_slots + (few_completions ? 3 : 1000), 1, 1, 1};
}

class Batch : public SrpRig {
public:
    explicit Batch(bool few_completions) : SrpRig(1, small_adapter(few_completions)) {
        host_.submit(channel_, {.holds = true});
        host_.submit(channel_, {.writes = true, .descriptor = immediate, .holds = true});
        host_.submit(channel_, {true, 512, immediate});
        for (const bool writes : {true, false}) {
            host_.submit(channel_, {writes, 9000, direct});
            host_.submit(channel_, {writes, 9000, indirect, 3, 1});
        }
        host_.submit(channel_, {false, 9000, indirect, 140, 140});
        host_.submit(channel_, {.bytes = 0, .sense_bytes = 96});
        context.poll();
    }

    // False once only the held commands are left.
    bool step() { return shard.finish_turn() || context.poll() || channel_.run(7) > 0; }

    void note_states(std::set<std::string>& seen) {
        std::map<std::pair<const MachineInfo*, const void*>, uint8_t> latest;
        for (const auto& [time, machine, object, edge] : shard.trace().oldest_first())
            latest[{machine, object}] = edge.to;
        for (const auto& [owner, state] : latest)
            seen.insert(std::string(owner.first->name) + " " + std::string(owner.first->states[state]));
    }

    void interrupt(Interruption how, bool on_sibling) {
        SrpHost::Channel& from = on_sibling ? sibling_ : channel_;
        switch (how) {
            case Interruption::abort_task:
                // Twice, so that the second meets a command that is being dropped.
                for (uint64_t victim = host_.last_tag; victim > 0; --victim)
                    for (int i = 0; i < 2; ++i) host_.manage(from, SrpHost::abort_task, victim);
                break;
            case Interruption::lun_reset:
                for (int i = 0; i < 2; ++i) host_.manage(from, SrpHost::lun_reset);
                break;
            case Interruption::logout: channel_.send(Bytes(16, std::byte{0x03})); break;
            case Interruption::disconnect: channel_.disconnect(); break;
            case Interruption::new_login: host_.log_in(); break;
        }
        context.poll();
    }

    void check_outcome(Interruption how) {
        settle();
        REQUIRE(target.task_count() == 0);
        if (how == Interruption::abort_task || how == Interruption::lun_reset) {
            REQUIRE(host_.pending.empty());
            REQUIRE(channel_.credits() == srp::max_channel_credits);
        } else {
            REQUIRE(channel_.state == FakePeer::State::disconnected);
        }
        SrpHost::Channel& survivor = host_.channels.back();
        REQUIRE(survivor.credits() == srp::max_channel_credits);
        const uint64_t tag = host_.submit(survivor);
        settle();
        REQUIRE(host_.responses.contains(tag));
        REQUIRE(host_.stray_responses + fabric.counts.access_errors == 0);
        REQUIRE(host_.corrupt_reads + target.corrupt_pieces == 0);
        REQUIRE(stops_clean());
    }

private:
    SrpHost& host_ = add_host();
    SrpHost::Channel& channel_ = host_.log_in();
    SrpHost::Channel& sibling_ = host_.log_in({.flags = 0x81});
};

TEST_CASE("An abort, a reset, a logout, a lost channel or a new login is final in every state", "[abort]") {
    using enum Interruption;
    const auto [how, on_sibling] = GENERATE(table<Interruption, bool>({{abort_task, false},
                                                                       {abort_task, true},
                                                                       {lun_reset, false},
                                                                       {lun_reset, true},
                                                                       {logout, false},
                                                                       {disconnect, false},
                                                                       {new_login, false}}));
    std::set<std::string> seen;
    for (const bool few_completions : {false, true}) {
        bool running = true;
        for (int steps = 0; running; steps += 1 + steps / 16) {
            CAPTURE(how, on_sibling, few_completions, steps);
            Batch batch(few_completions);
            for (int i = 0; i < steps && running; ++i) running = batch.step();
            batch.note_states(seen);
            batch.interrupt(how, on_sibling);
            batch.check_outcome(how);
        }
    }
    for (const char* state :
         {"srp_request free", "srp_request active", "srp_request data_wait", "srp_request status_wait",
          "srp_descriptor_table kept", "srp_descriptor_table fetch_wait", "srp_descriptor_table complete",
          "rdma_dma bounce_wait", "rdma_dma read_slot_wait", "rdma_dma send_slot_wait",
          "rdma_dma completion_slot_wait", "rdma_dma transfer_wait"}) {
        CAPTURE(state);
        CHECK(seen.contains(state));
    }
}

}  // namespace
}  // namespace svc::test
