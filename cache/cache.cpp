#include "cache/cache.h"

#include <algorithm>
#include <array>

namespace svc::cache {

Cache::Cache(Shard& shard, CacheMemory& memory)
    : shard_(shard),
      table_(memory),
      parameter_pages_(std::clamp(memory.frame_count() / 32, max_io_pages, 16 * max_io_pages)),
      read_pages_(static_cast<uint32_t>(round_up(memory.frame_count() / 4, max_io_pages))),
      write_pages_(memory.frame_count() - parameter_pages_ - read_pages_),
      parameter_credits_(shard.run_queue(), parameter_pages_),
      read_credits_(shard.run_queue(), read_pages_),
      write_credits_(shard.run_queue(), 0),
      parameter_quota_(shard.run_queue(), parameter_credits_),
      parameter_leases_(table_, parameter_quota_, parameter_quota_, [] {}) {
    parameter_quota_.set_limit(parameter_pages_);
}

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
        Entry{std::make_unique<Volume>(shard_, table_, partition, lower, options), options.pool});
    ASSERT(added);
    return *entry->second.volume;
}

void Cache::remove_volume(uint64_t serial, std::function<void()> done) {
    volumes_.at(serial).volume->close([this, serial, done = std::move(done)](Status) {
        const uint64_t pool = volumes_.at(serial).pool;
        volumes_.erase(serial);
        if (--partitions_.at(pool).volumes == 0) {
            partitions_.erase(pool);
            share_out();
        }
        done();
    });
}

void Cache::share_out() {
    // Pages that cannot be destaged may stay for good, so they come on top of every limit. An eighth of the
    // rest is kept back, to be shared out when a failing array strands all that is dirty.
    uint32_t stuck = 0;
    for (const auto& entry : partitions_) stuck += entry.second.destager.stuck_pages();
    const uint32_t usable = write_pages_ - std::min(stuck, write_pages_);
    const uint32_t kept_back = usable < 2 * max_io_pages ? 0 : std::max(usable / 8, max_io_pages);
    resize(write_credits_, write_limit_, write_pages_ - kept_back);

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
        partition.destager.kick();
    }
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
