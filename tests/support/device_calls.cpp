#include "tests/support/device_calls.h"

#include "core/page_buffer.h"

namespace svc::test {

Status run(TestShard& shard, BlockDevice& device, BlockIo& io) {
    bool done = false;
    io.done = [&done] { done = true; };
    device.submit(io);
    ASSERT(!done);
    ASSERT(shard.run_until([&done] { return done; }));
    return io.status;
}

Status write(TestShard& shard, BlockDevice& device, uint64_t sector, std::span<const std::byte> data,
             Operation operation) {
    PageBuffer buffer(divide_up(data.size(), page_bytes));
    BlockIo io;
    io.prepare(operation, sector, data.size() / sector_bytes,
               buffer.span(0, static_cast<uint32_t>(data.size())), {});
    io.data.copy_from(data.data());
    return run(shard, device, io);
}

std::vector<std::byte> read(TestShard& shard, BlockDevice& device, uint64_t sector, uint64_t sectors) {
    PageBuffer buffer(divide_up(sectors, page_sectors));
    std::vector<std::byte> data(sectors * sector_bytes, std::byte{0xdd});
    BlockIo io;
    io.prepare(Operation::read, sector, sectors, buffer.span(0, static_cast<uint32_t>(data.size())), {});
    io.data.copy_from(data.data());
    if (run(shard, device, io) != Status::ok) return {};
    io.data.copy_to(data.data());
    return data;
}

}  // namespace svc::test
