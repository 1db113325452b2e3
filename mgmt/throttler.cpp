#include "mgmt/throttler.h"

#include "mgmt/shards.h"
#include "mgmt/text.h"

namespace svc::mgmt {

void Throttler::apply(const Changes& changes) {
    std::set<uint64_t> vdisks;
    std::set<uint64_t> hosts;
    update_limits(changes.throttles, vdisks, hosts);
    for (const Change<Vdisk>& change : changes.vdisks) vdisks.insert(change.either().serial);
    for (const Change<Host>& change : changes.hosts) hosts.insert(change.either().serial);
    hand_out(vdisks, &scsi::Server::throttle_disk);
    hand_out(hosts, &scsi::Server::throttle_host);
}

// Notes whom that touches. Removals come first, as a new throttle may have the same target.
void Throttler::update_limits(const std::vector<Change<Throttle>>& changes, std::set<uint64_t>& vdisks,
                              std::set<uint64_t>& hosts) {
    for (const Change<Throttle>& change : changes) by_target_.erase(change.either().target);
    for (const Change<Throttle>& change : changes) {
        const Throttle& throttle = change.either();
        const bool is_of_vdisk = config_.vdisks.contains(throttle.target);
        if (change.after)
            by_target_[throttle.target] = std::make_shared<scsi::Throttle>(
                throttle.serial, throttle.iops, throttle.mib_per_second * mib, !is_of_vdisk);
        if (is_of_vdisk) {
            vdisks.insert(throttle.target);
        } else if (const Pool* pool = config_.pools.find(throttle.target)) {
            for (const Vdisk* vdisk : config_.vdisks_of(*pool)) vdisks.insert(vdisk->serial);
        } else {
            for (const Host* host : config_.hosts_of(throttle.target)) hosts.insert(host->serial);
        }
    }
}

scsi::Throttles Throttler::wanted_by(uint64_t serial) const {
    std::set<uint64_t> targets{serial};
    if (const Host* host = config_.hosts.find(serial)) targets.insert(host->cluster);
    if (const Vdisk* vdisk = config_.vdisks.find(serial)) targets.insert(vdisk->primary().pool);
    scsi::Throttles throttles;
    for (const uint64_t target : targets)
        if (const auto found = by_target_.find(target); found != by_target_.end())
            throttles.push_back(found->second);
    return throttles;
}

void Throttler::hand_out(const std::set<uint64_t>& serials, Give give) {
    std::map<uint64_t, scsi::Throttles> news;
    for (const uint64_t serial : serials) {
        scsi::Throttles wanted = wanted_by(serial);
        if (std::exchange(given_[serial], wanted) != wanted) news[serial] = wanted;
        if (wanted.empty()) given_.erase(serial);
    }
    for (Home& home : homes_)
        call_for_each(home.reactor, news,
                      [&](const auto& each) { (*home.scsi.*give)(each.first, each.second); });
}

}  // namespace svc::mgmt
