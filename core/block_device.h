// What every layer from the SCSI disk down offers to the one above. Addresses are in 512-byte sectors,
// whatever block size a host or an array uses.
//
// Durability: the cache is the only layer that holds data back. Below it, every write and unmap is stable,
// with the maps that find it, by the time it completes, so `fua` and `flush` have nothing left to do there.
//
// Order: at the top of a vdisk's stack, a request sees, and lands after, every overlapping write or unmap
// that was submitted before it, finished or not. Lower layers order only requests that have completed: a
// write that has completed, with any status, can never land later.
#pragma once

#include <cstdint>

#include "core/page_span.h"
#include "core/range_lock.h"
#include "core/sched.h"

namespace svc {

enum class Status : uint8_t {
    ok,
    medium_error,  // These sectors cannot be read or written; others may be.
    offline,       // The device cannot be reached for now.
    no_space,
    failed,           // Any other fault of the device, or damage to our own maps.
    space_pending,    // The space that it needs has been asked for, and has not come yet.
    write_protected,  // It is a remote copy's secondary.
};

const char* describe(Status status);

enum class Operation : uint8_t {
    read,
    write,
    write_atomic,  // All or nothing, through power loss too. At most `max_atomic_sectors`.
    flush,         // Makes every completed write stable. It has no range.
    unmap,         // The range reads as zeros afterwards, and holds no space where that is possible.
    discard,       // A hint, below the grain map only: the range's contents no longer matter.
    query,         // Sets `mapped`, and cuts `sectors` to the leading part for which that holds.
    reserve,       // As `BlockDevice::reserve`, but it waits. Only a sparse device is asked. With `fua`,
                   // the space is taken for good, so it outlasts a flush and a crash.
};

enum class Reserved : uint8_t {
    unneeded,
    made,       // It stands until the next `flush`.
    must_wait,  // Submit `Operation::reserve`.
};

// Another way to do a request's job, such as a mirror's other copy.
class StandIn {
public:
    virtual ~StandIn() = default;
    virtual bool is_ready() const = 0;
};

struct BlockIo : ListNode {  // The link, too, is the device's until `done`.
    Operation operation = Operation::read;
    bool fua = false;
    bool mapped = false;
    bool hit = false;  // The cache sets it if it had all that a read asked for.
    Status status = Status::ok;
    uint16_t weight = 100;  // Of `owner`, where it shares an mdisk with others.
    uint64_t owner = 0;     // The serial of the vdisk that this is for, or 0.
    uint64_t sector = 0;
    uint64_t sectors = 0;  // Not 0. At most `max_io_sectors` where there is data.
    PageSpan data;         // `sectors` long, starting on a sector boundary.
    Callback done;
    const StandIn* stand_in = nullptr;  // While it is ready, a stalled device soon gives the request up.

    // The device's own, from `submit` until `done`.
    WaitEntry wait;
    RangeHold hold;
    struct Progress {
        uint64_t position = 0;
        uint64_t sequence = 0;
        uint32_t pending = 0;
    } progress;

    uint64_t end() const { return sector + sectors; }

    void prepare(Operation what, uint64_t first_sector, uint64_t sector_count, PageSpan pages,
                 Callback then) {
        operation = what;
        sector = first_sector;
        sectors = sector_count;
        data = pages;
        done = then;
    }

    void charge_like(const BlockIo& parent) {
        owner = parent.owner;
        weight = parent.weight;
    }

    // The data of sectors [first, first + count), if the request has any.
    PageSpan data_of(uint64_t first, uint64_t count) const {
        if (operation > Operation::write_atomic && (operation != Operation::reserve || data.size == 0))
            return {};
        return data.subspan(static_cast<uint32_t>((first - sector) * sector_bytes),
                            static_cast<uint32_t>(count * sector_bytes));
    }

    // For devices: runs `done` from the run queue.
    void complete(RunQueue& run_queue, Status result) {
        status = result;
        run_queue.sched_async(wait, done);
    }
};

class BlockDevice {
public:
    virtual ~BlockDevice() = default;

    // Always returns before `io.done` runs, which it does exactly once. The range lies within `sectors()`.
    virtual void submit(BlockIo& io) = 0;

    virtual uint64_t sectors() const = 0;
    // False while requests would fail with `Status::offline`.
    virtual bool online() const = 0;
    // True while requests would wait for a path to come back.
    virtual bool is_stalled() const { return false; }
    virtual uint32_t max_atomic_sectors() const { return 0; }
    // The aligned unit in which `unmap` frees space; 0 if it only writes zeros.
    virtual uint32_t unmap_granularity_sectors() const { return 0; }
    // True if a completed write may still need a flush.
    virtual bool has_write_cache() const { return false; }

    // True if a write may find no space. That can change.
    virtual bool is_sparse() const { return false; }
    // Sets aside the space for a write that will come later. Zeros need none, so give its data if that is
    // known. A `flush` says that all such writes have come, and frees what they did not use.
    virtual Reserved reserve(uint64_t /*sector*/, uint64_t /*sectors*/, PageSpan /*data*/) {
        return Reserved::unneeded;
    }
};

}  // namespace svc
