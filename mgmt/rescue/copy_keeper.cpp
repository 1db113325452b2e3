#include "mgmt/rescue/copy_keeper.h"

#include <ctime>

#include "core/error.h"
#include "mgmt/events.h"

namespace svc::mgmt::rescue {
namespace {

constexpr Nanos command_patience = 3 * second;
constexpr Nanos shun_time = 60 * second;  // A slow mdisk must not cost a snapshot each time that it answers.
constexpr Nanos busy_review_interval = 50 * millisecond;
constexpr Nanos leaver_patience = 2 * second;
// The store has a record of this kind once it is known to be behind, as the next start may not reach the
// mdisk that showed it.
constexpr std::string_view superseded_kind = "superseded";
constexpr const char* superseded_text =
    "the mdisks hold a newer configuration than state_dir, so vdisks may not be where this node thinks. "
    "If the system runs elsewhere, leave this node off. Otherwise put the current state_dir back, or move "
    "this one aside and run recoversystem";

}  // namespace

// Holds back the writes to one mdisk.
class CopyKeeper::Gate final : public BlockDevice {
public:
    Gate(CopyKeeper& keeper, BlockDevice& device, uint64_t its_pool, std::shared_ptr<Lane> its_lane)
        : pool(its_pool), lane(std::move(its_lane)), keeper_(keeper), device_(device) {}

    void submit(BlockIo& io) override {
        if (io.operation == Operation::read) return device_.submit(io);
        io.progress.sequence = keeper_.scribe_.last_ticket();
        if (io.progress.sequence <= keeper_.saved_ticket_.load(std::memory_order_relaxed))
            return device_.submit(io);
        if (held_.empty()) keeper_.holding_.push_back(this);
        held_.push_back(io);
        keeper_.review_soon();
    }
    uint64_t sectors() const override { return device_.sectors(); }
    bool online() const override { return device_.online(); }
    bool is_stalled() const override { return device_.is_stalled(); }
    uint32_t unmap_granularity_sectors() const override { return device_.unmap_granularity_sectors(); }

    // Each is true if none is left.
    bool pass(uint64_t ticket) {
        while (!held_.empty() && held_.front().progress.sequence <= ticket) device_.submit(held_.pop_front());
        return held_.empty();
    }
    bool refuse() {
        while (!held_.empty()) held_.pop_front().complete(keeper_.shard_.run_queue(), Status::offline);
        return true;
    }
    bool is_usable() const { return online() && lane->fault().empty(); }

