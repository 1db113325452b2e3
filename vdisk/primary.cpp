// Primary: the course of its sessions.
#include "vdisk/primary.h"

#include <fmt/core.h>

#include <numeric>

#include "vdisk/events.h"
#include "vdisk/front.h"

namespace svc::vdisk {
namespace {

using remote::Kind;
using remote::Outcome;

constexpr Nanos round_period = 30 * second;
constexpr Nanos snapshot_patience = 30 * second;
// Between cycles, so that whatever needs the change volumes at rest gets its turn.
constexpr Nanos shortest_rest = second;
// The other side's half of a command may still be on its way.
constexpr Nanos quiet_failures = 3 * second;
constexpr Nanos longest_stall_pause = 60 * second;

// A node of another I/O group knows no such set, and the owner's partner only that it is not the owner.
int insight(Outcome refusal) {
    if (refusal == Outcome::unreachable) return 0;
    return refusal == Outcome::unknown_set ? 1 : refusal == Outcome::elsewhere ? 2 : 3;
}

}  // namespace

Primary::Primary(Exchange& exchange, Shape shape)
    : exchange_(exchange),
      shape_(std::move(shape)),
      partner_(replica().partner),
      alarm_(exchange.shard),
      age_timer_(exchange.shard) {
    if (shape_.cycles) age_timer_.start(second, [this] { check_age(); });
}

void Primary::retire() {
    is_retired_ = true;
    age_timer_.cancel();
    if (session_) session_->end(Outcome::over);
    exchange_.request(shape_.vdisks[0], {});
    alarm_.ring();
    if (replica().running && replica().role == Replica::Role::primary) return;
    for (const EventKind& kind : {remote_interrupted, remote_late})
        exchange_.shard.events().clear(kind, {EventObject::Type::vdisk, shape_.vdisks[0]});
}

void Primary::review() {
    if (ticket_ != 0 && replica().ticket == ticket_) request(RemoteRequest::Kind::none);
    if (!replica().yielding) facts_.is_level = has_yielded_ = false;
    alarm_.ring();
}

ReplicaFacts Primary::facts() const {
    ReplicaFacts facts = facts_;
    if (exchange_.route(partner_).wires.empty()) facts.partner = ReplicaFacts::Partner::unreachable;
    if (facts.is_synchronized) facts.freeze_time = exchange_.wall_time();
    facts.progress = static_cast<uint32_t>(swept_sectors_ * 100 /
                                           std::reduce(shape_.sectors.begin(), shape_.sectors.end()));
    return facts;
}

void Primary::request(RemoteRequest::Kind kind, int64_t freeze_time) {
    if (is_retired_) return;
    ticket_ = kind == RemoteRequest::Kind::none ? 0 : exchange_.new_ticket();
    exchange_.request(shape_.vdisks[0], {kind, ticket_, freeze_time});
}

bool Primary::check(Status status) {
    if (status != Status::ok) session_->end(Outcome::failed_here);
    return !session_->is_over();
}

void Primary::on_session_end() {
    for (const uint64_t vdisk : shape_.vdisks)
        if (const auto front = exchange_.fronts.find(vdisk);
            front != exchange_.fronts.end() && front->second->stream == session_)
            front->second->stream.reset();
    if (std::exchange(facts_.is_synchronized, false)) {
        // What is in flight began no earlier than this.
        facts_.freeze_time = exchange_.wall_time() - Session::write_patience / millisecond;
        failing_since_ = exchange_.shard.now() - quiet_failures;
    }
    alarm_.ring();
}

Task<> Primary::run(std::shared_ptr<Primary> /*self*/) {
    co_await sleep_for(exchange_.shard, 0);  // The estate is in the middle of a change.
    // An earlier owner may have left its cycle's snapshot.
    if (replica().frozen) request(RemoteRequest::Kind::release);
    while (!is_retired_) {
        co_await await_next_cycle();
        bool is_open = false;
        if (!is_retired_ && exchange_.serves(shape_.vdisks)) is_open = co_await open();
        if (is_open) is_open = co_await learn_changes();
        if (is_open && shape_.cycles) co_await cycle();
        if (is_open && !shape_.cycles) co_await stream();
        if (is_retired_) break;

        if (session_) session_->end(Outcome::over);
        const Outcome outcome = session_ ? session_->outcome() : Outcome::unreachable;
        rested_at_ = exchange_.shard.now();
        if (outcome == Outcome::over) continue;
        note_failure(outcome);
        if (is_open && shape_.cycles) request(RemoteRequest::Kind::release);
        // An attempt that got far has cost both sides a snapshot.
        if (is_open) co_await sleep_for(exchange_.shard, retry_pause / 2);
        const Nanos pause = outcome == Outcome::too_slow ? pause_after_stall() : retry_pause / 2;
        if (!is_retired_) co_await alarm_.sleep(pause);
    }
}

// Each attempt on a secondary that cannot keep up stalls the hosts again, so attempts become rarer.
Nanos Primary::pause_after_stall() {
    const bool is_repeat = exchange_.shard.now() - stalled_at_ < 2 * longest_stall_pause;
    stalled_at_ = exchange_.shard.now();
    stall_pause_ = std::clamp(is_repeat ? 4 * stall_pause_ : 0, retry_pause / 2, longest_stall_pause);
    return stall_pause_;
}

// Once it is level, the secondary must stay ready to take its place.
Task<> Primary::await_next_cycle() {
    while (!is_retired_ && facts_.is_level) co_await alarm_.sleep(round_period);
    while (!is_retired_ && cycled_at_ && !replica().yielding) {
        const Nanos due =
            std::max(*cycled_at_ + replica().cycle_seconds * second, rested_at_ + shortest_rest);
        if (exchange_.shard.now() >= due) break;
        co_await alarm_.sleep(due - exchange_.shard.now());
    }
}

Task<bool> Primary::open() {
    std::vector<remote::Member> members;
    for (const uint64_t vdisk : shape_.vdisks) {
        const Plan& plan = exchange_.estate.catalog().plan(vdisk);
        remote::Member& member = members.emplace_back();
        member.key.set(plan.replica.key);
        member.sectors.set(shape_.sectors[members.size() - 1]);
        member.block_bytes.set(plan.block_bytes);
    }
    Parcel parcel(std::as_bytes(std::span(members)));
    session_.reset();
    swept_sectors_ = 0;
    const std::vector<Wire*>& wires = exchange_.route(partner_).wires;
    std::shared_ptr<Session> refused;  // By a node that knew why.
    for (size_t i = 0; i < wires.size() && !is_retired_; ++i) {
        session_ =
            std::make_shared<Session>(exchange_, *wires[i], replica().set, [this] { on_session_end(); });
        const Session::Request request{.kind = Kind::open, .data = parcel.span()};
        const bool is_open = co_await session_->ask(request);
        if (is_open) {
            // What kept it from opening is over, however long the copy now takes.
            if (facts_.partner != ReplicaFacts::Partner::secondary) facts_.trouble.clear();
            facts_.partner = ReplicaFacts::Partner::secondary;
            co_return true;
        }
        if (!refused || insight(session_->outcome()) > insight(refused->outcome())) refused = session_;
    }
    session_ = refused;
    co_return false;
}

Task<bool> Primary::learn_changes() {
    for (uint32_t member = 0; member < shape_.vdisks.size(); ++member) {
        for (Range rest{0, shape_.sectors[member]}; !rest.empty();) {
            std::vector<std::byte> reply;
            const Session::Request request{Kind::changes, member, rest};
            const bool answered = co_await session_->ask(request, &reply);
            if (!answered) co_return false;
            if (reply.empty()) break;
            bool is_sound = true;
            const Status status = co_await exchange_.visit_changes(
                shape_.vdisks[member], [&reply, &rest, &is_sound](IntentLog& log) {
                    is_sound = reply.size() % sizeof(remote::Span) == 0;
                    for (size_t offset = 0; is_sound && offset < reply.size();
                         offset += sizeof(remote::Span)) {
                        const remote::Span span = *read_struct<remote::Span>(reply, offset);
                        const Range range{span.begin.get(), span.end.get()};
                        is_sound = range.begin >= rest.begin && !range.empty() && range.end <= rest.end;
                        if (is_sound) log.note_difference(range);
                        rest.begin = range.end;
                    }
                });
            if (!is_sound) session_->end(Outcome::failed);
            if (!check(status)) co_return false;
        }
    }
    const Session::Request request{Kind::freeze};
    co_return co_await session_->ask(request);
}

Task<bool> Primary::drain() { co_return check(co_await exchange_.drain(shape_.vdisks)); }

Task<bool> Primary::begin_round() {
    for (const uint64_t vdisk : shape_.vdisks) {
        const Status status = co_await exchange_.visit_changes(vdisk, [this](IntentLog& log) {
            if (!session_->is_over()) log.begin_round();
        });
        if (!check(status)) co_return false;
    }
    co_return true;
}

Task<bool> Primary::end_round() {
    const Session::Request request{Kind::end_round};
    co_await session_->ask(request);
    for (size_t i = 0; i < shape_.vdisks.size(); ++i) {
        const Status status = co_await exchange_.visit_changes(shape_.vdisks[i], [this, i](IntentLog& log) {
            if (!session_->is_over()) log.end_round({0, shape_.sectors[i]});
        });
        if (!check(status)) co_return false;
    }
    co_return true;
}

Task<> Primary::stream() {
    for (uint32_t member = 0; member < shape_.vdisks.size(); ++member) {
        const auto front = exchange_.fronts.find(shape_.vdisks[member]);
        if (!check(front == exchange_.fronts.end() ? Status::offline : Status::ok)) co_return;
        front->second->stream = session_;
        front->second->member = member;
    }
    // The writes from before are then in the log.
    bool is_well = co_await drain();
    if (is_well) is_well = co_await copy();
    const int64_t time = exchange_.wall_time() - Session::write_patience / millisecond;
    const Session::Request commit{.kind = Kind::commit, .value = static_cast<uint64_t>(time)};
    if (is_well) is_well = co_await session_->ask(commit);
    if (!is_well) co_return;
    note_success(time);
    facts_.is_synchronized = true;

    const Session::Request far_begin{Kind::begin_round};
    const Session::Request far_drain{Kind::drain};
    for (Nanos round_at = exchange_.shard.now() + second; !session_->is_over();) {
        if (replica().yielding && !facts_.is_level) {
            is_well = co_await drain();
            if (is_well) is_well = co_await session_->ask(far_drain);
            facts_.is_level = is_well && replica().yielding;
        } else if (exchange_.shard.now() < round_at) {
            co_await alarm_.sleep(round_at - exchange_.shard.now());
        } else {
            is_well = co_await session_->ask(far_begin);
            if (is_well) is_well = co_await begin_round();
            if (is_well) is_well = co_await drain();
            if (is_well) is_well = co_await session_->ask(far_drain);
            if (is_well) co_await end_round();
            round_at = exchange_.shard.now() + round_period;
        }
    }
}

Task<bool> Primary::await_snapshot() {
    request(RemoteRequest::Kind::freeze);
    const Catalog& catalog = exchange_.estate.catalog();
    const auto is_starting = [&](uint64_t vdisk) {
        const Replica& each = exchange_.replica(vdisk);
        return each && catalog.flash(each.snapshot_map).phase == FlashPlan::Phase::starting;
    };
    const Nanos deadline = exchange_.shard.now() + snapshot_patience;
    while (!session_->is_over() && exchange_.shard.now() < deadline &&
           (ticket_ != 0 || std::ranges::any_of(shape_.vdisks, is_starting)))
        co_await alarm_.sleep(deadline - exchange_.shard.now());
    if (ticket_ != 0 || !std::ranges::all_of(shape_.vdisks, [this](uint64_t vdisk) {
            return exchange_.replica(vdisk).frozen;
        }))
        session_->end(Outcome::no_snapshot_here);
    co_return !session_->is_over();
}

Task<> Primary::cycle() {
    has_yielded_ = replica().yielding;
    const Nanos start = exchange_.shard.now();
    // What is in the cache belongs to this cycle, so it must not count as written since.
    bool is_well = co_await drain();
    if (is_well) is_well = co_await begin_round();
    const int64_t time = exchange_.wall_time();
    if (is_well) is_well = co_await await_snapshot();
    if (is_well) is_well = co_await copy();
    const Session::Request commit{.kind = Kind::commit, .value = static_cast<uint64_t>(time)};
    if (is_well) is_well = co_await session_->ask(commit);
    if (!is_well) co_return;
    note_success(time);
    cycled_at_ = start;
    const Session::Request far_begin{Kind::begin_round};
    is_well = co_await session_->ask(far_begin);
    if (is_well) co_await end_round();
    facts_.is_level = has_yielded_;
    session_->end(Outcome::over);
}

void Primary::note_success(int64_t freeze_time) {
    request(RemoteRequest::Kind::thaw, freeze_time);
    facts_.freeze_time = freeze_time;
    facts_.trouble.clear();
    // The first time too, as an earlier owner may have raised it.
    if (std::exchange(reported_, Outcome::ok) != Outcome::ok)
        exchange_.shard.events().clear(remote_interrupted, {EventObject::Type::vdisk, shape_.vdisks[0]});
    failing_since_.reset();
}

void Primary::note_failure(Outcome outcome) {
    using Partner = ReplicaFacts::Partner;
    facts_.trouble = remote::describe(outcome);
    if (outcome == Outcome::unreachable || outcome == Outcome::elsewhere || outcome == Outcome::too_slow)
        facts_.partner = Partner::unreachable;
    else if (outcome == Outcome::not_secondary)
        facts_.partner = Partner::not_secondary;
    else if (outcome < Outcome::no_space)
        facts_.partner = Partner::unfit;
    if (!failing_since_) failing_since_ = exchange_.shard.now();
    if (exchange_.shard.now() - *failing_since_ >= quiet_failures &&
        std::exchange(reported_, outcome) != outcome)
        exchange_.shard.events().raise(remote_interrupted, {EventObject::Type::vdisk, shape_.vdisks[0]},
                                       facts_.trouble);
}

// A cycle may take as long as its period, so the target is twice that.
void Primary::check_age() {
    age_timer_.start(second, [this] { check_age(); });
    const int64_t freeze_time = std::max(facts_.freeze_time, replica().freeze_time);
    if (!replica().consistent || freeze_time == 0) return;
    const int64_t age_seconds = (exchange_.wall_time() - freeze_time) / 1000;
    const bool is_late = age_seconds > int64_t{2} * replica().cycle_seconds && !facts_.is_level;
    if (std::exchange(is_late_, is_late) == is_late) return;
    const EventObject object{EventObject::Type::vdisk, shape_.vdisks[0]};
    if (!is_late) return exchange_.shard.events().clear(remote_late, object);
    exchange_.shard.events().raise(
        remote_late, object,
        fmt::format("it is {} s old, and its period is {} s", age_seconds, replica().cycle_seconds));
}

}  // namespace svc::vdisk
