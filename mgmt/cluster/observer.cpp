#include "mgmt/cluster/observer.h"

#include "core/log.h"
#include "mgmt/cluster/admission.h"
#include "mgmt/cluster/following.h"

namespace svc::cluster {
namespace {

using namespace std::chrono_literals;

// In case the watch has gone silent.
constexpr Patience idle_interval = 2s;
constexpr Patience retry_interval = 200ms;

}  // namespace

Observer::Observer(Context& context, Presence& presence) : context_(context), presence_(presence) {
    // At once, as a node may take longer to start than its presence lasts.
    threads_.emplace_back([this] { keep_renewing(); });
}

void Observer::start(const Listener& listener, std::function<void(const Live&)> chores) {
    const std::lock_guard lock(mutex_);
    watching_ = true;
    threads_.emplace_back([this] { keep_watching(); });
    threads_.emplace_back([this, listener, chores = std::move(chores)] { observe(listener, chores); });
}

void Observer::stop() {
    context_.etcd.close();
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    // An interruption is lost on a watch that is only just beginning.
    while (watching_) {
        lock.unlock();
        context_.etcd.close();
        lock.lock();
        changed_.wait_for(lock, 10ms, [this] { return !watching_; });
    }
    lock.unlock();
    threads_.clear();
}

Observer::Picture Observer::look(Patience patience) {
    try {
        while (true) {
            const Membership known = context_.copy.membership();
            const uint64_t revision_before = picture()->outcome.revision;
            const auto live = std::make_shared<const Live>(
                Live::read(context_.etcd, context_.keys, known.node, after(patience)));
            check_etcd(context_, known, *live);
            const Presence::Result result = absorb(live, revision_before);
            if (result == Presence::Result::present) break;
            if (result == Presence::Result::contested) pause(retry_interval);
        }
    } catch (const Error& error) {
        // Other faults, such as a full disk, must not take the arbiter from a node that serves alone.
        if (dynamic_cast<const DataLost*>(&error) != nullptr ||
            dynamic_cast<const Expelled*>(&error) != nullptr)
            presence_.suspend(error.what());
        note_fault(error.what());
        throw;
    }
    note_fault({});
    return picture();
}

Presence::Result Observer::absorb(const Picture& live, uint64_t revision_before) {
    const std::lock_guard one_at_a_time(copy_mutex_);
    if (era_ != 0 && era_ != live->identity->era)
        throw Expelled("etcd has been restored while this node was running; start the node again");
    if (live->outcome.revision < picture()->outcome.revision) {
        // Either another thread has read later and got here first, or etcd has gone back.
        if (live->outcome.revision < revision_before) denounce(context_, *live);
        return Presence::Result::present;
    }

    follow(context_, *live);
    check_listed(context_, context_.copy.membership());
    if (const auto result = presence_.maintain(*live); result != Presence::Result::present) return result;
    era_ = live->identity->era;
    if (raise_layout(context_, *live) || update_roster(context_, *live)) return Presence::Result::changed;

    const std::lock_guard lock(mutex_);
    picture_ = live;
    changed_.notify_all();
    return Presence::Result::present;
}

void Observer::note_fault(const std::string& fault) {
    const std::lock_guard lock(mutex_);
    if (stopping_ || fault == fault_) return;
    fault_ = fault;
    if (!watching_) return;  // The constructor's caller reports it.
    fault.empty() ? log::info("etcd can be used again") : log::warning("{}", fault);
}

void Observer::wake() {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    changed_.notify_all();
}

Observer::Picture Observer::picture() const {
    const std::lock_guard lock(mutex_);
    return picture_;
}

Observer::Picture Observer::wait_for(const std::function<bool(const Live&)>& is_enough, Deadline deadline) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] { return stopping_ || is_enough(*picture_); });
    return is_enough(*picture_) ? picture_ : nullptr;
}

std::string Observer::fault() const {
    const std::lock_guard lock(mutex_);
    return fault_;
}

bool Observer::pause(Patience patience) {
    std::unique_lock lock(mutex_);
    return !changed_.wait_for(lock, patience, [this] { return stopping_; });
}

void Observer::observe(const Listener& listener, const std::function<void(const Live&)>& chores) {
    std::string chore_fault;
    uint64_t told_revision = 0;
    std::string told_fault;
    for (Patience interval = idle_interval;;) {
        {
            std::unique_lock lock(mutex_);
            changed_.wait_for(lock, interval, [this] { return stopping_ || woken_; });
            if (stopping_) return;
            woken_ = false;
        }
        interval = retry_interval;
        try {
            const Picture live = look();
            const bool is_news =
                std::exchange(told_revision, live->outcome.revision) != live->outcome.revision;
            if ((!std::exchange(told_fault, {}).empty() || is_news) && listener.on_change)
                listener.on_change();
            chores(*live);
            interval = idle_interval;
            chore_fault.clear();
        } catch (const Expelled& error) {
            if (listener.on_expelled) listener.on_expelled(error.what());
            return;
        } catch (const Error& error) {
            const std::string now = fault();
            if (std::exchange(told_fault, now) != now && listener.on_change) listener.on_change();
            if (now.empty() && pause({}) && std::exchange(chore_fault, error.what()) != error.what())
                log::warning("{}", error.what());
            pause(retry_interval);  // However often it is woken.
        }
    }
}

void Observer::keep_watching() {
    do {
        try {
            context_.etcd.watch(context_.keys.live(), [this] { wake(); });
        } catch (const Error& error) {
            note_fault(error.what());
        }
    } while (pause(retry_interval));
    const std::lock_guard lock(mutex_);
    watching_ = false;
    changed_.notify_all();
}

void Observer::keep_renewing() {
    for (Patience interval = Presence::renewal_interval; pause(interval);) {
        try {
            if (!presence_.renew()) wake();
            interval = Presence::renewal_interval;
        } catch (const Error&) {
            interval = retry_interval;
            wake();
        }
        context_.etcd.check_watch();
    }
}

}  // namespace svc::cluster
