// One request to a disk: several of the BlockIos from above merged, or a piece of one.
#pragma once

#include <sys/uio.h>

#include <array>
#include <span>

#include "core/block_device.h"
#include "core/clock.h"
#include "core/pool.h"
#include "drivers/backend/outcome.h"

namespace svc::backend {

class Route;
struct Flow;

// What a command with this much data is taken to cost a disk or a cable, in bytes.
constexpr uint32_t cost_of(uint32_t data_bytes) { return data_bytes + 2 * page_bytes; }

// One SCSI command, as a transport sees it.
struct ScsiRequest : ListNode {
    using Cdb = std::array<uint8_t, 16>;

    // By the group of its operation code.
    uint32_t cdb_bytes() const { return std::array<uint32_t, 8>{6, 10, 10, 16, 16, 12, 16, 16}[cdb[0] >> 5]; }

    Cdb cdb{};
    bool sends_data = false;
    std::span<iovec> data;
    uint32_t bytes = 0;
    uint32_t residual = 0;
    Outcome outcome;
    Callback done;
    WaitEntry wait;
    void* transport = nullptr;
    void* transport_task = nullptr;
};

// An operation in the node's io_uring.
struct RingRequest {
    CallbackOf<int> done;  // With a byte count, or a negative errno.
};

struct OnRoute;

// Its plain link is for the multipath while it waits there, and for the path while it is in flight.
struct Command : ListNode, ListLink<OnRoute> {
    enum class Kind : uint8_t { read, write, zero, discard };

    bool has_data() const { return kind == Kind::read || kind == Kind::write; }
    bool changes_disk() const { return kind != Kind::read; }
    uint64_t end() const { return sector + sectors; }
    uint32_t data_bytes() const { return has_data() ? static_cast<uint32_t>(sectors * sector_bytes) : 0; }
    uint32_t cost() const { return cost_of(data_bytes()); }

    void set_range(Kind new_kind, uint64_t first, uint64_t count) {
        kind = new_kind;
        sector = first;
        sectors = count;
        segment_count = 0;
    }

    void append(PageSpan data) {
        data.for_each_run([this](std::span<std::byte> run) {
            iovec* last = segment_count > 0 ? &segments[segment_count - 1] : nullptr;
            if (last && static_cast<std::byte*>(last->iov_base) + last->iov_len == run.data()) {
                last->iov_len += run.size();
            } else {
                ASSERT(segment_count < segments.size());
                segments[segment_count++] = {run.data(), run.size()};
            }
        });
    }

    Kind kind = Kind::read;
    uint64_t sector = 0;
    uint64_t sectors = 0;
    Outcome outcome;

    // The mdisk's. Either `requests` holds whole ones, or this is a piece of `piece_of`.
    List<BlockIo> requests;
    BlockIo* piece_of = nullptr;
    Pool<Command>* pool = nullptr;

    // The fair queue's.
    Flow* flow = nullptr;
    uint32_t load = 0;  // Of its actuator, once it had been sent.
    bool limited_by_threshold = false;

    // The multipath's.
    Nanos first_sent = 0;
    Nanos not_before = 0;
    uint32_t attempts = 0;
    uint32_t hardware_errors = 0;
    const Route* avoid = nullptr;  // Only compared: it may be gone.

    // The route's.
    Nanos sent = 0;
    Callback answered;

    // The path's. It sets `outcome`, and runs `done` from the run queue.
    Callback done;
    WaitEntry wait;
    RingRequest ring;
    uint64_t sync_failures = 0;
    ScsiRequest scsi;
    std::array<std::byte, 24> parameters{};

    uint32_t segment_count = 0;
    std::array<iovec, max_io_pages> segments;  // Last, and not cleared: most commands touch only the first.
};

}  // namespace svc::backend
