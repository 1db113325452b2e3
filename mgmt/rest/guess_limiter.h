// Makes whoever keeps giving wrong passwords wait, longer each time but never over a minute. It counts by the
// name that was given, whether or not a user has it. For any thread.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "core/clock.h"

namespace svc::mgmt::rest {

class GuessLimiter {
public:
    explicit GuessLimiter(const Clock& clock) : clock_(clock) {}

    // How long until that address may try that name.
    Nanos wait(const std::string& address, const std::string& name);
    void note_failure(const std::string& address, const std::string& name);
    void note_success(const std::string& address, const std::string& name);

private:
    using Key = std::pair<std::string, std::string>;  // An address and a name, or "" for any.
    struct Counter {
        Key key;
        uint32_t free_failures;
    };
    struct Record {
        uint32_t failures = 0;
        Nanos latest = 0;
    };

    std::vector<Counter> counters_for(const Key& attempt) const;

    const Clock& clock_;
    std::mutex mutex_;
    std::map<Key, Record> failures_;
    std::map<Key, Record> successes_;
};

}  // namespace svc::mgmt::rest
