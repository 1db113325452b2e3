// Tells every home and gate which hosts there are and what they see. Call it off the shards: it waits for
// them, but for no host.
#pragma once

#include <memory>
#include <vector>

#include "drivers/scsi/switchyard.h"
#include "mgmt/home.h"
#include "mgmt/shards.h"

namespace svc::mgmt {

class HostAccess {
public:
    // Copies of it are kept until the hosts' commands on what was taken from them have ended.
    using Token = std::shared_ptr<void>;

    struct Lun {
        uint64_t host;
        uint32_t number;
        uint32_t home;
        uint64_t vdisk = 0;  // Only to map it.
    };

    // A node with one shard has no switchyard.
    HostAccess(Shards& shards, Homes& homes, scsi::Switchyard* switchyard)
        : shards_(shards), homes_(homes), switchyard_(switchyard) {}

    void set_hosts(const std::vector<scsi::HostConfig>& hosts);
    void remove_hosts(const std::vector<uint64_t>& serials, const Token& token);
    void map(const std::vector<Lun>& luns);
    void unmap(const std::vector<Lun>& luns, const Token& token);

private:
    template <class T, class Work>
    void at_gates(const std::vector<T>& items, Work work);

    Shards& shards_;
    Homes& homes_;
    scsi::Switchyard* switchyard_;
};

}  // namespace svc::mgmt
