#include "mgmt/storage.h"

#include "cache/cache.h"
#include "cache/cache_memory.h"
#include "mgmt/space.h"
#include "vdisk/managed_disk.h"

namespace svc::mgmt {

Storage::Storage(Reactor& reactor, backend::BackendConfig config)
    : shard_(reactor.shard()), backend_(reactor, std::move(config)) {}

Storage::~Storage() = default;

void Storage::open_cache(cache::CacheMemory& memory, Link* link) {
    backend_.keep_open(memory.file());
    cache_ = link != nullptr ? std::make_unique<cache::Cache>(shard_, memory, *link)
                             : std::make_unique<cache::Cache>(shard_, memory);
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

group::VdiskConfig Storage::add_vdisk(const Vdisk& vdisk) {
    Stack& stack = stacks_[vdisk.serial];
    stack.mdisks = mdisks_under(vdisk);
    if (vdisk.image_mdisk == 0)
        stack.managed = std::make_unique<vdisk::ManagedDisk>(*groups_.at(vdisk.pool).mdisks, vdisk.serial,
                                                             vdisk.placement);
    BlockDevice& lower = stack.managed ? stack.managed->device() : backend_.device(vdisk.image_mdisk);
    stack.volume = &cache_->add_volume(lower, {.serial = vdisk.serial,
                                               .pool = vdisk.pool,
                                               .cached = vdisk.cached,
                                               .weight = vdisk.weight,
                                               .corrupt = vdisk.corrupt});
    group::VdiskConfig config{.disk = {.serial = vdisk.serial,
                                       .uid = vdisk.uid,
                                       .block_bytes = vdisk.placement.block_bytes,
                                       .device = stack.volume,
                                       .buffers = &stack.volume->buffers(),
                                       .saved_state = vdisk.arrival_state},
                              .tenure = vdisk.tenure,
                              .preferred_node = vdisk.node,
                              .volume = stack.volume};
    if (stack.managed)
        config.forget_maps = [&managed = *stack.managed](Callback done) { managed.forget(done); };
    return config;
}

void Storage::grow(const Vdisk& vdisk) {
    Stack& stack = stacks_.at(vdisk.serial);
    stack.mdisks = mdisks_under(vdisk);
    stack.managed->grow(vdisk.placement);
}

bool Storage::is_settled(uint64_t serial) const {
    return std::ranges::all_of(stacks_.at(serial).mdisks,
                               [this](uint64_t mdisk) { return backend_.settled(mdisk); });
}

void Storage::drain(uint64_t serial, Done done) {
    enqueue(serial,
            {[this, serial](Done ended) { volume(serial).drain(std::move(ended)); }, std::move(done)});
}

void Storage::set_cached(uint64_t serial, bool cached, Done done) {
    enqueue(serial,
            {[this, serial, cached](Done ended) { volume(serial).set_cached(cached, std::move(ended)); },
             std::move(done)});
}

void Storage::remove_vdisk(uint64_t serial, Done done) {
    const auto start = [this, serial](const Done& ended) {
        cache_->remove_volume(serial, [this, serial, ended] {
            stacks_.at(serial).volume = nullptr;
            ended(Status::ok);
        });
    };
    enqueue(serial, {start, std::move(done)});
}

void Storage::enqueue(uint64_t serial, Control control) {
    if (!has_vdisk(serial)) return control.done(Status::offline);
    std::list<Control>& controls = stacks_.at(serial).controls;
    controls.push_back(std::move(control));
    if (controls.size() == 1) start_control(serial);
}

void Storage::start_control(uint64_t serial) {
    const auto start = std::move(stacks_.at(serial).controls.front().start);
    start([this, serial](Status status) {
        Stack& stack = stacks_.at(serial);
        const Done done = std::move(stack.controls.front().done);
        stack.controls.pop_front();
        std::list<Control> too_late;
        if (stack.volume == nullptr) {
            too_late.swap(stack.controls);
            stacks_.erase(serial);
        } else if (!stack.controls.empty()) {
            start_control(serial);
        }
        done(status);
        for (const Control& control : too_late) control.done(Status::offline);
    });
}

}  // namespace svc::mgmt
