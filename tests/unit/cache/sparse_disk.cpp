#include "tests/unit/cache/sparse_disk.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace svc::test {

std::set<uint64_t> SparseDisk::lacking(uint64_t sector, uint64_t sectors, PageSpan data) const {
    std::vector<std::byte> bytes(data.size);
    if (data.size > 0) data.copy_to(bytes.data());
    const Medium::Sector zeros{};
    std::set<uint64_t> grains;
    for (uint64_t i = 0; i < sectors; ++i) {
        const uint64_t grain = (sector + i) / grain_sectors;
        if (store_.grains.contains(grain)) continue;
        if (bytes.empty() || !std::equal(zeros.begin(), zeros.end(), &bytes.at(i * sector_bytes)))
            grains.insert(grain);
    }
    return grains;
}

bool SparseDisk::claim(const std::set<uint64_t>& grains) {
    std::set<uint64_t> all = reserved;
    all.insert(grains.begin(), grains.end());
    if (all.size() > reserved.size() && store_.grains.size() + all.size() > store_.capacity) return false;
    reserved = all;
    return true;
}

bool SparseDisk::flushing() const {
    return std::ranges::any_of(waiting_, [](const BlockIo* io) { return io->operation == Operation::flush; });
}

Reserved SparseDisk::reserve(uint64_t sector, uint64_t sectors, PageSpan data) {
    ASSERT(!flushing());
    ++reserves;
    if (always_waits) return Reserved::must_wait;
    const std::set<uint64_t> grains = lacking(sector, sectors, data);
    if (grains.empty()) return Reserved::unneeded;
    return claim(grains) ? Reserved::made : Reserved::must_wait;
}

void SparseDisk::submit(BlockIo& io) {
    if (io.operation == Operation::reserve || io.operation == Operation::flush) {
        ASSERT(io.operation == Operation::flush ? waiting_.empty() : !flushing());
        waiting_.push_back(&io);
        if (answers_at_once) answer();
        return;
    }
    if (io.operation == Operation::unmap) {
        for (uint64_t grain = divide_up(io.sector, grain_sectors); grain < io.end() / grain_sectors; ++grain)
            store_.grains.erase(grain);
    } else if (io.operation == Operation::write || io.operation == Operation::write_atomic) {
        const std::set<uint64_t> grains = lacking(io.sector, io.sectors, io.data);
        if (!claim(grains)) return io.complete(shard_.run_queue(), refusal);
        for (const uint64_t grain : grains) store_.grains.insert(reserved.extract(grain));
    }
    disk.submit(io);
}

void SparseDisk::answer() {
    for (BlockIo* io : std::exchange(waiting_, {})) {
        const bool flush = io->operation == Operation::flush;
        flushes += flush ? 1 : 0;
        if (flush) reserved.clear();
        const bool granted = flush || claim(lacking(io->sector, io->sectors, io->data));
        io->complete(shard_.run_queue(), granted ? Status::ok : refusal);
    }
}

}  // namespace svc::test
