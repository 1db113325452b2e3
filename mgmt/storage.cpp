#include "mgmt/storage.h"

#include "mgmt/space.h"
#include "vdisk/managed_disk.h"

namespace svc::mgmt {

Storage::Storage(Reactor& reactor, Mesh* mesh, backend::BackendConfig config)
    : shard_(reactor.shard()), mesh_(mesh), backend_(reactor, watched(std::move(config))) {}

Storage::~Storage() = default;

backend::BackendConfig Storage::watched(backend::BackendConfig config) {
    config.on_availability_changed = [this] {
        if (!causeways_.empty() && !refresh_entry_.linked())
            shard_.run_queue().sched_async(refresh_entry_, [this] { refresh_bridges(); });
    };
    return config;
}

void Storage::refresh_bridges() {
    for (const auto& [serial, stack] : stacks_)
        if (stack.bridge) stack.bridge->refresh();
}

void Storage::add_to_pool(uint64_t pool, const backend::MdiskRecord& disk) {
    Group& group = groups_[pool];
    if (group.count++ == 0)
        group.mdisks = std::make_unique<vdisk::MdiskGroup>(shard_, disk.extent_bytes / sector_bytes);
    group.mdisks->add_mdisk(disk.serial, backend_.device(disk.serial), layout_of(disk));
}

void Storage::remove_from_pool(uint64_t pool, uint64_t mdisk) {
    Group& group = groups_.at(pool);
    group.mdisks->remove_mdisk(mdisk);
    if (--group.count == 0) groups_.erase(pool);
}

Storage::Lower Storage::add_vdisk(const Vdisk& vdisk, uint32_t home) {
    Stack& stack = stacks_[vdisk.serial];
    stack.mdisks = vdisk.plan.mdisks();
    Lower lower;
    if (vdisk.primary().image_mdisk != 0) {
        lower.device = &backend_.device(vdisk.primary().image_mdisk);
    } else {
        stack.managed = std::make_unique<vdisk::ManagedDisk>(*groups_.at(vdisk.primary().pool).mdisks,
                                                             vdisk.serial, vdisk.primary().placement);
        lower.device = &stack.managed->device();
        lower.forget_maps = [&managed = *stack.managed](Callback done) { managed.forget(done); };
    }
    if (home == 0) return lower;
    Causeway& causeway = causeways_.try_emplace(home, *mesh_, home, 0).first->second;
    stack.bridge = std::make_unique<Bridge>(causeway, *lower.device);
    return {stack.bridge.get()};
}

void Storage::grow(const Vdisk& vdisk) {
    Stack& stack = stacks_.at(vdisk.serial);
    if (!stack.managed || stack.managed->device().sectors() == vdisk.plan.sectors) return;
    stack.mdisks = vdisk.plan.mdisks();
    stack.managed->grow(vdisk.primary().placement);
    if (stack.bridge) stack.bridge->refresh();
}

bool Storage::is_settled(uint64_t serial) const {
    return std::ranges::all_of(stacks_.at(serial).mdisks,
                               [this](uint64_t mdisk) { return backend_.settled(mdisk); });
}

void Storage::remove_vdisk(uint64_t serial) { stacks_.erase(serial); }

}  // namespace svc::mgmt
