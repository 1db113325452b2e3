// Single requests to a device below the cache, each run to its end.
#pragma once

#include <span>
#include <vector>

#include "core/block_device.h"
#include "tests/support/test_shard.h"

namespace svc::test {

// Returns `io`'s status. Its `done` is set here.
Status run(TestShard& shard, BlockDevice& device, BlockIo& io);
Status write(TestShard& shard, BlockDevice& device, uint64_t sector, std::span<const std::byte> data,
             Operation operation = Operation::write);
// Empty if it failed.
std::vector<std::byte> read(TestShard& shard, BlockDevice& device, uint64_t sector, uint64_t sectors);

}  // namespace svc::test
