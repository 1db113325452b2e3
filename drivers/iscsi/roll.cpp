#include "drivers/iscsi/roll.h"

#include <iterator>

namespace svc::iscsi {

bool Roll::enter(const Key& key) {
    const std::lock_guard lock(mutex_);
    if (!shards_with_.contains(key) && !has_room_for(std::get<std::string>(key))) return false;
    ++shards_with_[key];
    return true;
}

void Roll::leave(const Key& key) {
    const std::lock_guard lock(mutex_);
    if (--shards_with_.at(key) == 0) shards_with_.erase(key);
}

bool Roll::is_on_several_shards(const Key& key) {
    const std::lock_guard lock(mutex_);
    return shards_with_.at(key) > 1;
}

bool Roll::has_room_for(const std::string& initiator_name) const {
    const auto held = std::distance(shards_with_.lower_bound({initiator_name, 0, 0}),
                                    shards_with_.upper_bound({initiator_name, UINT64_MAX, 0}));
    return shards_with_.size() < max_sessions && held < max_sessions_per_initiator;
}

}  // namespace svc::iscsi
