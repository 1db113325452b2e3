// Keeps a node's picture of etcd fresh, and its presence alive. The watch only says when to look: all that a
// node knows comes from linearizable reads, so a missed event or a compaction loses nothing.
#pragma once

#include <condition_variable>
#include <thread>

#include "mgmt/cluster/presence.h"

namespace svc::cluster {

class Observer {
public:
    using Picture = std::shared_ptr<const Live>;

    Observer(Context& context, Presence& presence);
    ~Observer() { stop(); }

    // `chores` runs on the observer's thread after each look that went well, and may throw Error.
    void start(const Listener& listener, std::function<void(const Live&)> chores);
    void stop();

    // Reads etcd, checks it, and brings the copy and the presence up to it. Throws Error.
    Picture look(Patience patience = Etcd::usual_patience);
    // Has the observer's thread look. It does not block.
    void wake();
    // The latest picture, which is empty at first.
    Picture picture() const;
    // Nothing if none has satisfied `is_enough` by then, or by the stop.
    Picture wait_for(const std::function<bool(const Live&)>& is_enough, Deadline deadline);
    std::string fault() const;

    // For as long as it is held, no other thread writes the copy.
    std::unique_lock<std::mutex> hold_copy() { return std::unique_lock(copy_mutex_); }

private:
    Presence::Result absorb(const Picture& live, uint64_t revision_before);
    void note_fault(const std::string& fault);
    // False once stopping.
    bool pause(Patience patience);
    void observe(const Listener& listener, const std::function<void(const Live&)>& chores);
    void keep_watching();
    void keep_renewing();

    Context& context_;
    Presence& presence_;
    std::mutex copy_mutex_;
    uint64_t era_ = 0;  // In which this process has been present.

    mutable std::mutex mutex_;
    std::condition_variable changed_;
    Picture picture_ = std::make_shared<Live>();
    std::string fault_;
    bool woken_ = true;
    bool stopping_ = false;
    bool watching_ = false;
    std::vector<std::jthread> threads_;
};

}  // namespace svc::cluster
