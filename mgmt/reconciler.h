// Brings all that lives on the shard in line with the configuration, whoever changed that and however much at
// once. It looks only at what the changed records touch.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "mgmt/configuration.h"
#include "mgmt/custodian.h"
#include "mgmt/front_end.h"
#include "mgmt/storage.h"

namespace svc::mgmt {

class Reconciler {
public:
    // Copies of it are kept until the hosts' commands on what was taken from them have ended.
    using Token = std::shared_ptr<void>;

    // A vdisk of this node's group, as it was last passed on.
    struct Held {
        uint64_t tenure;
        uint64_t sectors;
        uint32_t node;
        bool cached;
        bool retired = false;  // The SCSI server no longer has it.
        bool keep_data = false;
    };

    struct Surroundings {
        Reactor& reactor;
        const Configuration& config;
        Storage& storage;
        FrontEnd& front_end;
        Custodian& custodian;
    };

    Reconciler(const Surroundings& surroundings, uint32_t node, bool clustered);

    // Off the shard, while the configuration stands still. It waits for the shard, but for no disk or host.
    void apply(const Changes& changes, const Token& token);

    // On the shard.
    const std::map<uint64_t, Held>& vdisks() const { return vdisks_; }

private:
    struct Touched;
    using Slot = std::pair<uint64_t, uint32_t>;  // A host, and one of its LUNs.

    Touched touched_by(const Changes& changes) const;
    template <class Range, class Work>
    void on_shard_each(const Range& range, Work work);

    const Vdisk* wanted_vdisk(uint64_t serial) const;
    const Vdisk* wanted_at(const Slot& slot) const;

    void unmap_if_stale(const Slot& slot, const Token& token);
    void map_if_missing(const Slot& slot);
    void narrow_host(const Change<Host>& change, const Token& token);
    void remove_released(const std::set<uint64_t>& serials);
    void update_mdisk(uint64_t serial);
    void update_vdisk(uint64_t serial, const Token& token);
    void adjust(Held& held, const Vdisk& vdisk, const Token& token);

    Reactor& reactor_;
    const Configuration& config_;
    Storage& storage_;
    FrontEnd& front_end_;
    Custodian& custodian_;
    const uint32_t io_group_;
    const bool clustered_;

    // These change only on the shard, during `apply`.
    std::unordered_map<uint64_t, Mdisk> mdisks_;  // As the back end and the vdisks are to see them.
    std::map<uint64_t, Held> vdisks_;
    std::map<Slot, uint64_t> luns_;  // The tenure of the vdisk at each.
};

}  // namespace svc::mgmt
