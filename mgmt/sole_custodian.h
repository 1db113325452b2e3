// The custodian of a single node, which serves every vdisk itself.
#pragma once

#include <map>

#include "mgmt/custodian.h"
#include "mgmt/volumes.h"

namespace svc::mgmt {

class SoleCustodian final : public Custodian {
public:
    SoleCustodian(Shard& shard, Volumes& volumes, scsi::Server& scsi, group::States stored,
                  std::function<void(Release)> on_released);

    // Once the cache is recovered. Before that, a drain would find nothing to do.
    void start();

    void add_vdisk(group::VdiskConfig config) override;
    void set_preferred_node(uint64_t /*serial*/, uint32_t /*node*/) override {}
    void retire_vdisk(uint64_t serial, bool keep_data) override;
    void remove_vdisk(uint64_t /*serial*/, std::function<void()> done) override { done(); }
    uint32_t owner_of(uint64_t /*serial*/) const override { return 1; }
    uint64_t copies_of(uint64_t /*serial*/) const override { return 0; }

private:
    struct Retirement {
        explicit Retirement(Shard& shard) : retry(shard) {}

        bool keep_data = false;
        Timer retry;
    };

    void take_from_hosts(uint64_t serial);
    void empty_and_release(uint64_t serial);

    Shard& shard_;
    Volumes& volumes_;
    scsi::Server& scsi_;
    group::States stored_;
    std::function<void(Release)> on_released_;
    std::map<uint64_t, Retirement> retirements_;
    bool started_ = false;
};

}  // namespace svc::mgmt
