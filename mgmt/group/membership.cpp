// Membership: asking the arbiter, and going on alone.
#include "mgmt/group/membership.h"

#include <utility>

#include "cache/cache.h"
#include "core/log.h"

namespace svc::group {
namespace {

constexpr std::string_view no_arbiter = "etcd does not answer";
constexpr Nanos healthy_poll_period = 2 * second;
constexpr Nanos retry_delay = 50 * millisecond;

}  // namespace

Membership::Membership(const Surroundings& surroundings, const Options& options, scsi::Router& router,
                       SavedStates& states, Ownership& ownership)
    : around_(surroundings),
      options_(options),
      mirror_(surroundings.cache.mirror()),
      router_(router),
      states_(states),
      ownership_(ownership),
      grants_(surroundings.shard.clock(), surroundings.link),
      ticker_(surroundings.shard),
      deadline_(surroundings.shard),
      obstacle_(no_arbiter) {
    states_.on_unpublished = [this] { poll(); };
    states_.on_disk_failure = [this] {
        if (pairing_) disconnect();
    };
    ownership_.on_change = [this] { review_later(); };
    around_.link.set_receiver(*this);
}

void Membership::start() {
    last_answer_ = waiting_since_ = now();
    damage_ = mirror_.recover();
    started_ = true;
    tick();
}

void Membership::fire(Event event) {
    machine_.fire(around_.shard, event);
    ++transitions_;
    deadline_.cancel();
    review_later();
}

std::function<void()> Membership::unless_overtaken(std::function<void()> step) {
    return [this, then = transitions_, step = std::move(step)] {
        if (transitions_ == then) step();
    };
}

void Membership::tick() {
    if (in(State::stopped)) return;
    const Nanos lease = pairing_ ? std::min(options_.lease, grants_.duration()) : options_.lease;
    ticker_.start(std::min(lease / 4, second / 2), [this] { tick(); });
    if (pairing_) grants_.request();
    // Nobody's service rests on a join, so a stalled one is just dropped.
    if ((in(State::copying) || in(State::joining)) && grants_.hopeless()) disconnect();
    poll();
    review_later();
}

void Membership::poll() {
    // A healthy pair needs no arbiter. It only looks whether an admin has given it up.
    if (paired() && now() < last_asked_ + healthy_poll_period) return;
    if (in(State::joining) || in(State::claiming) || in(State::stopped)) return;
    ask_again_ = std::exchange(asking_, true);
    if (ask_again_) return;
    last_asked_ = now();
    around_.arbiter.read([this, asked = last_asked_, then = transitions_](const std::optional<View>& view) {
        asking_ = false;
        if (view) last_answer_ = now();
        if (transitions_ != then) return poll();
        if (!view) {
            obstacle_ = no_arbiter;
            return;
        }
        const bool again = std::exchange(ask_again_, false);
        decide(*view, asked);
        review_later();
        if (again && !asking_) poll();
    });
}

void Membership::decide(const View& view, Nanos asked) {
    const ListedCache* const own = view.record.find(options_.node);
    const bool listed = own != nullptr && own->cache == options_.cache_id;
    cache_counts_ = listed && !view.record.drained;
    if (in(State::waiting)) return consider_claim(view);
    if (in(State::departing)) return;
    if (!listed || own->condition == Condition::abandoned) return on_deposed();
    if (in(State::separating)) return depose_partner(view);
    if (lives_on_grants()) return tend_pair(view);
    renew_alone(asked);
    if (!in(State::outwaiting)) tend_alone(view);
}

void Membership::propose(const View& view, const Record& record, const States& changes,
                         std::function<void(bool)> done) {
    asking_ = true;
    cache_counts_ |= !record.drained;  // It may land, whatever we hear.
    const auto on_answer = [this, record, asked = now(), then = transitions_,
                            done = std::move(done)](bool won) {
        asking_ = false;
        if (transitions_ != then) return poll();
        if (won) {
            epoch_ = record.epoch;
            last_answer_ = now();
            const ListedCache* const own = record.find(options_.node);
            cache_counts_ = own->cache == options_.cache_id && !record.drained;
            if (record.caches.size() == 1) lone_lease_until_ = asked + options_.lease;
        }
        done(won);
        review_later();
        won ? poll() : deadline_.start(retry_delay, [this] { poll(); });
    };
    around_.arbiter.propose(view.revision, record, changes, on_answer);
}

Record Membership::lone_record(const View& view) const {
    return {.epoch = view.record.epoch + 1,
            .caches = {{options_.node, options_.cache_id}},
            .drained = view.record.drained,
            .published = view.record.published,
            .ups = view.record.ups || options_.ups,
            .lease = options_.lease};
}

void Membership::consider_claim(const View& view) {
    if (leaving_) return;
    const Claim verdict =
        weigh_claim({options_.node, options_.cache_id, damage_.any(), now() - waiting_since_}, view);
    switch (verdict.step) {
        case Claim::Step::wait:
            if (std::exchange(obstacle_, verdict.obstacle) != verdict.obstacle)
                log::info("this node waits: {}", obstacle_);
            if (verdict.delay > 0) deadline_.start(verdict.delay, [this] { poll(); });
            break;
        case Claim::Step::confess: propose(view, verdict.record, {}, [](bool) {}); break;
        case Claim::Step::go_on: claim(view, verdict); break;
    }
}

void Membership::claim(const View& view, const Claim& verdict) {
    fire(Event::claim);
    disconnect();  // An invitation that is on its way must not arrive after we have won.
    // These two come first, because a listed cache is believed.
    if (!verdict.cache_counts) {
        mirror_.discard_copies();
        damage_ = {};
    }
    const auto go_on = [this, view, contested = verdict.contested] { propose_claim(view, contested); };
    if (!verdict.writes_lost && !damage_.any()) return go_on();
    const bool given_up =
        std::ranges::count(view.record.caches, Condition::abandoned, &ListedCache::condition) > 0;
    around_.environment.record_loss(
        {.whole_cache = verdict.writes_lost,
         .all_offline = verdict.writes_lost ? view.record.ups || given_up : damage_.owner_unknown,
         .offline = damage_.vdisks},
        unless_overtaken(go_on));
}

void Membership::propose_claim(const View& view, bool contested) {
    Record record = lone_record(view);
    record.contested = contested;
    if (contested) record.lease = std::max(record.lease, view.record.lease);
    propose(view, record, {}, [this, record](bool won) {
        if (!won) return fire(Event::failed);
        ownership_.route_others(Ownership::Route::hold);
        const bool published = record.drained || record.published;
        if (!record.contested) return take_over(true, published);
        fire(Event::contested);
        deadline_.start(outlasting(record.lease) + now() - around_.shard.now(), [this, published] {
            take_over(true, published);
            poll();
        });
    });
}

void Membership::depose_partner(const View& view) {
    // A node that cannot store reservations could not finish a takeover, so it lets its partner go first.
    const Nanos earliest = grants_.given_until() + (states_.disk_failing() ? grants_.duration() + second : 0);
    if (now() < earliest) return deadline_.start(earliest - around_.shard.now(), [this] { poll(); });
    Record record = lone_record(view);
    record.drained = record.published = false;
    propose(view, record, {}, [this](bool won) {
        if (won) take_over(true, false);
    });
}

// The vdisks that this node owns go on at once. The others wait for what their owner may have known.
void Membership::take_over(bool fence, bool published) {
    fire(Event::won);
    log::info("this node goes on alone in epoch {}, and writes through", epoch_);
    if (fence) around_.environment.fence_partner();
    mirror_.go_alone();
    around_.lease.set(lone_lease_until_);
    states_loaded_ = false;
    around_.environment.refresh_configuration(
        unless_overtaken([this, published] { load_states(published); }));
}

void Membership::load_states(bool published) {
    around_.arbiter.read_states([this, published](const std::optional<States>& states) {
        if (!in(State::taking_over)) return;
        if (!states) return deadline_.start(retry_delay, [this, published] { load_states(published); });
        states_.go_alone(*states, published, [this] {
            states_loaded_ = true;
            finish_takeover();
            poll();
        });
    });
}

void Membership::finish_takeover() {
    if (!in(State::taking_over) || !states_loaded_ || sessions_closing_ > 0) return;
    fire(Event::ready);
    ownership_.take_all();
    mirror_.discard_copies();  // Those of vdisks that are gone.
    damage_ = {};
    poll();
}

void Membership::renew_alone(Nanos asked) {
    lone_lease_until_ = std::max(lone_lease_until_, asked + options_.lease);
    if (!in(State::outwaiting)) around_.lease.set(lone_lease_until_);
}

void Membership::tend_alone(const View& view) {
    // The partner's tasks cannot end, nor the takeover, until what they saved is published.
    const States changes = states_.next_to_publish();
    if (in(State::taking_over) && changes.empty()) return;
    if (in(State::alone) && connected_ && !leaving_) fire(Event::invite);
    if (in(State::inviting)) return invite(view);
    if (in(State::copying) && partner_ready_ && grants_.held()) return propose_listing(view);

    Record record = lone_record(view);
    record.epoch = view.record.epoch;
    record.published |= states_.all_published();
    record.drained |= states_.all_published() && around_.cache.dirty_pages() == 0;
    if (record == view.record && changes.empty()) return;
    propose(view, record, changes, [this, changes](bool won) {
        if (won) states_.on_published(changes);
    });
}

void Membership::on_deposed() {
    fire(Event::deposed);
    around_.lease.set(0);
    disconnect();
    ownership_.route_others(Ownership::Route::unavailable);
    // A node that is stopping anyway has no use for a fresh start.
    if (leaving_) {
        cache_counts_ = false;
        return;
    }
    around_.environment.restart("its I/O group has gone on without it");
}

Standing Membership::standing() const {
    if (leaving_) return Standing::leaving;
    if (in(State::waiting) || in(State::stopped) || !around_.lease.valid()) return Standing::waiting;
    return settled_in_ ? Standing::online : Standing::joining;
}

std::string_view Membership::detail() const {
    if (in(State::waiting)) return obstacle_;
    if (!around_.lease.valid()) return "neither its partner nor etcd has renewed its lease";
    switch (machine_.state()) {
        case State::joining: return "it is catching up with its partner";
        case State::paired: return settled_in_ ? "" : "it is taking its vdisks back";
        case State::alone:
        case State::inviting:
        case State::copying:
        case State::listing: return "it is without a partner, and writes through";
        case State::dismissing: return "its partner is stopping";
        case State::departing:
        case State::stopped: return "it is stopping";
        default: return "it is taking over";
    }
}

}  // namespace svc::group
