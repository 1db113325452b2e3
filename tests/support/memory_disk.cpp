#include "tests/support/memory_disk.h"

#include <utility>

namespace svc::test {

Medium::Sector Medium::read(uint64_t sector) const {
    if (const auto found = written.find(sector); found != written.end()) return found->second;
    Sector blank;
    blank.fill(background);
    return blank;
}

void MemoryDisk::submit(BlockIo& io) {
    ASSERT(io.operation == Operation::flush || (io.sectors > 0 && io.end() <= sectors_));
    reads += io.operation == Operation::read;
    writes += io.operation == Operation::write;
    const auto pending = pending_.emplace(pending_.end(), shard_, io);
    if (max_latency == 0 && !stalled) return finish(pending);
    pending->timer.start(static_cast<Nanos>(shard_.dice.below(max_latency + 1)),
                         [this, pending] { finish(pending); });
}

void MemoryDisk::finish(std::list<Pending>::iterator pending) {
    if (stalled) return pending->timer.start(10 * millisecond, [this, pending] { finish(pending); });
    BlockIo& io = pending->io;
    pending_.erase(pending);
    const Status status = !is_online ? Status::offline : fault ? fault(io) : Status::ok;
    if (is_online) apply(io, status != Status::ok);
    io.complete(shard_.run_queue(), status);
}

void MemoryDisk::lose_power() {
    for (const Pending& pending : pending_) apply(pending.io, true);
    pending_.clear();
}

void MemoryDisk::apply(BlockIo& io, bool torn) {
    io.mapped = true;
    if (io.operation == Operation::flush || io.operation == Operation::query) return;
    if (io.operation == Operation::write_atomic && std::exchange(torn, false) && shard_.dice.one_in(2))
        return;
    for (uint64_t i = 0; i < io.sectors; ++i) {
        if (torn && shard_.dice.one_in(2)) continue;
        const uint64_t sector = io.sector + i;
        const auto data = [&] {
            ASSERT(io.data.size == io.sectors * sector_bytes);
            return io.data.subspan(static_cast<uint32_t>(i * sector_bytes), sector_bytes);
        };
        switch (io.operation) {
            case Operation::read: data().copy_from(medium->read(sector).data()); break;
            case Operation::unmap: medium->written[sector] = {}; break;
            case Operation::discard: medium->written.erase(sector); break;
            default: data().copy_to(medium->written[sector].data());
        }
    }
}

}  // namespace svc::test
