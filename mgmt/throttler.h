// Gives every vdisk and host the throttles that the configuration says. All homes draw on the same ones.
#pragma once

#include <map>
#include <set>

#include "mgmt/configuration.h"
#include "mgmt/home.h"

namespace svc::mgmt {

class Throttler {
public:
    Throttler(const Configuration& config, Homes& homes) : config_(config), homes_(homes) {}

    // As the reconciler's.
    void apply(const Changes& changes);

private:
    using Give = void (scsi::Server::*)(uint64_t, scsi::Throttles);

    void update_limits(const std::vector<Change<Throttle>>& changes, std::set<uint64_t>& vdisks,
                       std::set<uint64_t>& hosts);
    scsi::Throttles wanted_by(uint64_t serial) const;
    void hand_out(const std::set<uint64_t>& serials, Give give);

    const Configuration& config_;
    Homes& homes_;
    std::map<uint64_t, std::shared_ptr<scsi::Throttle>> by_target_;
    std::map<uint64_t, scsi::Throttles> given_;  // To the vdisks and hosts that have any.
};

}  // namespace svc::mgmt
