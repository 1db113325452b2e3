#include "tests/support/ordered_disk.h"

namespace svc::test {

void OrderedDisk::submit(BlockIo& io) {
    ASSERT(io.operation == Operation::flush ||
           (io.sectors > 0 && io.sector < sectors() && io.sectors <= sectors() - io.sector));
    ASSERT(io.operation > Operation::write_atomic || io.sectors <= max_io_sectors);
    ASSERT(io.operation != Operation::write_atomic || io.sectors <= atomic_sectors);
    requests.push_back({io.operation, io.sector, io.sectors, io.fua});
    if (!holding_) return serve(io);
    queue_.push_back(&io);
}

void OrderedDisk::step() {
    if (queue_.empty()) return;
    serve(*queue_.front());
    queue_.pop_front();
}

void OrderedDisk::release() {
    holding_ = false;
    while (!queue_.empty()) step();
}

// A sector is mapped from its first write until it is unmapped.
void OrderedDisk::serve(BlockIo& io) {
    auto& written = medium->written;
    const auto within = [&io](const auto& entry) {
        return entry.first >= io.sector && entry.first < io.end();
    };
    if (!is_online || (io.operation != Operation::unmap && io.operation != Operation::query))
        return MemoryDisk::submit(io);
    if (io.operation == Operation::unmap) {
        std::erase_if(written, within);
    } else if (io.mapped = written.contains(io.sector); io.mapped) {
        uint64_t run = 1;
        while (run < io.sectors && written.contains(io.sector + run)) ++run;
        io.sectors = run;
    } else {
        for (const auto& entry : written)
            if (within(entry)) io.sectors = entry.first - io.sector;
    }
    io.complete(shard_.run_queue(), Status::ok);
}

}  // namespace svc::test
