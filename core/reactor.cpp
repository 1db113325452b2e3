#include "core/reactor.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <future>
#include <mutex>
#include <vector>

#include "core/error.h"

namespace svc {
namespace {

// Long enough to span a host's think time at queue depth 1, which spares each command a wake-up.
constexpr Nanos spin_before_sleep = 100 * microsecond;
// A descriptor that has been quiet for this long may wait `epoll_interval` to be noticed. That is about what
// waking the shard would have cost it.
constexpr Nanos quiet_after = millisecond;
constexpr Nanos epoll_interval = 20 * microsecond;

FileDescriptor checked(int descriptor, const char* what) {
    if (descriptor < 0) throw Error("cannot create {}: {}", what, errno_text(errno));
    return FileDescriptor(descriptor);
}

}  // namespace

struct Reactor::Mailbox {
    explicit Mailbox(Reactor& reactor)
        : watch(reactor, bell.get(), EPOLLIN, [&reactor](uint32_t) { reactor.run_posted_jobs(); }) {}

    FileDescriptor bell = checked(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "an eventfd");
    Watch watch;
    std::mutex mutex;
    std::vector<std::function<void()>> jobs;
};

Reactor::Reactor(Shard& shard)
    : shard_(shard),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "an epoll instance")),
      mailbox_(std::make_unique<Mailbox>(*this)) {}

Reactor::~Reactor() = default;

void Reactor::run() {
    Nanos last_work = shard_.now();
    while (!stopping_.load(std::memory_order_relaxed)) {
        const bool idle = shard_.now() - last_work > spin_before_sleep;
        if (idle ? turn(60 * second) : busy_turn()) last_work = shard_.now();
    }
}

bool Reactor::turn(Nanos max_sleep) {
    bool worked = false;
    if (max_sleep > 0 && !shard_.has_work()) {
        shard_.begin_turn();
        for (Poller& poller : pollers_) poller.prepare_to_sleep();
        worked = poll_all();
        if (const auto deadline = shard_.next_deadline())
            max_sleep = std::clamp<Nanos>(*deadline - shard_.now(), 0, max_sleep);
    }
    wait_for_descriptors(worked || shard_.has_work() ? 0 : max_sleep);
    shard_.begin_turn();
    asked_at_ = shard_.now();
    crowd_ = ready_count_;
    worked |= report_ready_descriptors();
    return finish_turn() || worked;
}

bool Reactor::busy_turn() {
    if (shard_.now() - stirred_at_ < quiet_after || shard_.now() - asked_at_ >= epoll_interval) return turn();
    shard_.begin_turn();
    if (favourite_ != nullptr && favourite_->events_ == EPOLLIN) favourite_->ready_(EPOLLIN);
    return finish_turn();
}

bool Reactor::report_ready_descriptors() {
    for (int i = 0; i < ready_count_; ++i) {
        auto* const watch = static_cast<Watch*>(ready_[i].data.ptr);
        if (watch == nullptr) continue;
        if (watch != favourite_ || ready_[i].events != EPOLLIN) stirred_at_ = shard_.now();
        if (watch->may_guess_) favourite_ = watch;
        watch->ready_(ready_[i].events);
    }
    return std::exchange(ready_count_, 0) > 0;
}

bool Reactor::finish_turn() {
    const bool worked = poll_all();
    return shard_.finish_turn() || worked;
}

bool Reactor::poll_all() {
    // One at a time off a private list, so that a poller may unlink any other.
    List<Poller> remaining;
    remaining.splice_back(pollers_);
    bool worked = false;
    while (!remaining.empty()) {
        Poller& poller = remaining.pop_front();
        pollers_.push_back(poller);
        worked |= poller.poll();
    }
    return worked;
}

void Reactor::wait_for_descriptors(Nanos timeout) {
    const timespec wait{timeout / second, timeout % second};
    const int count =
        epoll_pwait2(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), &wait, nullptr);
    ASSERT(count >= 0 || errno == EINTR);
    ready_count_ = std::max(count, 0);
}

void Reactor::run_posted_jobs() {
    eventfd_t rings = 0;
    eventfd_read(mailbox_->bell.get(), &rings);
    std::vector<std::function<void()>> jobs;
    {
        const std::lock_guard lock(mailbox_->mutex);
        jobs.swap(mailbox_->jobs);
    }
    for (const auto& job : jobs) job();
}

void Reactor::post(std::function<void()> job) {
    {
        const std::lock_guard lock(mailbox_->mutex);
        mailbox_->jobs.push_back(std::move(job));
    }
    eventfd_write(mailbox_->bell.get(), 1);
}

void Reactor::stop() {
    post([this] { stopping_ = true; });
}

void Reactor::call(const std::function<void()>& job) {
    call_and_wait([&job](Callback done) {
        job();
        done();
    });
}

void Reactor::call_and_wait(const std::function<void(Callback done)>& job) {
    std::promise<void> ended;
    std::promise<void> returned;
    std::future<void> has_ended = ended.get_future();
    std::future<void> has_returned = returned.get_future();
    post([&] {
        // Moved out before they are set, because the caller's frame may go the moment that they are.
        try {
            job([&ended] { std::promise<void>(std::move(ended)).set_value(); });
            std::promise<void>(std::move(returned)).set_value();
        } catch (...) {
            std::promise<void>(std::move(returned)).set_exception(std::current_exception());
        }
    });
    has_returned.get();
    has_ended.get();
}

Watch::Watch(Reactor& reactor, int descriptor, uint32_t events, CallbackOf<uint32_t> ready)
    : reactor_(reactor), descriptor_(descriptor), events_(events), ready_(ready) {
    epoll_event event{events, {this}};
    if (epoll_ctl(reactor.epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0)
        throw Error("cannot watch a descriptor: {}", errno_text(errno));
}

Watch::~Watch() {
    epoll_ctl(reactor_.epoll_.get(), EPOLL_CTL_DEL, descriptor_, nullptr);
    if (reactor_.favourite_ == this) reactor_.favourite_ = nullptr;
    for (int i = 0; i < reactor_.ready_count_; ++i)
        if (reactor_.ready_[i].data.ptr == this) reactor_.ready_[i].data.ptr = nullptr;
}

void Watch::set_events(uint32_t events) {
    if (std::exchange(events_, events) == events) return;
    reactor_.stirred_at_ = reactor_.shard_.now();
    epoll_event event{events, {this}};
    ASSERT(epoll_ctl(reactor_.epoll_.get(), EPOLL_CTL_MOD, descriptor_, &event) == 0);
}

}  // namespace svc
