#include "core/bridge.h"

namespace svc {

void Causeway::carry(BlockIo& io, BlockDevice& device) {
    there_.send([this, &io, &device] { submit_twin(io, device); });
}

// The device links and queues what it is given, and the request's `done` must not run on this shard.
void Causeway::submit_twin(BlockIo& io, BlockDevice& device) {
    BlockIo& twin = idle_twins_.empty() ? twins_.emplace_back() : idle_twins_.pop_front();
    twin.prepare(io.operation, io.sector, io.sectors, io.data, [this, &io, &twin] {
        io.status = twin.status;
        if (twin.operation == Operation::query) {
            io.sectors = twin.sectors;
            io.mapped = twin.mapped;
        }
        idle_twins_.push_front(twin);
        back_.send(io.done);
    });
    twin.fua = io.fua;
    twin.charge_like(io);
    device.submit(twin);
}

void Bridge::refresh() {
    sectors_ = device_.sectors();
    unmap_granularity_sectors_ = device_.unmap_granularity_sectors();
    online_ = device_.online();
}

}  // namespace svc
