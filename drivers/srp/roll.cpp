#include "drivers/srp/roll.h"

#include "core/crew.h"

namespace svc::srp {

uint32_t Roll::take(const std::string& initiator) {
    const std::lock_guard lock(mutex_);
    return budget_.take(initiator);
}

void Roll::give_back(const std::string& initiator, uint32_t credits) {
    const std::lock_guard lock(mutex_);
    budget_.give_back(initiator, credits);
}

uint32_t Roll::hold_shard(const std::string& initiator, uint32_t shards) {
    const std::lock_guard lock(mutex_);
    holds_.resize(shards);
    Place& place = places_[initiator];
    if (place.holds++ == 0)
        place.shard = least_loaded(shards, [this](uint32_t each) { return holds_[each]; });
    ++holds_[place.shard];
    return place.shard;
}

void Roll::release_shard(const std::string& initiator) {
    const std::lock_guard lock(mutex_);
    Place& place = places_.at(initiator);
    --holds_[place.shard];
    if (--place.holds == 0) places_.erase(initiator);
}

bool Roll::empty() const {
    const std::lock_guard lock(mutex_);
    return budget_.full() && places_.empty();
}

}  // namespace svc::srp
