// A route's life from login to failure and back, and the commands that pass through it.
#include "drivers/backend/route.h"

#include <fmt/core.h>

#include "core/log.h"
#include "drivers/backend/multipath.h"

namespace svc::backend {
namespace {

// In probe intervals. A path flaps if it fails again before it has been up for `steady_after`.
constexpr int steady_after = 15;
constexpr int first_hold = 8;
constexpr uint32_t flaps_forgiven = 3;
constexpr uint32_t max_hold_doublings = 4;
// After this, a route asks whether another node has ended its commands.
constexpr Nanos suspicious_silence = 50 * millisecond;

const char* describe(Route::State state) {
    switch (state) {
        case Route::State::active: return "active";
        case Route::State::standby: return "standby";
        case Route::State::excluded: return "excluded";
        case Route::State::held: return "held";
        default: return "failed";
    }
}

const char* describe(Access access) {
    return std::array{"optimized", "non-optimized", "standby", "unavailable"}[static_cast<size_t>(access)];
}

}  // namespace

Route::Route(RouteHost& host, std::string name, std::unique_ptr<Path> path)
    : host_(host), name_(std::move(name)), path_(std::move(path)), alarm_(host.shard), watchdog_(host.shard) {
    path_->lease = host.lease;
    path_->on_lost = [this](const Outcome& why) { fail(why); };
    path_->on_attention = [this](const Outcome& attention) { on_attention(attention); };
}

Detached Route::supervise([[maybe_unused]] std::shared_ptr<Route> keep_alive) {
    while (!retired_) {
        Outcome outcome = co_await path_->open();
        if (outcome.ok() && !retired_) {
            machine_.fire(host_.shard, Event::open);
            outcome = co_await run_session();
            if (connected()) fail(outcome);
        } else if (!retired_) {
            last_error_ = outcome.text();
            end_session(Event::lose);
        }
        path_->close();
        while (!idle()) co_await alarm_.sleep(host_.timeouts.probe);
        co_await path_->release();
        co_await rest();
    }
}

Task<Outcome> Route::run_session() {
    link_meters_.clear();
    link_names_.clear();
    for (const std::string& link : path_->links()) {
        link_meters_.push_back(&host_.links[link]);
        link_names_ += (link_names_.empty() ? "" : ",") + link;
    }
    Outcome outcome;
    quiet_at_ = host_.shard.now();
    while (outcome.ok() && connected()) {
        if (!in(State::checking)) {
            outcome = co_await watch();
            quiet_at_ = host_.shard.now();
        } else if (!idle()) {
            co_await alarm_.sleep(host_.timeouts.probe);
            quiet_at_ = host_.shard.now();
        } else {
            outcome = co_await admit();
            if (outcome.ok() && in(State::checking) && host_.shard.now() - quiet_at_ > 2 * host_.timeouts.io)
                outcome = {Severity::lost, "it keeps changing"};
        }
    }
    co_return outcome;
}

Task<Outcome> Route::watch() {
    const bool needed = home_ && home_->owned() && !home_->has_active_route();
    co_await alarm_.sleep(needed ? host_.timeouts.probe / 4 : host_.check_interval());
    if (!connected() || in(State::checking)) co_return Outcome{};
    Outcome outcome{Severity::attention};
    if (in(State::standby) && home_ && host_.may_change() && home_->claim_failover())
        co_await path_->activate();
    else if (!in(State::excluded))
        outcome = co_await path_->check();
    if (outcome.is(Severity::lost)) co_return outcome;
    told_of_abort_ |= outcome.tells_of_abort() && !idle();
    if (outcome.is(Severity::attention) && connected() && !in(State::checking)) enter(Event::doubt);
    co_return Outcome{};
}

Task<> Route::rest() {
    const Nanos probe = host_.timeouts.probe;
    const auto only_hope = [this] { return home_ && home_->owned() && !home_->has_active_route(); };
    if (retired_ || in(State::closed)) co_return;
    const Nanos earliest = host_.shard.now() + (only_hope() ? probe / 4 : probe);
    while (!retired_ && settled_ && host_.shard.now() < earliest)
        co_await alarm_.sleep(earliest - host_.shard.now());
    while (!retired_ && !only_hope() && host_.shard.now() < hold_until_) {
        if (!in(State::held)) enter(Event::hold);
        settled_ = true;
        co_await alarm_.sleep(probe / 4);
    }
}

void Route::recheck() {
    settled_ = false;
    if (in(State::checking))
        doubted_ = true;
    else if (connected())
        enter(Event::doubt);
    alarm_.ring();
}

void Route::on_attention(const Outcome& attention) {
    if (!connected()) return;
    told_of_abort_ |= attention.tells_of_abort() && !idle();
    recheck();
}

void Route::restart() {
    if (connected()) end_session(Event::close);
    recheck();
}

void Route::retire() {
    retired_ = true;
    leave_home();
    restart();
    path_->close();  // Also ends a login that is under way.
}

void Route::fail(const Outcome& why) {
    if (!connected()) return;
    last_error_ = why.text();
    if (idle()) ++errors_;  // Else its commands are counted as they come back.
    if (shown_ == State::active) {
        const Nanos now = host_.shard.now();
        flaps_ = now - up_since_ < steady_after * host_.timeouts.probe ? flaps_ + 1 : 1;
        if (flaps_ > flaps_forgiven) {
            const uint32_t doublings = std::min(flaps_ - flaps_forgiven - 1, max_hold_doublings);
            hold_until_ = now + (first_hold * host_.timeouts.probe << doublings);
        }
    }
    end_session(Event::lose);
}

void Route::end_session(Event event, bool writes_may_land) {
    const bool writing = writes_may_land && std::ranges::any_of(in_flight_, &Command::changes_disk);
    if (home_ && info_.scsi && (registered_ || writing)) home_->require_fence(writing);
    ++sessions_;
    claimed_ = registered_ = told_of_abort_ = false;
    key_ = twin_of_ = 0;
    watchdog_.cancel();
    enter(event);
    path_->close();
    alarm_.ring();
}

void Route::join(Multipath& mdisk) {
    if (home_ == &mdisk) return;
    leave_home();
    shown_ = State::closed;
    last_error_.clear();
    home_ = &mdisk;
    mdisk.add_route(*this);
}

void Route::leave_home() {
    if (!home_) return;
    if (claimed_ || in(State::active)) restart();
    doubted_ = true;
    std::exchange(home_, nullptr)->remove_route(*this);
}

void Route::enter(Event event) {
    const State state = machine_.fire(host_.shard, event);
    settled_ = state != State::checking && state != State::closed;
    if (settled_ && (state != shown_ || info_.access != shown_access_)) {
        const bool good = state == State::active || state == State::standby;
        const bool first_sight = shown_ == State::closed;
        const std::string change = fmt::format("path {} is {}: {}", name_, describe(state),
                                               good ? describe(info_.access) : last_error_);
        if (state == State::active && shown_ != State::active) up_since_ = host_.shard.now();
        shown_ = state;
        shown_access_ = info_.access;
        if (home_ && !(good && first_sight)) home_->report_path(change, good);
        if (!home_ && (state == State::failed || info_.is_vdisk)) log::warning("{}", change);
    }
    if (home_) home_->on_route_changed();
}

void Route::send(Command& command) {
    const Nanos now = command.sent = host_.shard.now();
    if (idle()) last_answer_ = now;
    in_flight_.push_back(command);
    ++sent_;
    meter_.start(now, command.cost());
    for (LoadMeter* link : link_meters_) link->start(now, command.cost());
    if (!watchdog_.running())
        watchdog_.start(may_lose_commands() ? suspicious_silence : host_.timeouts.io,
                        [this] { check_deadline(); });
    command.done = [this, &command] { on_answer(command); };
    path_->submit(command);
}

void Route::on_answer(Command& command) {
    const Nanos now = last_answer_ = host_.shard.now();
    const Outcome& outcome = command.outcome;
    // While it still counts as in flight, so that a lost write is fenced.
    if (outcome.is(Severity::lost)) fail(outcome);
    List<Command, OnRoute>::remove(command);
    meter_.finish(now, command.cost(), outcome.ok());
    for (LoadMeter* link : link_meters_) link->finish(now, command.cost(), outcome.ok());
    ++commands_;
    if (outcome.ok()) {
        if (command.has_data())
            (command.changes_disk() ? writes_ : reads_).add(command.data_bytes(), now - command.sent);
        latency_ += (now - command.sent - latency_) / (latency_ == 0 ? 1 : 8);
    } else if (!outcome.is(Severity::lapsed)) {
        ++errors_;
        if (connected()) last_error_ = outcome.text();
    }
    told_of_abort_ = (told_of_abort_ || outcome.tells_of_abort()) && !idle();
    if (idle() && !in(State::active)) alarm_.ring();
    command.answered();
}

void Route::check_deadline() {
    if (idle()) return;
    // A file has no other path to turn to, and a busy file system can be silent for long.
    const Nanos patience = host_.timeouts.io * (info_.scsi ? 1 : 6);
    // Behind a deep queue on a slow cable, one command may take longer than the path may be silent.
    const Nanos deadline = std::min(last_answer_ + patience, in_flight_.front().sent + 3 * patience);
    const Nanos left = deadline - host_.shard.now();
    if (left <= 0) return fail({Severity::lost, "no answer in time"});
    watchdog_.start(may_lose_commands() ? std::min(left, suspicious_silence) : left,
                    [this] { check_deadline(); });
    if (may_lose_commands() && !inquiring_ && host_.shard.now() - last_answer_ >= suspicious_silence)
        inquire_after_silence(shared_from_this());
}

Task<Outcome> Route::read(uint64_t sector, PageSpan data) {
    const Nanos deadline = host_.shard.now() + host_.timeouts.io;
    Command command;
    command.set_range(Command::Kind::read, sector, data.size / sector_bytes);
    command.append(data);
    for (Nanos pause = 0; connected(); pause = std::min(2 * pause + millisecond, 100 * millisecond)) {
        co_await until_called([&](Callback resume) {
            command.answered = resume;
            send(command);
        });
        const Outcome outcome = command.outcome;
        if (!outcome.is_passing() || host_.shard.now() > deadline) co_return outcome;
        if (outcome.is(Severity::attention)) on_attention(outcome);
        co_await sleep_for(host_.shard, pause);
    }
    co_return Outcome{Severity::lost, "the path failed"};
}

double Route::finish_time(uint32_t cost) const {
    // A sum, so that a link which all candidates share cancels out instead of hiding their differences.
    // What is in flight on a link may be waiting for a slow disk, and not for the link. So the link's word
    // counts only as far as this path's own experience bears it out.
    const double own = meter_.finish_time(host_.shard.now(), cost);
    double time = own;
    for (const LoadMeter* link : link_meters_)
        time += std::min(link->finish_time(host_.shard.now(), cost), 3 * own);
    return time;
}

bool Route::wants_trial() const {
    return meter_.idle_for(host_.shard.now()) >
           std::clamp(20 * latency_, 100 * millisecond, 500 * millisecond);
}

PathStatus Route::status() const {
    return {.name = name_,
            .state = describe(shown_),
            .group = describe(info_.access),
            .link = link_names_,
            .latency = latency_,
            .commands = commands_,
            .bytes = reads_.bytes + writes_.bytes,
            .errors = errors_,
            .last_error = last_error_,
            .reads = reads_,
            .writes = writes_};
}

}  // namespace svc::backend
