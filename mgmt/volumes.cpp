#include "mgmt/volumes.h"

#include "cache/cache.h"

namespace svc::mgmt {

Volumes::Volumes(Shard& shard) : shard_(shard) {}

Volumes::~Volumes() = default;

void Volumes::open_slice(cache::CacheMemory& memory, uint32_t slice) {
    cache_ = std::make_unique<cache::Cache>(shard_, memory, slice);
}

void Volumes::open_mirrored(cache::CacheMemory& memory, Link& link) {
    cache_ = std::make_unique<cache::Cache>(shard_, memory, link);
}

group::VdiskConfig Volumes::add(const Vdisk& vdisk, Storage::Lower lower) {
    cache::Volume& volume = cache_->add_volume(*lower.device, {.serial = vdisk.serial,
                                                               .pool = vdisk.primary().pool,
                                                               .cached = vdisk.cached,
                                                               .weight = vdisk.weight,
                                                               .corrupt = vdisk.corrupt});
    Entry& entry = entries_[vdisk.serial];
    entry.volume = &volume;
    return {.disk = {.serial = vdisk.serial,
                     .uid = vdisk.uid,
                     .block_bytes = vdisk.plan.block_bytes,
                     .device = &entry.front.emplace(volume, volume),
                     .buffers = &volume.buffers(),
                     .saved_state = vdisk.arrival_state},
            .tenure = vdisk.tenure,
            .preferred_node = vdisk.node,
            .volume = &volume,
            .layers = lower.layers};
}

void Volumes::divert(uint64_t serial, BlockDevice& detour,
                     std::function<void(std::function<void()>)> let_go) {
    Entry& entry = entries_.at(serial);
    entry.front->divert(detour);
    entry.let_go = std::move(let_go);
}

void Volumes::drain(uint64_t serial, Done done) {
    enqueue(serial, {[this, serial](Done ended) { at(serial).drain(std::move(ended)); }, std::move(done)});
}

void Volumes::hold(uint64_t serial, Done done) {
    const auto start = [this, serial](Done ended) {
        ++entries_.at(serial).holds;
        at(serial).hold(std::move(ended));
    };
    enqueue(serial, {start, std::move(done)});
}

// The hold may have come before this volume did.
void Volumes::release(uint64_t serial, bool forget_pages) {
    if (!has(serial) || entries_.at(serial).holds == 0) return;
    --entries_.at(serial).holds;
    at(serial).release(forget_pages);
}

void Volumes::set_cached(uint64_t serial, bool cached, Done done) {
    enqueue(serial, {[this, serial, cached](Done ended) { at(serial).set_cached(cached, std::move(ended)); },
                     std::move(done)});
}

void Volumes::remove(uint64_t serial, Done done) {
    const auto start = [this, serial](const Done& ended) {
        cache_->remove_volume(serial, [this, serial, ended] {
            entries_.at(serial).volume = nullptr;
            ended(Status::ok);
        });
    };
    const auto begin = [this, serial, start, done = std::move(done)] { enqueue(serial, {start, done}); };
    const auto let_go = has(serial) ? std::exchange(entries_.at(serial).let_go, nullptr) : nullptr;
    let_go ? let_go(begin) : begin();
}

void Volumes::enqueue(uint64_t serial, Control control) {
    if (!has(serial)) return control.done(Status::offline);
    std::list<Control>& controls = entries_.at(serial).controls;
    controls.push_back(std::move(control));
    if (controls.size() == 1) start_control(serial);
}

void Volumes::start_control(uint64_t serial) {
    const auto start = std::move(entries_.at(serial).controls.front().start);
    start([this, serial](Status status) {
        Entry& entry = entries_.at(serial);
        const Done done = std::move(entry.controls.front().done);
        entry.controls.pop_front();
        std::list<Control> too_late;
        if (entry.volume == nullptr) {
            too_late.swap(entry.controls);
            entries_.erase(serial);
        } else if (!entry.controls.empty()) {
            start_control(serial);
        }
        done(status);
        for (const Control& control : too_late) control.done(Status::offline);
    });
}

}  // namespace svc::mgmt
