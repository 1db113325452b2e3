// How a command changes plans: it takes steps on a `vdisk::Draft`, and the records follow from the outcome.
//
//     Drafting drafting(job);
//     drafting.put(FlashMap{job.new_object(job.config.flash_maps, arguments)});
//     drafting.commit([&](vdisk::Draft& draft) { draft.add_flash(...); });
//
// What follows by itself:
// - A plan that retires takes its host mappings along, and the mdisks of its images become unmanaged.
// - An heir becomes a vdisk, with the name that its parent's `heirs` give if that is still free.
// - Vdisks that mappings or groups join get the source's preferred node, and are refused across I/O groups.
// - A relationship goes with its vdisk's replica, and a FlashCopy's target is no longer blank.
// - A consistency group with `autodelete` goes with its last mapping.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "mgmt/facts.h"
#include "mgmt/job.h"
#include "vdisk/draft.h"

namespace svc::mgmt {

class Drafting {
public:
    using Steps = std::function<void(vdisk::Draft&)>;

    explicit Drafting(Job& job) : job_(job) {}

    // A record that is new, or that changes in more than its plan. The plan in it is ignored. These may also
    // be called from the steps.
    void put(const Vdisk& vdisk) { vdisks_[vdisk.serial] = vdisk; }
    void put(const FlashMap& map) { maps_[map.serial] = map; }
    // With `emptying`, the draft takes no space there.
    void put(const Mdisk& mdisk) { mdisks_[mdisk.serial] = mdisk; }
    // For a vdisk that retires: its images are to have every write first.
    void keep_data(uint64_t vdisk) { keeping_data_.insert(vdisk); }

    // Runs the steps, which must not wait, and commits their outcome along with `transaction`, unless there
    // is nothing to store. An objection is thrown as a Refusal, and then nothing has changed. Once only.
    vdisk::Draft::Outcome commit(const Steps& steps);
    // Throws what `commit` would, and changes nothing.
    void rehearse(const Steps& steps) { work_out(steps); }

    Transaction transaction;  // For records of other kinds.

private:
    vdisk::Draft::Outcome work_out(const Steps& steps);
    bool is_usable(uint64_t mdisk);
    std::string name_of(uint64_t serial) const;
    const Vdisk& current(uint64_t serial) const;
    Vdisk& edit(uint64_t serial);
    void name_heirs(const std::map<uint64_t, uint64_t>& heirs);
    void unite_families(const vdisk::Update& update);
    void unite(const std::set<uint64_t>& family, const Vdisk& leader);
    void store_vdisks(const vdisk::Update& update);
    void drop_ended_relationship(const vdisk::Plan& plan);
    void retire(const Vdisk& vdisk);
    void store_maps(const vdisk::Update& update);
    void drop_emptied_groups(const vdisk::Update& update);
    void hand_back(uint64_t image_mdisk);

    Job& job_;
    std::map<uint64_t, Vdisk> vdisks_;
    std::map<uint64_t, FlashMap> maps_;
    std::map<uint64_t, Mdisk> mdisks_;
    std::set<uint64_t> keeping_data_;
    std::map<uint64_t, bool> online_;  // Of the mdisks that the draft has asked about.
};

}  // namespace svc::mgmt
