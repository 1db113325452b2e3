// The product's layers in one process, wired as mgmt wires them; and what mgmt is to the group's member
// and to the estate.
#pragma once

#include "cache/cache.h"
#include "drivers/backend/registry.h"
#include "mgmt/group/member.h"
#include "tests/sim/etcd.h"
#include "tests/sim/machine.h"
#include "vdisk/estate.h"

namespace svc::vdisk {
class Replicator;
}

namespace svc::sim {

// Milliseconds since 1970, when the world begins.
inline constexpr int64_t first_wall_time = 1'800'000'000'000;
inline int64_t wall_time() { return first_wall_time + now() / millisecond; }

void attach(vdisk::Estate& estate, const Plan& plan, uint64_t mdisk, BlockDevice& device);

class Node final : private group::Environment, private scsi::StateStore, private vdisk::Steward {
public:
    struct Stack {
        VdiskRecord record;
        cache::Volume* volume = nullptr;
        bool removed = false;  // Only its plan is left.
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
    // It knows the vdisk in its present tenure.
    bool has_in_place(uint64_t vdisk) const;
    scsi::TargetPort port() const;
    scsi::Target& target() { return member ? member->target() : *server_; }
    std::vector<std::byte> stored_marks(uint64_t vdisk) override;

    Process process;
    Lease lease;
    std::unique_ptr<backend::Registry> registry;
    vdisk::Estate estate;
    vdisk::Replicator* replicator = nullptr;  // Only if there are two systems.
    Link* link = nullptr;                     // A single node has none, and no member.
    std::unique_ptr<cache::Cache> cache;
    std::unique_ptr<group::Member> member;
    std::map<uint64_t, Stack> stacks;
    // It has read a record that had dirty data and no sound cache.
    bool knows_of_loss = false;

private:
    Detached start();
    void start_member();
    void make_server(scsi::StateStore& states);

    void learn(const Action& first, const Action& done);
    void apply_configuration();
    bool remove_a_vdisk(const Configuration& wanted);
    void remove_volume(uint64_t serial, const Action& done);
    void apply_version(size_t number);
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

    // node_steward.cpp
    cache::Volume* volume_of(uint64_t vdisk) const;
    void store_marks(uint64_t vdisk, std::vector<std::byte> marks, CallbackOf<bool> done) override;
    void drain(uint64_t vdisk, Done done) override;
    void hold(uint64_t vdisk, Done done) override;
    void release(uint64_t vdisk, bool forget_pages) override;
    void set_prepared(uint64_t vdisk, bool prepared) override;
    void on_device_changed(uint64_t /*vdisk*/) override {}
    void on_findings() override;
    bool has_lease() override { return !member || lease.valid(); }
    bool is_mdisk_settled(uint64_t mdisk) override { return registry->settled(mdisk); }
    void report_findings();

    // node_remote.cpp
    void start_replicator();
    BlockDevice& front_of(uint64_t vdisk, cache::Volume& volume);
    void remove_front(uint64_t vdisk, const Action& done);

    // node_alone.cpp
    void start_alone();
    void add_alone(scsi::DiskConfig disk);
    void retire_alone(uint64_t serial);
    void release_once_settled(uint64_t serial);
    void stop_alone(const std::function<void(bool)>& done);

    Site& site_;
    Machine& machine_;
    std::unique_ptr<scsi::Server> server_;
    bool started_ = false;
    bool stopping_ = false;
    bool logging_out_ = false;
    bool removing_ = false;
    bool recovered_ = false;
    bool reporting_ = false;
    bool has_findings_ = false;
    std::vector<Action> awaiting_configuration_;
    Nanos last_save_at_ = 0;
};

}  // namespace svc::sim
