#include "mgmt/storage.h"

#include "cache/cache.h"
#include "cache/cache_memory.h"
#include "mgmt/space.h"
#include "vdisk/managed_disk.h"

namespace svc::mgmt {

Storage::Storage(Reactor& reactor, backend::BackendConfig config)
    : shard_(reactor.shard()), backend_(reactor, std::move(config)) {}

Storage::~Storage() = default;

void Storage::open_cache(cache::CacheMemory& memory) {
    backend_.keep_open(memory.file());
    cache_ = std::make_unique<cache::Cache>(shard_, memory);
}

void Storage::add_pool(const Pool& pool) {
    groups_[pool.serial] = std::make_unique<vdisk::MdiskGroup>(shard_, pool.extent_bytes / sector_bytes);
}

void Storage::remove_pool(const Pool& pool) { groups_.erase(pool.serial); }

void Storage::add_to_pool(const Mdisk& mdisk) {
    groups_.at(mdisk.pool)->add_mdisk(mdisk.serial, backend_.device(mdisk.serial), layout_of(mdisk.disk));
}

void Storage::remove_from_pool(const Mdisk& mdisk) { groups_.at(mdisk.pool)->remove_mdisk(mdisk.serial); }

scsi::DiskConfig Storage::add_vdisk(const Vdisk& vdisk) {
    Stack& stack = stacks_[vdisk.serial];
    if (vdisk.image_mdisk == 0)
        stack.managed =
            std::make_unique<vdisk::ManagedDisk>(*groups_.at(vdisk.pool), vdisk.serial, vdisk.placement);
    BlockDevice& lower = stack.managed ? stack.managed->device() : backend_.device(vdisk.image_mdisk);
    stack.volume = &cache_->add_volume(lower, {.serial = vdisk.serial,
                                               .pool = vdisk.pool,
                                               .cached = vdisk.cached,
                                               .weight = vdisk.weight,
                                               .corrupt = vdisk.corrupt});
    return {.serial = vdisk.serial,
            .uid = vdisk.uid,
            .block_bytes = vdisk.placement.block_bytes,
            .device = stack.volume,
            .buffers = &stack.volume->buffers()};
}

void Storage::grow(const Vdisk& vdisk) { stacks_.at(vdisk.serial).managed->grow(vdisk.placement); }

void Storage::remove_vdisk(uint64_t serial, Callback done) {
    cache_->remove_volume(serial, [this, serial, done] {
        stacks_.erase(serial);
        done();
    });
}

}  // namespace svc::mgmt
