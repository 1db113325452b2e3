// What the layers under the cache ask of this node. It belongs to the first shard, and reaches the caches of
// the others through their mailboxes, which keep its calls in order.
#pragma once

#include "core/lease.h"
#include "mgmt/home.h"
#include "vdisk/steward.h"

namespace svc::mgmt {

class NodeSteward final : public vdisk::Steward {
public:
    NodeSteward(Homes& homes, const Lease& lease, std::function<void()> on_findings)
        : homes_(homes), lease_(lease), on_findings_(std::move(on_findings)) {}

    // One of these comes before any vdisk is claimed. `stored` is what this node's database holds.
    void serve_alone(Storage& storage, group::States stored);
    void serve_in_group(Storage& storage, group::Member& member);

    std::vector<std::byte> stored_marks(uint64_t vdisk) override;
    void store_marks(uint64_t vdisk, std::vector<std::byte> marks, CallbackOf<bool> done) override;
    void drain(uint64_t vdisk, Done done) override { control(vdisk, &Volumes::drain, std::move(done)); }
    void hold(uint64_t vdisk, Done done) override { control(vdisk, &Volumes::hold, std::move(done)); }
    void release(uint64_t vdisk, bool forget_pages) override;
    void set_prepared(uint64_t vdisk, bool prepared) override;
    void on_device_changed(uint64_t vdisk) override { storage_->refresh(vdisk); }
    void on_findings() override { on_findings_(); }
    bool has_lease() override { return lease_.valid(); }
    bool is_mdisk_settled(uint64_t mdisk) override { return storage_->is_mdisk_settled(mdisk); }

private:
    struct Save {
        std::vector<std::byte> marks;
        CallbackOf<bool> done;
    };

    std::vector<std::byte> marks_of(uint64_t vdisk) const;
    void copy_marks(uint64_t vdisk, const std::vector<std::byte>& marks);
    void on_marks_stored(uint64_t vdisk, bool stored);
    void at_home(uint64_t vdisk, std::function<void(Volumes&)> work);
    void control(uint64_t vdisk, void (Volumes::*start)(uint64_t, Done), Done done);

    Homes& homes_;
    const Lease& lease_;
    const std::function<void()> on_findings_;
    Storage* storage_ = nullptr;
    group::Member* member_ = nullptr;  // Null for a single node, which has `stored_` instead.
    group::States stored_;
    std::map<uint64_t, Save> saves_;  // By vdisk.
};

}  // namespace svc::mgmt
