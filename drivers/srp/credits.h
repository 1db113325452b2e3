// Credits: a host may send one request for each that it holds. None is granted unless a request structure is
// set aside for it, so a request that arrives never waits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <unordered_map>

namespace svc::srp {

inline constexpr uint32_t total_credits = 8192;
inline constexpr uint32_t max_channels = 1024;
inline constexpr uint32_t max_host_credits = total_credits / 4;
inline constexpr uint32_t max_channel_credits = 65;  // Linux keeps one back, which leaves a queue of 64.
inline constexpr uint32_t min_channel_credits = 2;
// A request lasts until its response is acknowledged, and by then the host may have spent that credit again.
inline constexpr uint32_t requests_per_credit = 2;

// Shares the node's credits out among channels. Linux fixes its queue depth at login, so a share never
// changes; instead shares shrink as the credits run low, and the least share is kept for every channel that
// may yet come.
class CreditBudget {
public:
    // 0 if the node or this initiator has too few left.
    uint32_t take(const std::string& initiator);
    void give_back(const std::string& initiator, uint32_t credits);
    bool full() const { return free_ == total_credits; }

private:
    uint32_t free_ = total_credits;
    uint32_t channels_ = 0;
    std::unordered_map<std::string, uint32_t> taken_;
};

// One channel's account.
class CreditWindow {
public:
    explicit CreditWindow(uint32_t size = 0) : size_(size), held_(size) {}

    // False if the host had no credit for the request that it sent.
    bool spend() {
        if (held_ == 0) return false;
        --held_;
        ++unanswered_;
        ++live_;
        return true;
    }
    // With a response or, if it was aborted, without.
    void on_answered() { --unanswered_; }
    void on_freed() { --live_; }

    // What the host is owed, as far as there are requests to back it.
    uint32_t grantable() const {
        return std::min(size_ - unanswered_, requests_per_credit * size_ - live_) - held_;
    }
    uint32_t grant() {
        const uint32_t credits = grantable();
        held_ += credits;
        return credits;
    }

    uint32_t size() const { return size_; }

private:
    uint32_t size_;
    uint32_t held_;
    uint32_t unanswered_ = 0;
    uint32_t live_ = 0;
};

}  // namespace svc::srp
