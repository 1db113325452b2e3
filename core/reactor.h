// Turns a shard on the calling thread: polls while there is work, and sleeps in the kernel when there is
// none. Only drivers that touch the kernel see it; the logic sees the `Shard`.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "core/file_descriptor.h"
#include "core/shard.h"

namespace svc {

// A queue in memory, such as a completion queue, that is looked at every turn. Unlink it to stop that.
class Poller : public ListNode {
public:
    virtual ~Poller() = default;
    // True if it found work.
    virtual bool poll() = 0;
    // Arranges that new work makes a watched descriptor ready. The reactor polls once more before it sleeps.
    virtual void prepare_to_sleep() {}
};

class Watch;

class Reactor {
public:
    explicit Reactor(Shard& shard);
    ~Reactor();

    Shard& shard() { return shard_; }
    void add_poller(Poller& poller) { pollers_.push_back(poller); }

    // Turns until `stop`.
    void run();
    // One turn, after sleeping for at most `max_sleep` if nothing is ready. True if it found work.
    bool turn(Nanos max_sleep = 0);
    // One turn that never sleeps. While descriptors are quiet, most of these make no system call for them.
    bool busy_turn();

    // How many descriptors shared the last turn that asked the kernel.
    int crowd() const { return crowd_; }

    // For any thread. Jobs run on the shard, in order.
    void post(std::function<void()> job);
    void stop();
    // For other threads only: waits for the job, and throws what it threw.
    void call(const std::function<void()>& job);
    // The same for work that ends later: waits until the job, or something after it, runs `done`.
    void call_and_wait(const std::function<void(Callback done)>& job);

private:
    friend class Watch;
    struct Mailbox;

    bool report_ready_descriptors();
    bool finish_turn();
    bool poll_all();
    void wait_for_descriptors(Nanos timeout);
    void run_posted_jobs();

    Shard& shard_;
    FileDescriptor epoll_;
    List<Poller> pollers_;
    std::array<epoll_event, 64> ready_{};
    int ready_count_ = 0;
    int crowd_ = 0;
    // The last watch to be ready, of those that allow guessing.
    Watch* favourite_ = nullptr;
    Nanos stirred_at_ = 0;  // When a descriptor last did what a guess would have missed.
    Nanos asked_at_ = 0;
    std::atomic<bool> stopping_ = false;
    std::unique_ptr<Mailbox> mailbox_;
};

// Reports a descriptor's readiness, level-triggered, as EPOLL* bits. Destroy it before closing the
// descriptor; that is safe inside any callback.
class Watch {
public:
    Watch(Reactor& reactor, int descriptor, uint32_t events, CallbackOf<uint32_t> ready);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    // Costs nothing if they are unchanged.
    void set_events(uint32_t events);
    // While this is the only busy descriptor, each turn reports EPOLLIN without asking the kernel, which
    // saves a system call for each message. For an owner that can take EAGAIN.
    void allow_guessing() { may_guess_ = true; }

private:
    friend class Reactor;
    Reactor& reactor_;
    int descriptor_;
    uint32_t events_;
    CallbackOf<uint32_t> ready_;
    bool may_guess_ = false;
};

}  // namespace svc
