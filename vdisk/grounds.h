// What all the vdisks of an estate share: the mdisks, and the means of copying.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "vdisk/catalog.h"
#include "vdisk/managed_disk.h"
#include "vdisk/steward.h"

namespace svc::vdisk {

// Stands for an mdisk for as long as anything names it, and is offline while that is not attached.
class MdiskProxy final : public BlockDevice {
public:
    explicit MdiskProxy(RunQueue& run_queue) : run_queue_(run_queue) {}

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return device == nullptr ? 0 : device->sectors(); }
    bool online() const override { return device != nullptr && device->online(); }
    bool is_stalled() const override { return device != nullptr && device->is_stalled(); }
    uint32_t unmap_granularity_sectors() const override {
        return device == nullptr ? 0 : device->unmap_granularity_sectors();
    }

    BlockDevice* device = nullptr;
    MdiskLayout layout;
    std::shared_ptr<MdiskGroup> group;

private:
    RunQueue& run_queue_;
};

class Grounds {
public:
    Grounds(Shard& its_shard, Steward& its_steward)
        : shard(its_shard), steward(its_steward), background(shard.run_queue(), 16) {}

    void attach(uint64_t mdisk, BlockDevice& device, uint64_t pool, uint64_t extent_sectors,
                const MdiskLayout& layout);
    MdiskProxy& mdisk(uint64_t serial) {
        return mdisks_.try_emplace(serial, shard.run_queue()).first->second;
    }
    // That of its extents' pool, or else of its maps'.
    std::shared_ptr<MdiskGroup> group_of(const Placement& placement);

    void raise(const EventKind& kind, uint64_t vdisk, std::string detail) {
        shard.events().raise(kind, {EventObject::Type::vdisk, vdisk}, std::move(detail));
    }
    void clear(const EventKind& kind, uint64_t vdisk) {
        shard.events().clear(kind, {EventObject::Type::vdisk, vdisk});
    }

    Shard& shard;
    Steward& steward;
    Catalog catalog;
    std::set<uint64_t> low_pools;
    WaitChannel background;  // Buffers for work that no host is waiting for.
    Errands errands;

private:
    friend class Buffer;

    std::map<uint64_t, MdiskProxy> mdisks_;
    std::map<uint64_t, std::weak_ptr<MdiskGroup>> groups_;
    std::vector<std::unique_ptr<PageBuffer>> spare_buffers_;
};

// Room for the largest request, from `borrow` until the end of the scope. `limit` counts those that are lent.
class Buffer {
public:
    Buffer(Grounds& grounds, WaitChannel& limit) : grounds_(grounds), turn_(limit) {}
    ~Buffer();

    Task<> borrow();
    // For background steps, which must not wait inside a gate for those of other vdisks.
    bool try_borrow();
    PageSpan span(uint64_t sectors) { return pages_->span(0, static_cast<uint32_t>(sectors * sector_bytes)); }

private:
    void take_pages();

    Grounds& grounds_;
    Turn turn_;
    std::unique_ptr<PageBuffer> pages_;
};

// Map pages in space of their own: a log or a bitmap.
class MapArea {
public:
    MapArea(Grounds& grounds, uint64_t vdisk, const Placement& placement, uint64_t pages);

    void assign(const Placement& placement, const Locator& locate);
    uint64_t stamp() const { return stamp_; }
    bool online() const { return units_.online(); }
    void set_stand_in(const StandIn* stand_in) { units_.stand_in = stand_in; }
    PagedMap& pages() { return pages_; }

private:
    uint64_t stamp_;
    std::shared_ptr<MdiskGroup> group_;
    ExtentMap units_;
    PagedMap pages_;
};

}  // namespace svc::vdisk
