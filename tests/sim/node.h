// The product's layers in one process, wired as mgmt wires them; and what mgmt is to the group's member.
#pragma once

#include "cache/cache.h"
#include "drivers/backend/registry.h"
#include "mgmt/group/member.h"
#include "tests/sim/etcd.h"
#include "tests/sim/machine.h"
#include "vdisk/managed_disk.h"

namespace svc::sim {

class Node final : private group::Environment, private scsi::StateStore {
public:
    struct Stack {
        VdiskRecord record;
        std::unique_ptr<vdisk::ManagedDisk> managed;
        cache::Volume* volume = nullptr;
    };

    Node(Site& site, Machine& machine);

    // The configuration has changed.
    void learn_later();
    // As on SIGTERM. `done` runs outside the process, with whether its cache can be spared.
    void stop(std::function<void(bool)> done);

    bool started() const { return started_; }
    bool accepts_logins() const { return started_ && !logging_out_; }
    bool stopping() const { return stopping_; }
    bool is_up_to_date() const;
    scsi::TargetPort port() const;

    Process process;
    Lease lease;
    std::unique_ptr<backend::Registry> registry;
    Link* link = nullptr;
    std::unique_ptr<cache::Cache> cache;
    std::unique_ptr<group::Member> member;
    std::map<uint64_t, Stack> stacks;
    // It has read a record that had dirty data and no sound cache.
    bool knows_of_loss = false;

private:
    Detached start();
    void start_serving();

    void learn(const Action& first, const Action& done);
    void apply_configuration();
    void add_vdisk(const VdiskRecord& record);
    void change_vdisk(Stack& stack, const VdiskRecord& record);

    void refresh_configuration(std::function<void()> done) override;
    void record_loss(const group::Loss& loss, std::function<void()> done) override;
    void fence_partner() override;
    void fence_partner_on(const std::vector<uint64_t>& mdisks) override;
    std::vector<uint64_t> unsettled_mdisks() override { return registry->unsettled(); }
    bool is_settled(uint64_t vdisk) override;
    void on_released(uint64_t vdisk, uint64_t tenure, std::vector<std::byte> state) override;
    void restart(const std::string& reason) override;

    void save(uint64_t tenure, std::vector<std::byte> state, CallbackOf<bool> done) override;

    Site& site_;
    Machine& machine_;
    std::map<uint64_t, vdisk::MdiskGroup> pools_;
    std::unique_ptr<scsi::Server> server_;
    bool started_ = false;
    bool stopping_ = false;
    bool logging_out_ = false;
    bool removing_ = false;
    std::vector<Action> awaiting_configuration_;
    Nanos last_save_at_ = 0;
};

}  // namespace svc::sim
