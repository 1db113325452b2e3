#include "drivers/backend/fair_queue.h"

#include <algorithm>
#include <utility>

namespace svc::backend {
namespace {

constexpr Nanos slice_time = 100 * millisecond;
constexpr int64_t slice_bytes = 8 << 20;
// Work on an actuator that nobody else wanted must not count against its vdisk for long afterwards.
constexpr double max_debt_bytes = 2 * slice_bytes;
// However small its vdisk's weight or large its debt, a request this old may have one turn in so many.
constexpr Nanos overdue_after = second;
constexpr uint32_t turns_per_overdue = 8;
// How long slots are kept free for an actuator after its last command was sent.
constexpr Nanos in_use_time = second;

// With this many commands of a stream at the disk, its next small request can wait for company.
constexpr uint32_t plug_depth = 4;
constexpr uint64_t plug_sectors = (64 << 10) / sector_bytes;
constexpr Nanos plug_time = 3 * millisecond;

constexpr uint32_t bit(uint32_t actuator) { return 1U << actuator; }

Nanos arrival(const Flow& flow) { return static_cast<Nanos>(flow.queue.front().progress.sequence); }

}  // namespace

void FairQueue::configure(const Tuning& tuning, std::vector<uint64_t> actuator_starts) {
    tuning_ = tuning;
    if (starts_ == actuator_starts) return;
    List<BlockIo> requests;
    take_all(requests);
    starts_ = std::move(actuator_starts);
    in_service_ = nullptr;
    while (!requests.empty()) push_back(requests.pop_front());
}

uint32_t FairQueue::threshold() const {
    if (actuators() == 1 || tuning_.inject == Tuning::inject_off) return 0;
    const uint32_t wanted = tuning_.inject == Tuning::inject_auto ? tuner_.threshold() : tuning_.inject;
    return std::min(wanted, highest_threshold());
}

// Joining and leaving

void FairQueue::push_back(BlockIo& io) {
    Flow& flow = flow_of(io);
    flow.queue.push_back(io);
    on_pushed(flow);
}

void FairQueue::push_front(BlockIo& io) {
    Flow& flow = flow_of(io);
    flow.queue.push_front(io);
    on_pushed(flow);
}

void FairQueue::take_all(List<BlockIo>& requests) {
    for (List<Flow>* flows : {&waiting_, &plugged_})
        while (!flows->empty()) {
            requests.splice_back(flows->front().queue);
            set_state(flows->front(), Flow::State::empty);
        }
}

Owner& FairQueue::owner_of(const BlockIo& io) {
    List<Owner>& bucket = owners_[io.owner % owners_.size()];
    for (Owner& owner : bucket)
        if (owner.serial == io.owner) return owner;
    if (!pool_.slots().sched_try()) return overflow_;
    Owner& owner = pool_.take();
    owner.serial = io.owner;
    // What it was charged before it fell idle is forgotten, so it pays for one request in advance. Else a
    // crowd that sends one request at a time would always be first.
    owner.service = least_service_ + static_cast<double>(cost_of(io.data.size)) / std::max<int>(io.weight, 1);
    bucket.push_back(owner);
    return owner;
}

Flow& FairQueue::flow_of(const BlockIo& io) {
    Owner& owner = owner_of(io);
    owner.weight = std::max<uint32_t>(io.weight, 1);
    return owner.flows[std::ranges::upper_bound(starts_, io.sector) - starts_.begin() - 1];
}

void FairQueue::release(Owner& owner) {
    if (--owner.holds > 0 || &owner == &overflow_) return;
    if (in_service_ && in_service_->owner == &owner) in_service_ = nullptr;
    owner.unlink();
    pool_.give_back(owner);
}

void FairQueue::on_pushed(Flow& flow) {
    if (flow.state != Flow::State::waiting)
        set_state(flow, is_worth_plugging(flow) ? Flow::State::plugged : Flow::State::waiting);
}

bool FairQueue::is_worth_plugging(const Flow& flow) const {
    return tuning_.merge && flow.in_flight >= plug_depth && flow.continues_stream() &&
           flow.queued_span() < plug_sectors;
}

void FairQueue::start_timer() {
    if (timer_.running()) return;
    timer_.start(plug_time, [this] {
        while (!plugged_.empty()) set_state(plugged_.front(), Flow::State::waiting);
        wake_();
    });
}

void FairQueue::set_state(Flow& flow, Flow::State state) {
    const Flow::State before = std::exchange(flow.state, state);
    if (before == state) return;
    Owner& owner = *flow.owner;
    flow.unlink();
    if (before == Flow::State::empty) ++owner.holds;
    if (before == Flow::State::waiting) FlowHeap::remove(flow);
    switch (state) {
        case Flow::State::empty: return release(owner);
        case Flow::State::plugged: start_timer(); return plugged_.push_back(flow);
        case Flow::State::waiting:
            // Time spent without a backlog earns no credit.
            owner.service = std::max(owner.service, least_service_);
            actuators_[flow.actuator].waiting.insert(flow);
            return waiting_.push_back(flow);
    }
}

// Whose turn it is

bool FairQueue::next(Command& command) {
    if (in_flight_ >= tuning_.queue_depth || waiting_.empty()) return false;
    // Slots are kept free for actuators that are in use and under the threshold, so that a request for one
    // need not wait until a busy one finishes something.
    const uint32_t limit = threshold();
    uint32_t under = 0;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < actuators(); ++i) {
        if (actuators_[i].load >= limit) continue;
        under |= bit(i);
        if (actuators_[i].in_use_until > shard_.now()) kept += limit - actuators_[i].load;
    }
    const bool has_room = in_flight_ + kept < tuning_.queue_depth;

