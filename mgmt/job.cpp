#include "mgmt/job.h"

#include <algorithm>
#include <thread>

namespace svc::mgmt {

Job::Job(Node& node, std::unique_lock<std::mutex>& lock)
    : settings(node.settings_), config(node.config_), events(node.events_), node_(node), lock_(lock) {}

Job::~Job() {
    for (const auto& claim : claims_) node_.claims_.erase(claim);
    // Claims that were never held across a wait have kept nobody out.
    if (has_waited_ && !claims_.empty()) node_.changed_.notify_all();
}

void Job::claim(const Object& object, bool exclusive) {
    const auto [first, last] = node_.claims_.equal_range(object.serial);
    Claim* own = nullptr;
    for (auto other = first; other != last; ++other) {
        if (other->second.job == this)
            own = &other->second;
        else if (exclusive || other->second.exclusive)
            throw Busy{object.name};
    }
    // One claim an object, though a cluster's vdisk is asked for once for each of its hosts.
    if (own != nullptr)
        own->exclusive |= exclusive;
    else
        claims_.push_back(node_.claims_.insert({object.serial, {this, exclusive}}));
}

bool Job::has_claimed(const Object& object) const {
    const auto [first, last] = node_.claims_.equal_range(object.serial);
    return std::any_of(first, last, [this](const auto& claim) { return claim.second.job == this; });
}

void Job::check_caller() const {
    if (caller.user == 0 || has_begun_changes_) return;
    const User* user = config.users.find(caller.user);
    if (user == nullptr || user->generation != caller.generation ||
        !permits(config.user_groups.at(user->group).role, caller.role))
        throw Refusal(Code::not_authorized, "The user {} has changed meanwhile; log in again", caller.name);
}

void Job::begin_changes() {
    check_caller();
    has_begun_changes_ = true;
}

Object Job::new_object(const RegistryBase& registry, const Arguments& arguments) {
    Object object = registry.unused(1).front();
    apply_name(object, registry, arguments);
    object.serial = new_serial();
    return object;
}

void Job::unlocked(const std::function<void()>& work) {
    has_waited_ = true;
    lock_.unlock();
    try {
        work();
    } catch (...) {
        lock_.lock();
        throw;
    }
    lock_.lock();
}

void Job::pause(std::chrono::milliseconds time) {
    conclude();
    unlocked([time] { std::this_thread::sleep_for(time); });
}

void Job::with_back_end(const std::function<void(backend::Backend&)>& work) {
    unlocked([&] {
        const std::lock_guard one_at_a_time(node_.back_end_mutex_);
        work(storage().backend());
    });
}

void apply_name(Object& object, const RegistryBase& registry, const Arguments& arguments) {
    if (!arguments.has("name")) return;
    object.name = arguments.text("name");
    registry.check_name(object.name, object.serial);
}

}  // namespace svc::mgmt
