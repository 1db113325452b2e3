// Node: what a single node does in the place of a group's member.
#include "tests/sim/node.h"
#include "tests/sim/site.h"

namespace svc::sim {

void Node::start_alone() {
    cache = std::make_unique<cache::Cache>(process.shard, *machine_.memory);
    cache->set_power_protected(site_.plan.ups);
    make_server(*this);
    // Its store is its own, so it misses nothing.
    machine_.configuration = site_.etcd.versions.size() - 1;
    apply_configuration();
    cache->recover([this](const std::vector<uint64_t>& corrupt) {
        if (!site_.oracle.pages_damaged) fail("needless loss: a sound cache was taken for damaged");
        site_.admin.record_loss({.offline = corrupt});
        machine_.configuration = site_.etcd.versions.size() - 1;
        apply_configuration();
    });
    recovered_ = true;
    for (auto& [serial, stack] : stacks) {
        estate.custody(serial).activate();
        if (stack.record.fate != VdiskRecord::Fate::stays) retire_alone(serial);
    }
}

void Node::add_alone(scsi::DiskConfig disk) {
    estate.custody(disk.serial).claim();
    if (recovered_) estate.custody(disk.serial).activate();
    disk.saved_state = machine_.states[disk.serial];
    server_->add_disk(disk);
}

void Node::retire_alone(uint64_t serial) {
    if (!recovered_) return;
    server_->remove_disk(serial, [this, serial] {
        remove_volume(serial, [this, serial] {
            estate.custody(serial).deactivate([this, serial] { release_once_settled(serial); });
        });
    });
}

void Node::release_once_settled(uint64_t serial) {
    if (!is_settled(serial))
        return process.post_after(50 * millisecond, [this, serial] { release_once_settled(serial); });
    on_released(serial, serial, {});
}

void Node::stop_alone(const std::function<void(bool)>& done) {
    logging_out_ = true;
    site_.hosts.log_out_of(machine_.id, [this, done] {
        process.post([this, done] {
            cache->drain([done](Status status) { after(0, [=] { done(status == Status::ok); }); });
        });
    });
}

}  // namespace svc::sim
