#include "tests/sim/process.h"

#include <algorithm>
#include <utility>

#include "cache/events.h"
#include "core/block_device.h"

namespace svc::sim {
namespace {

constexpr int64_t million = 1'000'000;
// Few enough that the trace ring does not wrap in between.
constexpr uint64_t turns_between_collections = 512;

const Counter killed_in_turn("rare paths", "killed in the middle of a turn");
const Counter frozen_in_turn("rare paths", "frozen in the middle of a turn");

Process* current = nullptr;

void note_edge(const Transition& transition) {
    size_t index = 0;
    for (const MachineInfo* machine : all_machines()) {
        if (machine == transition.machine) break;
        index += machine->edges.size();
    }
    for (const MachineInfo::Edge& edge : transition.machine->edges) {
        if (edge.from == transition.edge.from && edge.event == transition.edge.event) break;
        ++index;
    }
    report().edges.at(index) = true;
}

}  // namespace

Process::Process(uint32_t node_id, int64_t drift, Nanos sloth)
    : node(node_id),
      drift_(drift),
      sloth_(sloth),
      boot_time_(spread(second, 100'000 * second)),
      random_(below(UINT64_MAX)),
      shard(*this, random_, *this) {}

Process* Process::running() { return current; }

Nanos Process::local_time() const { return boot_time_ + sim::now() + sim::now() * drift_ / million; }

Nanos Process::now() const {
    if (current == this) current->step();
    return local_time();
}

void Process::raise(const EventKind& kind, EventObject object, std::string detail) {
    add_to_hash(kind.id);
    say("node {} raises {} for {}: {}: {}", node, kind.id, object.serial, kind.summary, detail);
    if (kind.id == cache::destage_failed.id && detail.starts_with(describe(Status::no_space)))
        fail("stranded: node {} has acknowledged a write to vdisk {}, and is {}", node, object.serial,
             detail);
}

void Process::post(Action action) {
    if (!alive_) return;
    inbox_.push_back(std::move(action));
    wake();
}

void Process::post_after(Nanos delay, Action action) {
    after(delay, [this, action = std::move(action)]() mutable { post(std::move(action)); });
}

void Process::kill() {
    collect_transitions();
    alive_ = false;
}

void Process::freeze(Nanos duration) {
    if (std::exchange(frozen_, true)) return;
    after(duration, [this] { thaw(); });
}

void Process::thaw() {
    if (!std::exchange(frozen_, false) || !alive_) return;
    say("node {} wakes", node);
    wake();
}

void Process::set_trap(uint32_t steps, Action action) {
    steps_to_trap_ = steps;
    trap_ = std::move(action);
}

void Process::step() {
    if (current != this || steps_to_trap_ == 0 || --steps_to_trap_ > 0) return;
    current = nullptr;
    std::exchange(trap_, {})();
    if (alive_ && frozen_) {
        frozen_in_turn();
        // The rest of the world goes on above this frame.
        run_until([this] { return !alive_ || !frozen_; }, 3600 * second);
    }
    if (!alive_) {
        killed_in_turn();
        std::longjmp(end_of_turn_,
                     1);  // NOLINT(cert-err52-cpp): a killed process runs no destructors either.
    }
    current = this;
}

void Process::wake() {
    if (std::exchange(waking_, true)) return;
    after(between(microsecond, sloth_), [this] {
        waking_ = false;
        if (awake() && !in_turn_) turn();
    });
}

void Process::turn() {
    in_turn_ = true;
    scene() = scene_;
    current = this;
    if (setjmp(end_of_turn_) != 0) return;  // NOLINT(cert-err52-cpp)
    shard.begin_turn();
    batch_.swap(inbox_);
    for (const Action& action : batch_) action();
    batch_.clear();
    shard.finish_turn();
    current = nullptr;
    in_turn_ = false;

    if (tracing() || ++turns_ % turns_between_collections == 0) collect_transitions();
    if (shard.has_work() || !inbox_.empty()) return wake();
    set_alarm();
}

void Process::set_alarm() {
    const std::optional<Nanos> deadline = shard.next_deadline();
    if (!deadline) return;
    const Nanos local_delay = std::min(*deadline - local_time(), 3600 * second);
    const Nanos due = sim::now() + std::max<Nanos>(local_delay * million / (million + drift_), 0);
    if (due >= alarm_at_) return;
    alarm_at_ = due;
    after(due - sim::now(), [this] {
        if (alarm_at_ != sim::now()) return;
        alarm_at_ = INT64_MAX;
        wake();
    });
}

void Process::collect_transitions() {
    for (const Transition& transition : shard.trace().oldest_first()) {
        if (transition.time <= collected_until_) continue;
        note_edge(transition);
        const MachineInfo& machine = *transition.machine;
        // The hosts' own lines tell of tasks.
        if (!tracing() || machine.name.starts_with("scsi")) continue;
        say("node {} {}: {} -{}-> {}", node, machine.name, machine.states[transition.edge.from],
            machine.events[transition.edge.event], machine.states[transition.edge.to]);
    }
    collected_until_ = shard.now();
}

}  // namespace svc::sim
