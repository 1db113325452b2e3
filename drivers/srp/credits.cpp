#include "drivers/srp/credits.h"

namespace svc::srp {

uint32_t CreditBudget::take(const std::string& initiator) {
    // The parts of what is left that one channel may have.
    constexpr uint32_t node_divisor = 48;
    constexpr uint32_t host_divisor = 16;

    if (channels_ == max_channels) return 0;
    const uint32_t spare = free_ - (max_channels - channels_) * min_channel_credits;
    const auto found = taken_.find(initiator);
    const uint32_t host_free = max_host_credits - (found == taken_.end() ? 0 : found->second);
    const uint32_t credits =
        std::clamp(std::min(min_channel_credits + spare / node_divisor, host_free / host_divisor),
                   min_channel_credits, max_channel_credits);
    if (credits > host_free) return 0;
    ++channels_;
    free_ -= credits;
    taken_[initiator] += credits;
    return credits;
}

void CreditBudget::give_back(const std::string& initiator, uint32_t credits) {
    --channels_;
    free_ += credits;
    if ((taken_.at(initiator) -= credits) == 0) taken_.erase(initiator);
}

}  // namespace svc::srp
