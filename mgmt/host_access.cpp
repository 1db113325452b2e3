#include "mgmt/host_access.h"

namespace svc::mgmt {

template <class T, class Work>
void HostAccess::at_gates(const std::vector<T>& items, Work work) {
    if (switchyard_ == nullptr) return;
    for (uint32_t shard = 0; shard < shards_.size(); ++shard)
        call_for_each(shards_.reactor(shard), items,
                      [&](const T& item) { work(switchyard_->gate(shard), item); });
}

void HostAccess::set_hosts(const std::vector<scsi::HostConfig>& hosts) {
    for (Home& home : homes_)
        call_for_each(home.reactor, hosts, [&](const scsi::HostConfig& host) { home.scsi->set_host(host); });
    at_gates(hosts, [](scsi::Gate& gate, const scsi::HostConfig& host) { gate.set_host(host); });
}

void HostAccess::remove_hosts(const std::vector<uint64_t>& serials, const Token& token) {
    at_gates(serials, [](scsi::Gate& gate, uint64_t serial) { gate.remove_host(serial); });
    for (Home& home : homes_)
        call_for_each(home.reactor, serials,
                      [&](uint64_t serial) { home.scsi->remove_host(serial, [token] {}); });
}

// The other homes announce a LUN only once a host that looks for it would reach it.
void HostAccess::map(const std::vector<Lun>& luns) {
    for (uint32_t number = 0; number < homes_.size(); ++number)
        call_for_each(homes_[number].reactor, luns, [&](const Lun& lun) {
            if (lun.home == number) homes_[number].scsi->map(lun.host, lun.number, lun.vdisk);
        });
    if (switchyard_ == nullptr) return;
    at_gates(luns, [](scsi::Gate& gate, const Lun& lun) { gate.map(lun.host, lun.number, lun.home); });
    for (uint32_t number = 0; number < homes_.size(); ++number)
        call_for_each(homes_[number].reactor, luns, [&](const Lun& lun) {
            if (lun.home != number) homes_[number].scsi->map_elsewhere(lun.host, lun.number);
        });
}

void HostAccess::unmap(const std::vector<Lun>& luns, const Token& token) {
    for (uint32_t number = 0; number < homes_.size(); ++number)
        call_for_each(homes_[number].reactor, luns, [&](const Lun& lun) {
            scsi::Server& server = *homes_[number].scsi;
            if (lun.home != number) return server.unmap_elsewhere(lun.host, lun.number);
            server.unmap(lun.host, lun.number, [token] {});
        });
    at_gates(luns, [](scsi::Gate& gate, const Lun& lun) { gate.unmap(lun.host, lun.number); });
}

}  // namespace svc::mgmt