    const uint64_t pool;
    const std::shared_ptr<Lane> lane;
    Nanos shunned_until = 0;
    std::string reported;  // The detail of its alert.

private:
    CopyKeeper& keeper_;
    BlockDevice& device_;
    List<BlockIo> held_;
};

CopyKeeper::CopyKeeper(Reactor& reactor, Store& store, Options options)
    : reactor_(reactor),
      shard_(reactor.shard()),
      store_(store),
      options_(std::move(options)),
      run_(SystemRandom().next()),
      scribe_(store, options_.clustered,
              [this](Instalment instalment) {
                  reactor_.post([this, instalment = std::move(instalment)] {
                      // One that is no longer chosen may be chosen again before it has come to rest.
                      for (const auto& [mdisk, gate] : gates_)
                          if (gate->lane->is_chosen() || gate->lane->is_busy()) gate->lane->take(instalment);
                  });
              }),
      recorder_("record that the database is outdated", std::chrono::hours(1),
                [this] { record_supersession(); }) {
    if (!store.load(superseded_kind).empty()) throw Error("{}", superseded_text);
    if (!options_.clustered) ancestry_.emplace(store, run_, options_.changes);
}

CopyKeeper::~CopyKeeper() {
    scribe_.stop();
    recorder_.stop();
    wait_cancel(review_entry_);
}

void CopyKeeper::start() {
    if (ancestry_) recorder_.start();
    reactor_.call([this] { open_shard_side(); });
    scribe_.start();
    started_ = true;
}

void CopyKeeper::open_shard_side() {
    timer_.emplace(shard_);
    review();
}

void CopyKeeper::stop(bool drained) {
    await_copy();
    reactor_.call_and_wait([&](Callback done) {
        [](CopyKeeper& self, bool is_drained, Callback then) -> Detached {
            self.drained_ = is_drained && self.saved_ticket_ == self.scribe_.last_ticket();
            if (self.drained_)
                for (Gate* gate : self.chosen_) gate->lane->refresh_head();
            const auto is_at_work = [](const Gate* gate) {
                return gate->lane->is_busy() && !gate->lane->is_late();
            };
            co_await poll_until(self.shard_, self.drained_ ? command_patience : 0,
                                [&] { return std::ranges::none_of(self.chosen_, is_at_work); });
            self.close_shard_side();
            then();
        }(*this, drained, done);
    });
    scribe_.stop();
    recorder_.stop();
    record_supersession();
}

void CopyKeeper::record_supersession() {
    if (superseded_ && !options_.clustered) store_.commit({{superseded_kind, 0, "{}"}});
}

void CopyKeeper::close_shard_side() {
    closed_ = true;
    timer_.reset();
    for (const auto& [mdisk, gate] : gates_) gate->lane->close();
    chosen_.clear();
    leavers_.clear();
    release();
}

void CopyKeeper::await_copy() {
    const uint64_t ticket = scribe_.last_ticket();
    if (!started_ || ticket <= saved_ticket_) return;
    reactor_.call_and_wait([&](Callback done) {
        commands_.push_back({ticket, done, shard_.now() + command_patience});
        review_soon();
    });
}

std::string CopyKeeper::backup() {
    const Instalment whole = scribe_.snapshot();
    const Tag tag{.kind = Tag::Kind::file,
                  .system = options_.system,
                  .node = options_.node,
                  .clustered = options_.clustered,
                  .run = run_,
                  .position = whole.milestone.position,
                  .time = std::time(nullptr)};
    return tag.frame(*whole.snapshot);
}

BlockDevice& CopyKeeper::attach(uint64_t mdisk, BlockDevice& device, uint64_t pool,
                                const vdisk::MdiskLayout& layout) {
    Lane::Keeper& self = *this;
    auto lane = std::make_shared<Lane>(shard_, self, device, mdisk, Area(layout, options_.clustered));
    ranked_.clear();
    review_soon();
    return *(gates_[mdisk] = std::make_unique<Gate>(*this, device, pool, std::move(lane)));
}

void CopyKeeper::detach(uint64_t mdisk) {
    const auto entry = gates_.extract(mdisk);
    if (!entry) return;
    Gate* gate = entry.mapped().get();
    gate->lane->close();
    gate->refuse();
    if (!gate->reported.empty()) shard_.events().clear(copy_failed, {EventObject::Type::mdisk, mdisk});
    std::erase(chosen_, gate);
    leavers_.erase(gate);
    std::erase(holding_, gate);
    ranked_.clear();
    review_soon();
}

void CopyKeeper::when_copied(std::function<void()> done) {
    if (scribe_.last_ticket() <= saved_ticket_) return done();
    waiters_.push_back({scribe_.last_ticket(), std::move(done)});
    review_soon();
}

void CopyKeeper::when_recoverable(std::function<void()> done) {
    until_recoverable_ = {scribe_.last_ticket(), std::move(done)};
    release();
}

std::vector<CopyStatus> CopyKeeper::status() const {
    std::vector<CopyStatus> copies;
    for (const Gate* gate : chosen_) {
        const Lane& lane = *gate->lane;
        const bool is_current = lane.has_copy() && lane.saved_ticket() == scribe_.last_ticket() &&
                                !lane.is_busy() && named_holders_ == holders();
        std::string_view state = is_current ? "current" : "writing";
        if (lane.is_overflowed()) state = "too_small";
        if (!lane.fault().empty()) state = "failed";
        copies.push_back(
            {lane.mdisk(), state, lane.snapshot_bytes(), lane.area().snapshot_pages() * page_bytes});
    }
    return copies;
}

Tag CopyKeeper::new_tag() {
    return {.system = options_.system,
            .node = options_.node,
            .clustered = options_.clustered,
            .run = run_,
            .time = std::time(nullptr),
            .stopped = drained_,
            .holders = named_holders_};
}

// A cluster's history is etcd's to guard, but for a recovery, which begins with another etcd.
bool CopyKeeper::tolerates(const Tag& head) {
    const uint64_t era = Position{options_.changes}.era();
    const bool is_ahead =
        head.position.era() > era || (head.position.era() == era && ancestry_ && !ancestry_->includes(head));
    if (head.run == run_ || !is_ahead) return !superseded_;
    if (!superseded_.exchange(true)) {
        saved_ticket_ = 0;
        recorder_.wake();
        options_.on_superseded(superseded_text);
    }
    return false;
}

void CopyKeeper::on_progress(Lane& lane) {
    best_ticket_ = std::max(best_ticket_, lane.saved_ticket());
    report(*gates_.at(lane.mdisk()));
    review_soon();
}

void CopyKeeper::report(Gate& gate) {
    const Lane& lane = *gate.lane;
    std::string trouble = lane.is_chosen() ? lane.fault() : "";
    if (lane.is_overflowed()) trouble = "it has too little room";
    if (std::exchange(gate.reported, trouble) == trouble) return;
    const EventObject mdisk{EventObject::Type::mdisk, lane.mdisk()};
    trouble.empty() ? shard_.events().clear(copy_failed, mdisk)
                    : shard_.events().raise(copy_failed, mdisk, trouble);
}

void CopyKeeper::review_soon() {
    if (!review_entry_.linked()) shard_.run_queue().sched_async(review_entry_, [this] { review(); });
}

void CopyKeeper::review() {
    if (closed_ || superseded_) return close_shard_side();
    if (!timer_) return;
    choose();
    if (see_off_leavers() || shard_.now() >= leavers_deadline_) saved_ticket_ = best_ticket_;
    const bool holders_changed = std::exchange(named_holders_, holders()) != holders();
    const bool beats = shard_.now() >= next_beat_;
    if (beats) next_beat_ = shard_.now() + beat_interval;
    for (Gate* gate : chosen_) {
        if (holders_changed && gate->lane->has_copy()) gate->lane->refresh_head();
        if (beats && gate->lane->has_copy()) gate->lane->beat();
    }
    release();
    const bool is_awaited = !holding_.empty() || !waiters_.empty() || !commands_.empty();
    timer_->start(is_awaited ? busy_review_interval : std::min(second, next_beat_ - shard_.now()),
                  [this] { review(); });
}

// Pools take turns, as they are likely to be different arrays. Larger mdisks have more room.
void CopyKeeper::rank() {
    const auto merit = [](const Gate* gate) {
        return std::pair(UINT64_MAX - gate->lane->area().slot_pages(), gate->lane->mdisk());
    };
    for (const auto& [mdisk, gate] : gates_) ranked_.push_back(gate.get());
    std::ranges::sort(ranked_, {}, merit);
    std::map<uint64_t, size_t> seen;
    std::map<const Gate*, size_t> turns;
    for (const Gate* gate : ranked_) turns[gate] = seen[gate->pool]++;
    std::ranges::stable_sort(ranked_, {}, [&](const Gate* gate) { return turns.at(gate); });
}

void CopyKeeper::choose() {
    if (ranked_.empty()) rank();
    for (Gate* gate : chosen_) {
        if (!options_.may_write()) gate->lane->excuse();
        if (gate->lane->is_late() || !gate->lane->fault().empty())
            gate->shunned_until = shard_.now() + shun_time;
    }
    // From 0, the best, to 3. One that is offline is never chosen.
    const auto handicap = [this](const Gate* gate) {
        if (shard_.now() >= gate->shunned_until) return gate->lane->is_late() ? 2 : 0;
        return !gate->lane->fault().empty() ? 3 : gate->lane->is_late() ? 2 : 1;
    };
    std::vector<Gate*> best;
    for (int allowed = 0; allowed <= 3; ++allowed)
        for (auto gate = ranked_.begin(); gate != ranked_.end() && best.size() < max_holders; ++gate)
            if ((*gate)->online() && handicap(*gate) == allowed) best.push_back(*gate);
    for (Gate* gate : std::exchange(chosen_, best)) {
        if (std::ranges::count(chosen_, gate) > 0) continue;
        leavers_[gate] = scribe_.last_ticket();
        leavers_deadline_ = shard_.now() + leaver_patience;
    }
    for (Gate* gate : chosen_) {
        leavers_.erase(gate);
        gate->lane->set_chosen(true);
    }
}

// A copy that has never heard of its successors would pass for the newest if they were missing. So it is
// brought up to date once more, when its mdisk is well. True if none is being written.
bool CopyKeeper::see_off_leavers() {
    bool all_at_rest = true;
    std::erase_if(leavers_, [&](const auto& leaver) {
        Gate& gate = *leaver.first;
        if (!options_.may_write()) gate.lane->excuse();
        if (gate.lane->is_late()) gate.shunned_until = shard_.now() + shun_time;
        const bool is_done = gate.lane->saved_ticket() >= leaver.second;
        const bool writes = !is_done && gate.is_usable() && shard_.now() >= gate.shunned_until;
        gate.lane->set_chosen(writes);
        report(gate);
        all_at_rest &= !writes;
        return is_done;
    });
    return all_at_rest;
}

std::array<uint64_t, max_holders> CopyKeeper::holders() const {
    std::array<uint64_t, max_holders> serials{};
    std::ranges::transform(chosen_, serials.begin(),
                           [](const Gate* gate) { return gate->lane->has_copy() ? gate->lane->mdisk() : 0; });
    return serials;
}

bool CopyKeeper::is_hopeless() const {
    return std::ranges::none_of(gates_, [](const auto& entry) { return entry.second->is_usable(); });
}

bool CopyKeeper::is_promising() const {
    const auto is_prompt = [](const Gate* gate) { return gate->is_usable() && !gate->lane->is_late(); };
    return options_.may_write() && std::ranges::any_of(chosen_, is_prompt);
}

// With no mdisk that could take a copy, a write goes to one that is offline, or to one that has an alert.
void CopyKeeper::release() {
    const bool waits = !holding_.empty() || !waiters_.empty();
    const uint64_t ticket = waits && (closed_ || is_hopeless()) ? UINT64_MAX : saved_ticket_.load();
    std::erase_if(holding_, [&](Gate* gate) { return closed_ ? gate->refuse() : gate->pass(ticket); });
    while (!waiters_.empty() && waiters_.front().ticket <= ticket) {
        const std::function<void()> done = std::move(waiters_.front().done);
        waiters_.pop_front();
        done();
    }
    if (until_recoverable_ && !closed_ && (gates_.empty() || until_recoverable_->ticket <= saved_ticket_))
        std::exchange(until_recoverable_, std::nullopt)->done();
    commands_.remove_if([this](const Waiter& command) {
        const bool ends =
            command.ticket <= saved_ticket_ || shard_.now() >= command.deadline || !is_promising();
        if (ends) command.done();
        return ends;
    });
}

}  // namespace svc::mgmt::rescue
