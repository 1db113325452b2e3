// A fixed number of places, of which no one holder gets all. For any thread. It must outlive its places.
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

namespace svc::mgmt::rest {

class Quota {
public:
    // It is free again once its last copy has gone.
    using Place = std::shared_ptr<void>;

    Quota(size_t in_all, size_t a_holder) : in_all_(in_all), a_holder_(a_holder) {}

    // Null if there is none for this holder.
    Place take(const std::string& holder) {
        std::unique_lock lock(mutex_);
        if (holders_.size() >= in_all_ || holders_.count(holder) >= a_holder_) return nullptr;
        const auto entry = holders_.insert(holder);
        lock.unlock();
        return {this, [entry](Quota* quota) {
                    const std::lock_guard relock(quota->mutex_);
                    quota->holders_.erase(entry);
                }};
    }

private:
    const size_t in_all_;
    const size_t a_holder_;
    std::mutex mutex_;
    std::multiset<std::string> holders_;
};

}  // namespace svc::mgmt::rest
