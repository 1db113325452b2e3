// Tells an admin how the partnerships are doing: in words, in the log and by alerts.
#pragma once

#include <map>

#include "drivers/fabric/sites.h"

namespace svc::fabric {

// What is the matter at `address`, and what to do.
std::string explain(Reach reach, const SocketAddress& address, std::string_view cause);

class SiteAlarms {
public:
    // A restart or a failover at the other end is over sooner.
    static constexpr Nanos grace = 3 * second;

    explicit SiteAlarms(Shard& shard) : shard_(shard), timer_(shard) {}

    // `contacts` is by key.
    void update(std::span<const Partnership> partnerships, const std::map<uint64_t, Contact>& contacts);

private:
    struct Trouble {
        const EventKind* kind;
        std::string detail;
        Nanos due;
    };

    void publish();

    Shard& shard_;
    std::map<uint64_t, Trouble> troubles_;    // By partnership.
    std::map<uint32_t, std::string> raised_;  // By event.
    Timer timer_;
};

}  // namespace svc::fabric
