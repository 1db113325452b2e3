// Serves one vdisk's reads from the cache's own frames, and fills what they lack from the back end.
//
// A read pins all its pages at one instant, listing an empty frame for each that is absent. A later write
// replaces that frame in the index, so what a slow fill brings can never be served after newer data.
#pragma once

#include <cstdint>

#include "cache/write_back.h"
#include "core/block_device.h"
#include "core/pool.h"

namespace svc::cache {

class Reader {
public:
    // `finished` is given each read that `fill` was called for, with its status set.
    Reader(const Backing& backing, Pool<BlockIo>& transfers, CallbackOf<BlockIo&> finished);

    // Supplies the pages of the read's lease. True if they hold all that it asks for.
    bool pin(BlockIo& read, bool ahead);
    void fill(BlockIo& read);

private:
    void advance(BlockIo& read, bool has_transfer);
    void start_fill(BlockIo& read, uint32_t first);
    void on_filled(BlockIo& read, BlockIo& fill);
    SectorMask missing(const Page& page, const BlockIo& read) const;

    const Backing& backing_;
    PageTable& table_;
    Pool<BlockIo>& transfers_;
    CallbackOf<BlockIo&> finished_;
    WaitChannel fill_ended_;
};

}  // namespace svc::cache
