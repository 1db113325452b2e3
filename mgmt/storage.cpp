#include "mgmt/storage.h"

#include "mgmt/rescue/copy_keeper.h"
#include "mgmt/space.h"

namespace svc::mgmt {

Storage::Storage(Reactor& reactor, Mesh* mesh, backend::BackendConfig config, vdisk::Steward& steward)
    : shard_(reactor.shard()),
      mesh_(mesh),
      backend_(reactor, watched(std::move(config))),
      estate_(shard_, steward) {}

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

void Storage::attach_mdisk(const backend::MdiskRecord& disk, uint64_t pool) {
    attached_.insert(disk.serial);
    BlockDevice& device = backend_.device(disk.serial);
    if (pool == 0) return estate_.attach_mdisk(disk.serial, device);
    BlockDevice& guarded = copy_keeper_->attach(disk.serial, device, pool, layout_of(disk));
    estate_.attach_mdisk(disk.serial, guarded, pool, disk.extent_bytes / sector_bytes, layout_of(disk));
}

void Storage::detach_mdisk(uint64_t serial) {
    if (attached_.erase(serial) > 0) estate_.detach_mdisk(serial);
    copy_keeper_->detach(serial);
}

Storage::Lower Storage::add_vdisk(uint64_t serial, uint32_t home) {
    Stack& stack = stacks_[serial];
    stack.home = home;
    Lower lower{&estate_.device(serial), &estate_.custody(serial)};
    if (home == 0) return lower;
    Causeway& causeway = causeways_.try_emplace(home, *mesh_, home, 0).first->second;
    stack.bridge = std::make_unique<Bridge>(causeway, *lower.device);
    return {stack.bridge.get(), lower.layers};
}

uint32_t Storage::home_of(uint64_t serial) const { return has_vdisk(serial) ? stacks_.at(serial).home : 0; }

void Storage::refresh(uint64_t serial) {
    if (home_of(serial) != 0) stacks_.at(serial).bridge->refresh();
}

bool Storage::is_settled(uint64_t serial) const {
    return std::ranges::all_of(estate_.catalog().mdisks_under(serial),
                               [this](uint64_t mdisk) { return is_mdisk_settled(mdisk); });
}

void Storage::claim_all() {
    for (const auto& entry : stacks_) estate_.custody(entry.first).claim();
    refresh_bridges();
}

void Storage::activate(uint64_t serial) {
    stacks_.at(serial).active = true;
    estate_.custody(serial).activate();
    refresh(serial);
}

void Storage::activate_all() {
    has_custody_ = true;
    for (const auto& entry : stacks_) activate(entry.first);
}

void Storage::take_custody(const std::vector<uint64_t>& serials) {
    if (!has_custody_) return;
    for (const uint64_t serial : serials) estate_.custody(serial).claim();
    for (const uint64_t serial : serials) activate(serial);
}

void Storage::deactivate(uint64_t serial, std::function<void()> done) {
    Stack& stack = stacks_.at(serial);
    if (!stack.active) return done();
    stack.awaiting_rest.push_back(std::move(done));
    if (stack.awaiting_rest.size() > 1) return;
    estate_.custody(serial).deactivate([&stack] {
        stack.active = false;
        for (const auto& waiter : std::exchange(stack.awaiting_rest, {})) waiter();
    });
}

void Storage::deactivate_all(const std::function<Callback()>& new_done) {
    has_custody_ = false;
    for (const auto& entry : stacks_) deactivate(entry.first, new_done());
}

}  // namespace svc::mgmt