    Flow* turn = overdue();
    const bool is_overdue = turn != nullptr;
    if (!turn) turn = in_turn(*fairest(~0U));
    if (!turn) {
        under &= ~bit(in_service_->actuator);  // A second stream there would only make it seek.
        start_timer();
    }
    const bool feeds_the_hungry = turn && (under & bit(turn->actuator)) != 0;
    Flow* injection = feeds_the_hungry ? nullptr : fairest(under);
    command.limited_by_threshold = false;
    if (injection) {
        ++injected_;
        command.flow = injection;
        command.limited_by_threshold =
            actuators_[injection->actuator].load + 1 == limit && arrival(*injection) < shard_.now();
        return true;
    }
    if (!turn || !(has_room || feeds_the_hungry)) return false;
    turns_since_overdue_ = is_overdue ? 0 : std::min(turns_since_overdue_ + 1, turns_per_overdue);
    command.flow = turn;
    return true;
}

// One vdisk's actuators take turns.
Flow* FairQueue::fairest(uint32_t actuator_mask) {
    Flow* best = nullptr;
    for (uint32_t i = 1; i <= actuators(); ++i) {
        const uint32_t actuator = (last_actuator_ + i) % actuators();
        Flow* flow = (actuator_mask & bit(actuator)) != 0 ? actuators_[actuator].waiting.fairest() : nullptr;
        if (flow && (!best || flow->owner->service < best->owner->service)) best = flow;
    }
    return best;
}

bool FairQueue::keeps_turn(const Flow& rival) const {
    if (!in_service_) return false;
    const Flow& flow = *in_service_;
    // A host sends more as its commands end. Only a hard disk, which one with actuators surely is, gains by
    // making others wait for that.
    const bool more_to_come =
        actuators() > 1 && flow.streaming && flow.in_flight > 0 && shard_.now() < last_served_ + slice_time;
    const bool goes_on = flow.state == Flow::State::waiting ? flow.continues_stream() : more_to_come;
    const bool in_slice = slice_budget_ > 0 && shard_.now() < slice_end_;
    return goes_on && (in_slice || flow.owner->service < rival.owner->service);
}

// Null while the stream that has the turn has nothing to send.
Flow* FairQueue::in_turn(Flow& due) {
    if (!keeps_turn(due)) {
        in_service_ = &due;
        slice_budget_ = slice_bytes;
        slice_end_ = shard_.now() + slice_time;
    }
    least_service_ = std::max(least_service_, std::min(due.owner->service, in_service_->owner->service));
    // Only another stream waits for the slice to end: whoever seeks anyway goes when it is due.
    if (!due.continues_stream()) return &due;
    return in_service_->state == Flow::State::waiting ? in_service_ : nullptr;
}

// Looks at one flow at a time, and stays at one that is overdue until it has been served.
Flow* FairQueue::overdue() {
    if (turns_since_overdue_ == 0) waiting_.push_back(waiting_.pop_front());
    if (turns_since_overdue_ + 1 < turns_per_overdue) return nullptr;
    if (shard_.now() - arrival(waiting_.front()) > overdue_after) return &waiting_.front();
    waiting_.push_back(waiting_.pop_front());
    return nullptr;
}

// In flight

void FairQueue::started(Command& command) {
    Flow& flow = *command.flow;
    Owner& owner = *flow.owner;
    Actuator& actuator = actuators_[flow.actuator];
    ++in_flight_;
    ++owner.holds;
    ++flow.in_flight;
    flow.bytes_in_flight += command.data_bytes();
    command.load = ++actuator.load;
    actuator.in_use_until = shard_.now() + in_use_time;
    flow.streaming = std::exchange(flow.stream_end, command.end()) == command.sector;
    owner.service = std::min(owner.service + static_cast<double>(command.cost()) / owner.weight,
                             least_service_ + max_debt_bytes / owner.weight);
    if (&flow == in_service_) {
        slice_budget_ -= command.cost();
        last_actuator_ = flow.actuator;
        last_served_ = shard_.now();
    }
    if (flow.queue.empty()) set_state(flow, Flow::State::empty);
}

void FairQueue::finished(Command& command) {
    Flow& flow = *command.flow;
    --in_flight_;
    --flow.in_flight;
    flow.bytes_in_flight -= command.data_bytes();
    --actuators_[flow.actuator].load;
    if (actuators() > 1 && tuning_.inject == Tuning::inject_auto && command.has_data())
        tuner_.observe(command, flow.actuator, shard_.now(), highest_threshold());
    if (flow.state == Flow::State::plugged && !is_worth_plugging(flow)) set_state(flow, Flow::State::waiting);
    release(*flow.owner);
}

}  // namespace svc::backend
