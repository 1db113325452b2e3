#include "core/bridge.h"

namespace svc {

void Causeway::carry(BlockIo& io, BlockDevice& device) {
    there_.send([this, &io, &device] { submit_twin(io, device); });
}

// The device links and queues what it is given, and the request's `done` must not run on this shard.
void Causeway::submit_twin(BlockIo& io, BlockDevice& device) {
    // The near shard went by answers that may have changed since.
    if (io.operation == Operation::reserve && !device.is_sparse()) return answer(io, Status::ok);
    if (io.operation == Operation::write_atomic && io.sectors > device.max_atomic_sectors())
        return answer(io, Status::failed);
    BlockIo& twin = idle_twins_.empty() ? twins_.emplace_back() : idle_twins_.pop_front();
    twin.prepare(io.operation, io.sector, io.sectors, io.data, [this, &io, &twin] {
        if (twin.operation == Operation::query) {
            io.sectors = twin.sectors;
            io.mapped = twin.mapped;
        }
        io.hit = twin.hit;
        idle_twins_.push_front(twin);
        answer(io, twin.status);
    });
    twin.fua = io.fua;
    twin.hit = io.hit;
    twin.charge_like(io);
    device.submit(twin);
}

void Causeway::answer(BlockIo& io, Status status) {
    io.status = status;
    back_.send(io.done);
}

void Bridge::refresh() {
    sectors_ = device_.sectors();
    unmap_granularity_sectors_ = device_.unmap_granularity_sectors();
    max_atomic_sectors_ = device_.max_atomic_sectors();
    sparse_ = device_.is_sparse();
    online_ = device_.online();
}

}  // namespace svc
