// Lets a disk with 4,096-byte blocks take any request in 512-byte sectors. A partial block is read, changed
// and written back, with every other write to it held off meanwhile.
#pragma once

#include "core/block_device.h"
#include "core/page_buffer.h"
#include "core/pool.h"
#include "core/shard.h"

namespace svc::backend {

struct Bounce {
    static constexpr uint32_t pages = 32;
    PageBuffer buffer{pages};
    BlockIo piece;
    BlockIo* request = nullptr;
    Pool<Bounce>* pool = nullptr;
    uint64_t position = 0;  // The request's next sector.
};

class Aligner {
public:
    // `forward` takes requests that are in whole blocks, in memory too, as direct I/O needs.
    Aligner(Shard& shard, Pool<Bounce>& bounces, CallbackOf<BlockIo&> forward);

    void submit(BlockIo& io);
    // For every request that was forwarded, before it completes.
    void release(BlockIo& io) {
        if (io.hold.linked()) lock_.release(io.hold);
    }

private:
    void on_locked(BlockIo& io);
    void take_bounce(BlockIo& io);
    void start(BlockIo& io, Pool<Bounce>& pool);
    void step(Bounce& bounce);
    void send(Bounce& bounce, Operation operation, Callback done);
    void exchange(Bounce& bounce);
    void advance(Bounce& bounce);

    Shard& shard_;
    Pool<Bounce>& bounces_;
    CallbackOf<BlockIo&> forward_;
    RangeLock lock_;
    WaitChannel share_;        // Of the pool, so that one stalled disk cannot hold it all.
    Pool<Bounce> own_bounce_;  // Keeps this disk moving while many stalled ones do.
};

}  // namespace svc::backend
