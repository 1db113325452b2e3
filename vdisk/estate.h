// The layers of every vdisk of this node's I/O group, from under the cache down to the mdisks. It belongs to
// one shard, and follows the plans that it is given. Nothing here waits, or does I/O for a vdisk that has not
// been claimed.
//
// To keep it going, management answers `Steward::on_findings`: `take_findings`, `Draft::advance`, store the
// update, `apply` it like any other, and `deny`.
#pragma once

#include <memory>

#include "core/shard.h"
#include "vdisk/catalog.h"
#include "vdisk/custody.h"
#include "vdisk/findings.h"
#include "vdisk/mdisk_layout.h"
#include "vdisk/steward.h"

namespace svc::vdisk {

class Grounds;
class Stack;

class Estate {
public:
    Estate(Shard& shard, Steward& steward);
    ~Estate();

    // Before a plan names it. For an image, `pool` is 0. It may be attached again, in another role too.
    void attach_mdisk(uint64_t mdisk, BlockDevice& device, uint64_t pool = 0, uint64_t extent_sectors = 0,
                      const MdiskLayout& layout = {});
    // Before its device goes. Whatever still names it finds it offline.
    void detach_mdisk(uint64_t mdisk);
    void set_pool_low(uint64_t pool, bool low);

    // Whole transactions only, or what they say of this group. A new size counts at once, and the rest as
    // soon as the requests in flight have ended. A plan may be erased only if it is not active, and its
    // device is no longer used.
    void apply(const Update& update);
    const Catalog& catalog() const;

    bool has(uint64_t vdisk) const { return catalog().plans().contains(vdisk); }
    // Both last until the plan is erased.
    BlockDevice& device(uint64_t vdisk);
    Custody& custody(uint64_t vdisk);
    // Empty unless it is claimed.
    Facts facts(uint64_t vdisk) const;

    // Of all the vdisks that await a new plan. They are given again until that comes.
    std::vector<Findings> take_findings();
    void deny(const Denial& denial);

private:
    friend class Exchange;
    friend class Stack;

    // By the plans that the layers follow, or by the catalog's.
    std::set<uint64_t> entangled_with(uint64_t vdisk) const;
    void close(uint64_t vdisk);
    void rework_soon();
    void rework_idle();
    void rework(const std::set<uint64_t>& vdisks);
    void note_findings(uint64_t vdisk, bool urgent);
    void announce_findings();

    std::unique_ptr<Grounds> grounds_;
    std::map<uint64_t, std::unique_ptr<Stack>> stacks_;
    std::set<uint64_t> closed_;
    WaitEntry rework_entry_;
    std::set<uint64_t> reporting_;  // Those that may have findings.
    Timer report_timer_;
    bool report_is_due_ = false;
    CallbackOf<uint64_t> on_review_ = [](uint64_t /*vdisk*/) {};
};

}  // namespace svc::vdisk
