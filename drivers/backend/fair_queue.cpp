#include "drivers/backend/fair_queue.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace svc::backend {
namespace {

constexpr Nanos slice_time = 100 * millisecond;
constexpr int64_t slice_bytes = 8 << 20;
// Work on an actuator that nobody else wanted must not starve its vdisk for long afterwards.
constexpr double max_debt_bytes = 4 * slice_bytes;
constexpr Nanos tuning_period = 100 * millisecond;
constexpr uint32_t useful_threshold = 4;  // Enough for a drive to sort its seeks.

}  // namespace

void FairQueue::configure(const Tuning& tuning, std::vector<uint64_t> actuator_starts) {
    tuning_ = tuning;
    if (starts_ == actuator_starts) return;
    List<BlockIo> requests;
    take_all(requests);
    starts_ = std::move(actuator_starts);
    while (!requests.empty()) push_back(requests.pop_front());
}

uint32_t FairQueue::threshold() const {
    if (actuators() == 1 || tuning_.inject == Tuning::inject_off) return 0;
    const uint32_t wanted = tuning_.inject == Tuning::inject_auto ? auto_threshold_ : tuning_.inject;
    return std::min(wanted, std::max(tuning_.queue_depth / actuators(), 1U));
}

Owner& FairQueue::owner_of(const BlockIo& io) {
    for (Owner& owner : owners_)
        if (owner.serial == io.owner) return owner;
    Owner& owner = pool_.slots().sched_try() ? pool_.take() : overflow_;
    if (!owner.linked()) {
        owner.serial = io.owner;
        owner.service = 0;
        owners_.push_back(owner);
    }
    return owner;
}

List<BlockIo>& FairQueue::queue_for(const BlockIo& io) {
    Owner& owner = owner_of(io);
    const auto actuator = std::ranges::upper_bound(starts_, io.sector) - starts_.begin() - 1;
    owner.weight = std::max<uint32_t>(io.weight, 1);
    // Time spent without a backlog earns no credit.
    if (owner.backlog == 0) owner.service = std::max(owner.service, least_service_);
    owner.backlog |= 1U << actuator;
    return owner.queues[actuator];
}

void FairQueue::push_back(BlockIo& io) { queue_for(io).push_back(io); }

void FairQueue::push_front(BlockIo& io) { queue_for(io).push_front(io); }

void FairQueue::take_all(List<BlockIo>& requests) {
    for (Owner& owner : owners_) {
        for (List<BlockIo>& queue : owner.queues) requests.splice_back(queue);
        owner.backlog = 0;
        retire_if_idle(owner);
    }
}

void FairQueue::retire_if_idle(Owner& owner) {
    if (owner.backlog != 0 || owner.in_flight != 0) return;
    if (in_service_.owner == &owner) in_service_ = {};
    owner.unlink();
    if (&owner != &overflow_) pool_.give_back(owner);
}

// Slots are kept free for actuators that are in use and under the threshold, so that a request for one need
// not wait until a busy one finishes something.
uint32_t FairQueue::open_actuators(uint32_t backlog) {
    const uint32_t limit = threshold();
    uint32_t under = 0;
    uint32_t kept = 0;
    for (uint32_t actuator = 0; actuator < actuators(); ++actuator) {
        if (loads_[actuator] >= limit) continue;
        under |= 1U << actuator;
        if (in_use_until_[actuator] > shard_.now()) kept += limit - loads_[actuator];
    }
    if (in_flight_ + kept < tuning_.queue_depth) return backlog;
    if ((backlog & under) == 0) signs_.held_back = true;
    return backlog & under;
}

FairQueue::Turn FairQueue::fairest(uint32_t actuator_mask) const {
    Turn turn;
    for (Owner& owner : owners_)
        if ((owner.backlog & actuator_mask) != 0 && (!turn.owner || owner.service < turn.owner->service))
            turn.owner = &owner;
    if (!turn.owner) return turn;
    // One vdisk's actuators take turns, starting after the last that was served.
    const uint32_t candidates = turn.owner->backlog & actuator_mask;
    const uint32_t later = candidates & ~((2U << in_service_.actuator) - 1);
    turn.actuator = std::countr_zero(later != 0 ? later : candidates);
    return turn;
}

bool FairQueue::continues_stream(Turn turn) const {
    if (!turn.owner || turn.queue().empty()) return false;
    const BlockIo& io = turn.queue().front();
    return io.sector + io.progress.position == turn.owner->stream_ends[turn.actuator];
}

std::optional<FairQueue::Turn> FairQueue::next() {
    if (in_flight_ >= tuning_.queue_depth) return std::nullopt;
    uint32_t backlog = 0;
    double least = std::numeric_limits<double>::infinity();
    for (const Owner& owner : owners_) {
        backlog |= owner.backlog;
        if (owner.backlog != 0) least = std::min(least, owner.service);
    }
    if (backlog == 0) return std::nullopt;
    least_service_ = std::max(least_service_, least);
    const uint32_t open = open_actuators(backlog);
    if (open == 0) return std::nullopt;

    // Only another stream waits for the slice to end: whoever seeks anyway goes when it is due.
    const Turn due = fairest(backlog);
    const bool in_slice = slice_budget_ > 0 && shard_.now() < slice_end_ && continues_stream(in_service_);
    if (!in_slice) {
        in_service_ = due;
        slice_budget_ = slice_bytes;
        slice_end_ = shard_.now() + slice_time;
    }
    const Turn regular = continues_stream(due) ? in_service_ : due;

    uint32_t hungry = 0;
    for (uint32_t actuator = 0; actuator < actuators(); ++actuator)
        if (loads_[actuator] < threshold()) hungry |= 1U << actuator;
    hungry &= backlog;
    if (hungry == 0 || (hungry & 1U << regular.actuator) != 0) return regular;
    ++injected_;
    const Turn injection = fairest(hungry);
    signs_.wanted_more |= loads_[injection.actuator] + 1 == threshold() &&
                          &injection.queue().front() != &injection.queue().back();
    return injection;
}

void FairQueue::started(Turn turn, Command& command) {
    Owner& owner = *turn.owner;
    command.owner = &owner;
    command.actuator = turn.actuator;
    ++in_flight_;
    ++owner.in_flight;
    ++loads_[turn.actuator];
    in_use_until_[turn.actuator] = shard_.now() + second;
    owner.stream_ends[turn.actuator] = command.end();
    owner.service = std::min(owner.service + static_cast<double>(command.cost()) / owner.weight,
                             least_service_ + max_debt_bytes / owner.weight);
    if (turn.queue().empty()) owner.backlog &= ~(1U << turn.actuator);
    if (turn == in_service_) slice_budget_ -= command.cost();
}

void FairQueue::finished(Command& command) {
    --in_flight_;
    --command.owner->in_flight;
    if (--loads_[command.actuator] == 0 && actuators() > 1 && fairest(1U << command.actuator).owner)
        signs_.ran_dry = true;
    retire_if_idle(*command.owner);
    if (shard_.now() >= next_tuning_) tune_threshold();
}

void FairQueue::tune_threshold() {
    next_tuning_ = shard_.now() + tuning_period;
    const Signs signs = std::exchange(signs_, {});
    if (tuning_.inject != Tuning::inject_auto || actuators() == 1) return;
    auto_threshold_ = threshold();
    if (signs.ran_dry || (signs.wanted_more && auto_threshold_ < useful_threshold))
        ++auto_threshold_;
    else if (signs.held_back && !signs.wanted_more && auto_threshold_ > 1)
        --auto_threshold_;
}

}  // namespace svc::backend
