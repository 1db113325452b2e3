#include "core/sched.h"

#include <utility>

namespace svc {

uint32_t RunQueue::sched_run() {
    // Bounded, so that callbacks that queue each other cannot keep the reactor from polling.
    constexpr int max_rounds = 8;
    uint32_t ran = 0;
    for (int round = 0; round < max_rounds && !ready_.empty(); ++round) {
        List<WaitEntry> batch;
        batch.splice_back(ready_);
        for (; !batch.empty(); ++ran) {
            WaitEntry& entry = batch.pop_front();
            entry.channel = nullptr;
            entry.granted = 0;
            entry.resume();
        }
    }
    return ran;
}

void WaitChannel::grant() {
    while (!waiters_.empty() && waiters_.front().wanted <= count_) {
        WaitEntry& entry = waiters_.pop_front();
        entry.granted = entry.wanted;
        count_ -= entry.granted;
        run_queue_.ready_.push_back(entry);
    }
}

bool WaitChannel::sched_signal_first() {
    if (waiters_.empty()) return false;
    run_queue_.ready_.push_back(waiters_.pop_front());
    grant();  // That entry may have been holding up smaller ones.
    return true;
}

void WaitChannel::sched_signal_all() { run_queue_.ready_.splice_back(waiters_); }

bool wait_cancel(WaitEntry& entry) {
    if (!entry.linked()) return false;
    entry.unlink();
    // Even a refund of zero matters: this entry may have been holding up smaller ones.
    if (WaitChannel* channel = std::exchange(entry.channel, nullptr))
        channel->sched_signal_n(std::exchange(entry.granted, 0));
    return true;
}

}  // namespace svc
