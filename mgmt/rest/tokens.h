// The tokens that this node has given out. They are only in memory, as digests. For any thread.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "core/clock.h"

namespace svc::mgmt::rest {

// Each Ansible task logs in anew. Past this, the one that has lain unused longest goes.
inline constexpr size_t max_tokens_per_user = 1024;

class Tokens {
public:
    struct Holder {
        uint64_t user = 0;
        uint64_t generation = 0;
    };

    Tokens(const Clock& clock, Nanos lifetime, Nanos idle_timeout)
        : clock_(clock), lifetime_(lifetime), idle_timeout_(idle_timeout) {}

    std::string issue(const Holder& holder);
    // Nothing if it is unknown or has expired. Otherwise this counts as a use.
    std::optional<Holder> holder_of(const std::string& token);
    // False if there was none.
    bool revoke(const std::string& token);

private:
    struct Entry {
        Holder holder;
        Nanos issued;
        Nanos used;
    };

    bool has_expired(const Entry& entry, Nanos now) const {
        return now - entry.issued >= lifetime_ || now - entry.used >= idle_timeout_;
    }

    const Clock& clock_;
    const Nanos lifetime_;
    const Nanos idle_timeout_;
    std::mutex mutex_;
    std::map<std::string, Entry> entries_;
};

}  // namespace svc::mgmt::rest
