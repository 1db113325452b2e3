// What an I/O group's member needs of the node around it. Calls are made on the shard and never block; each
// `done` runs there, later. What needs etcd is tried until it succeeds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace svc::group {

struct Loss {
    // Every current cache is gone. The vdisks go on as disks do after a power cut, unless they are `offline`.
    bool whole_cache = false;
    bool all_offline = false;       // Every cached vdisk of the group is corrupt.
    std::vector<uint64_t> offline;  // Or these are, by serial, if they still exist.
};

class Environment {
public:
    // Done once every change that the cluster had committed before the call has been passed to the member.
    // It must not wait for any of the member's own `done`s, except that of `remove_vdisk`.
    virtual void refresh_configuration(std::function<void()> done) = 0;
    // Raises the events, and marks the vdisks corrupt. Done once the cluster has stored that.
    virtual void record_loss(const Loss& loss, std::function<void()> done) = 0;

    // From now on, nothing is sent to an mdisk until what the partner sent to it can no longer land.
    virtual void fence_partner() = 0;
    virtual void fence_partner_on(const std::vector<uint64_t>& mdisks) = 0;
    // Those on which a write that this node has given up, or that it has yet to fence, may still land.
    virtual std::vector<uint64_t> unsettled_mdisks() = 0;
    // True if none of them holds any of this vdisk.
    virtual bool is_settled(uint64_t vdisk) = 0;

    // Nothing of this group will touch the retired vdisk again, so its extents may be freed or its new group
    // may have it, with this saved state. It may be reported again, and by the partner too.
    virtual void on_released(uint64_t vdisk, uint64_t tenure, std::vector<std::byte> state) = 0;
    // The group has gone on without this node, so all that it holds is stale. It has stopped answering and
    // writing; start the process afresh, as after a crash.
    virtual void restart(const std::string& reason) = 0;

protected:
    ~Environment() = default;
};

}  // namespace svc::group
