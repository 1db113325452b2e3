#include "vdisk/grounds.h"

namespace svc::vdisk {

void MdiskProxy::submit(BlockIo& io) {
    if (device == nullptr || io.end() > device->sectors()) return io.complete(run_queue_, Status::offline);
    device->submit(io);
}

void Grounds::attach(uint64_t serial, BlockDevice& device, uint64_t pool, uint64_t extent_sectors,
                     const MdiskLayout& layout) {
    MdiskProxy& proxy = mdisk(serial);
    proxy.device = &device;
    if (pool == 0) return;
    proxy.layout = layout;
    proxy.group = groups_[pool].lock();
    if (!proxy.group) groups_[pool] = proxy.group = std::make_shared<MdiskGroup>(shard, extent_sectors);
}

std::shared_ptr<MdiskGroup> Grounds::group_of(const Placement& placement) {
    const StripedRuns& runs = placement.extents.empty() ? placement.map_chunks : placement.extents;
    std::shared_ptr<MdiskGroup> group = mdisk(runs.at(0).members.at(0).mdisk).group;
    ASSERT(group != nullptr);
    return group;
}

Task<> Buffer::borrow() {
    co_await turn_.take();
    take_pages();
}

bool Buffer::try_borrow() {
    if (!turn_.try_take()) return false;
    take_pages();
    return true;
}

void Buffer::take_pages() {
    if (grounds_.spare_buffers_.empty())
        grounds_.spare_buffers_.push_back(std::make_unique<PageBuffer>(max_io_bytes / page_bytes));
    pages_ = std::move(grounds_.spare_buffers_.back());
    grounds_.spare_buffers_.pop_back();
}

Buffer::~Buffer() {
    if (pages_) grounds_.spare_buffers_.push_back(std::move(pages_));
}

MapArea::MapArea(Grounds& grounds, uint64_t vdisk, const Placement& placement, uint64_t pages)
    : stamp_(placement.stamp),
      group_(grounds.group_of(placement)),
      units_(grounds.shard.run_queue(), group_->pieces(),
             placement.extents.empty() ? map_chunk_sectors : group_->extent_sectors()),
      pages_(grounds.shard, units_, {.stamp = stamp_, .vdisk = vdisk, .max_resident_pages = 128}) {
    pages_.grow(pages);
}

void MapArea::assign(const Placement& placement, const Locator& locate) {
    if (placement.extents.empty())
        units_.assign(placement.map_chunks, resolver_of(locate, &MdiskLayout::map_sector));
    else
        units_.assign(placement.extents, resolver_of(locate, &MdiskLayout::data_sector));
}

}  // namespace svc::vdisk
