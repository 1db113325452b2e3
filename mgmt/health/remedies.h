// What each alert means to an admin, and what to do about it. A test keeps docs/events.md in step.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace svc::mgmt {

enum class Severity : uint8_t { warning, critical };

// Whether data is lost, or has fewer copies than it should.
enum class Risk : uint8_t {
    none,
    certain,
    if_used,       // If any vdisk lies on the object.
    until_drained  // While the I/O group may have writes that are only in one cache.
};

struct Remedy {
    enum Trait : uint8_t {
        concerns_hosts = 1,  // Those of the vdisks on the object.
        takes_offline = 2,   // It accounts for those that are offline, and is critical if a host has one.
        dismissible = 4,     // Marking it fixed ends it. Others stay in `health` for as long as their cause.
        lasting = 8,         // It outlasts a restart, as no later run would find it out again.
    };
    bool is(Trait trait) const { return (traits & trait) != 0; }

    uint32_t event_id;
    Severity severity;
    Risk risk;
    unsigned traits;
    std::string_view text;  // MDISK, NODE, POOL and VDISK stand for the object.
};

std::span<const Remedy> remedies();
// There is one for any id, as a newer node may have more alerts.
const Remedy& remedy_for(uint32_t event_id);

inline std::string_view severity_text(Severity severity) {
    return severity == Severity::critical ? "critical" : "warning";
}

}  // namespace svc::mgmt
