#include "cache/cache.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cache/salvage.h"
#include "core/error.h"
#include "core/log.h"

namespace svc::cache {
namespace {

uint32_t forward_pages_in(const CacheMemory& memory) {
    if (memory.slices() > 1)
        throw Error(
            "the cache was left divided for {} cores, which a node in a cluster cannot use; first run the "
            "node "
            "alone and stop it cleanly",
            memory.slices());
    if (memory.pages().size() < CacheMemory::min_pair_bytes)
        throw Error(
            "a node in a cluster needs {} MiB of cache, and this one has {}; raise cache.size. If the cache "
            "has "
            "kept an old size, first run the node alone and stop it cleanly",
            CacheMemory::min_pair_bytes >> 20, memory.pages().size() >> 20);
    return std::clamp(memory.slice(0).frame_count() / 16, 2 * max_io_pages, 32 * max_io_pages);
}

}  // namespace

Cache::Cache(Shard& shard, CacheMemory& memory, uint32_t slice)
    : Cache(shard, memory, memory.slice(slice), 0) {}

Cache::Cache(Shard& shard, CacheMemory& memory, Link& link)
    : Cache(shard, memory, memory.slice(0), forward_pages_in(memory)) {
    policy_.write_back = false;
    mirror_ = std::make_unique<Mirror>(*this, link);
    share_out();
}

Cache::Cache(Shard& shard, CacheMemory& memory, CacheSlice& slice, uint32_t forward_pages)
    : shard_(shard),
      memory_(memory),
      table_(slice),
      parameter_pages_(std::clamp(slice.frame_count() / 32, max_io_pages, 16 * max_io_pages)),
      forward_pages_(forward_pages),
      read_pages_(static_cast<uint32_t>(round_up(slice.frame_count() / 4, max_io_pages))),
      write_pages_(slice.frame_count() - parameter_pages_ - forward_pages_ - read_pages_),
      parameter_credits_(shard.run_queue(), parameter_pages_),
      forward_credits_(shard.run_queue(), 0),
      read_credits_(shard.run_queue(), read_pages_),
      write_credits_(shard.run_queue(), 0),
      parameter_quota_(shard.run_queue(), parameter_credits_),
      parameter_leases_(table_, parameter_quota_, parameter_quota_, [] {}),
      forward_quota_(shard.run_queue(), forward_credits_),
      forward_leases_(table_, forward_quota_, forward_quota_, [] {}) {
    parameter_quota_.set_limit(parameter_pages_);
    forward_quota_.set_limit(forward_pages_);
}

Cache::~Cache() = default;

Volume& Cache::add_volume(BlockDevice& lower, const VolumeOptions& options) {
    const Callback writer_waits = [this] {
        for (auto& entry : partitions_) entry.second.destager.kick();
    };
    const Callback stuck_changed = [this] { share_out(); };
    Partition& partition = partitions_
                               .try_emplace(options.pool, shard_, table_, read_credits_, write_credits_,
                                            writer_waits, stuck_changed)
                               .first->second;
    if (partition.volumes++ == 0) share_out();
    const auto [entry, added] = volumes_.emplace(
        options.serial,
        Entry{std::make_unique<Volume>(shard_, table_, partition, policy_, mirror_.get(), lower, options),
              options.pool});
    ASSERT(added);
    if (mirror_) mirror_->copies_.expect(options.serial, true);
    return *entry->second.volume;
}

void Cache::remove_volume(uint64_t serial, std::function<void()> done) {
    volumes_.at(serial).volume->close([this, serial, done = std::move(done)](Status) {
        const uint64_t pool = volumes_.at(serial).pool;
        volumes_.erase(serial);
        if (mirror_) mirror_->copies_.expect(serial, false);
        if (--partitions_.at(pool).volumes == 0) {
            partitions_.erase(pool);
            share_out();
        }
        done();
    });
}

Cache::Findings Cache::examine() {
    ASSERT(!mirror_ && !salvage_);
    salvage_ = std::make_unique<Salvage>(salvage(table_, [this](uint64_t vdisk) -> std::optional<uint64_t> {
        const auto entry = volumes_.find(vdisk);
        if (entry == volumes_.end()) return std::nullopt;
        return entry->second.volume->backing_.key;
    }));
    std::set<uint64_t>& corrupt = salvage_->damaged_vdisks;
    if (salvage_->owner_unknown)
        for (const auto& entry : volumes_) corrupt.insert(entry.first);
    const std::set<uint64_t>& strangers = salvage_->unwanted_vdisks;
    return {{corrupt.begin(), corrupt.end()}, {strangers.begin(), strangers.end()}};
}

void Cache::discard_unsound() {
    ASSERT(salvage_);
    for (const uint64_t serial : salvage_->damaged_vdisks) volumes_.at(serial).volume->set_corrupt(true);
    for (const uint32_t frame : std::exchange(salvage_->damaged, {})) table_.memory().forget(frame);
    for (const uint32_t frame : std::exchange(salvage_->worthless, {})) table_.memory().forget(frame);
}

void Cache::adopt_sound() {
    const std::unique_ptr<Salvage> found = std::move(salvage_);
    ASSERT(found && found->damaged.empty() && found->worthless.empty() && memory_.recovery_ended());
    for (Page* page : found->pages) {
        Volume& volume = *volumes_.at(table_.memory().descriptor(table_.frame_of(*page)).vdisk).volume;
        volume.adopt(*page);
    }
    if (!found->pages.empty()) log::info("recovered {} dirty pages", found->pages.size());
}

void Cache::recover(const std::function<void(const std::vector<uint64_t>&)>& record_corrupt) {
    ASSERT(memory_.slices() == 1);
    if (const Findings found = examine(); !found.corrupt.empty()) record_corrupt(found.corrupt);
    discard_unsound();
    memory_.end_recovery();  // No sooner, because a start that fails before this point saves nothing.
    adopt_sound();
}

void Cache::share_out() {
    // Pages that cannot be destaged may stay for good, so they come on top of every limit. An eighth of the
    // rest is kept back, to be shared out when a failing array strands all that is dirty.
    uint32_t stuck = 0;
    for (const auto& entry : partitions_) stuck += entry.second.destager.stuck_pages();
    const uint32_t own = mirror_ ? mirror_->divide_frames(stuck) : write_pages_;
    const uint32_t usable = own - std::min(stuck, own);
    const uint32_t kept_back = usable < 2 * max_io_pages ? 0 : std::max(usable / 8, max_io_pages);
    resize(write_credits_, write_limit_, own - kept_back);

    // By the number of pools. The shares overlap, so that a busy pool can use what idle ones do not.
    constexpr std::array<uint64_t, 6> percents{100, 100, 66, 40, 30, 25};
    const uint64_t percent = percents[std::min(partitions_.size(), percents.size() - 1)];
    const auto share = [percent](uint32_t pages) {
        const uint32_t left_to_others = percent == 100 ? 0 : std::min(pages, max_io_pages);
        return std::max(std::min(static_cast<uint32_t>(pages * percent / 100), pages - left_to_others),
                        max_io_pages);
    };
    for (auto& [pool, partition] : partitions_) {
        partition.reads.set_limit(share(read_pages_));
        partition.writes.set_limit(share(usable - kept_back) + partition.destager.stuck_pages());
        partition.destager.set_hurried(!policy_.write_back);
        partition.destager.kick();
    }
    if (!mirror_) return;

    // A single node has no frames for forwarding, so what it left dirty may reach into them.
    const uint64_t taken = mirror_->held_frames() + dirty_pages();
    const uint64_t excess = taken - std::min<uint64_t>(taken, write_pages_);
    resize(forward_credits_, forward_limit_,
           forward_pages_ - static_cast<uint32_t>(std::min<uint64_t>(excess, forward_pages_)));
    mirror_->make_room();
}

void Cache::drain(const Volume::Done& done) {
    struct Tally {
        size_t pending;
        Status status;
    };
    const auto tally = std::make_shared<Tally>(Tally{volumes_.size() + 1, Status::ok});
    const auto count = [tally, done](Status status) {
        if (tally->status == Status::ok) tally->status = status;
        if (--tally->pending == 0) done(tally->status);
    };
    for (auto& entry : volumes_) entry.second.volume->drain(count);
    count(Status::ok);
}

uint64_t Cache::dirty_pages() const {
    uint64_t pages = 0;
    for (const auto& entry : partitions_) pages += entry.second.destager.dirty_pages();
    return pages;
}

}  // namespace svc::cache
