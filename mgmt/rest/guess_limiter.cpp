#include "mgmt/rest/guess_limiter.h"

#include <algorithm>

namespace svc::mgmt::rest {
namespace {

constexpr Nanos longest_wait = 60 * second;
constexpr Nanos failure_memory = 15 * 60 * second;
// More than can fail in `failure_memory`, at one hash after another.
constexpr size_t max_guess_records = 65536;
constexpr size_t counted_name_bytes = 128;

// The marks keep an empty name from standing for any.
std::pair<std::string, std::string> attempt_of(const std::string& address, const std::string& name) {
    return {"@" + address, "=" + name.substr(0, counted_name_bytes)};
}

template <class Records>
void make_room_in(Records& records) {
    if (records.size() < max_guess_records) return;
    records.erase(std::ranges::min_element(records, {}, [](const auto& each) { return each.second.latest; }));
}

}  // namespace

// Where a user has logged in before, only that user's own failures from there count. So strangers cannot keep
// an admin out.
std::vector<GuessLimiter::Counter> GuessLimiter::counters_for(const Key& attempt) const {
    if (successes_.contains(attempt)) return {{attempt, 5}};
    return {{attempt, 5}, {{attempt.first, ""}, 20}, {{"", attempt.second}, 50}};
}

Nanos GuessLimiter::wait(const std::string& address, const std::string& name) {
    const std::lock_guard lock(mutex_);
    Nanos wait = 0;
    for (const auto& [key, free_failures] : counters_for(attempt_of(address, name))) {
        const auto found = failures_.find(key);
        if (found == failures_.end() || found->second.failures < free_failures) continue;
        const uint32_t doublings = std::min(found->second.failures - free_failures, 6U);
        wait =
            std::max(wait, found->second.latest + std::min(second << doublings, longest_wait) - clock_.now());
    }
    return wait;
}

void GuessLimiter::note_failure(const std::string& address, const std::string& name) {
    const std::lock_guard lock(mutex_);
    const Nanos now = clock_.now();
    std::erase_if(failures_, [now](const auto& each) { return now - each.second.latest > failure_memory; });
    for (const Counter& counter : counters_for(attempt_of(address, name))) {
        make_room_in(failures_);
        Record& record = failures_[counter.key];
        record = {record.failures + 1, now};
    }
}

void GuessLimiter::note_success(const std::string& address, const std::string& name) {
    const std::lock_guard lock(mutex_);
    failures_.erase(attempt_of(address, name));
    make_room_in(successes_);
    successes_[attempt_of(address, name)].latest = clock_.now();
}

}  // namespace svc::mgmt::rest
