// One vdisk in the cache: the top of its stack, which the SCSI disk is given together with `buffers()`.
//
// Requests are admitted in the order of their submission: small ones from the run queue, together, so that
// their misses in the index overlap. Plain reads and writes take effect at that instant. In a pair, a write
// does so when it leaves the outbox, and a request that may overlap it follows it through there.
//
// Whatever must go round the cache (unmap, atomic writes, writes in write-through or while destage fails,
// everything with `-cache none`) locks its pages, has the dirty ones destaged, waits until the partner has
// dropped its copies, drops them too and goes down itself. Overlapping requests queue behind it in their
// order. So they do behind a write that waits for a sparse back end to set its space aside.
#pragma once

#include <cstdint>
#include <functional>
#include <list>

#include "cache/partition.h"
#include "cache/reader.h"
#include "cache/space.h"
#include "cache/stream_detector.h"
#include "cache/write_back.h"
#include "core/block_device.h"

namespace svc::cache {

struct VolumeOptions {
    uint64_t serial = 0;
    uint64_t pool = 0;  // The pool's serial.
    bool cached = true;
    uint16_t weight = 100;
    bool corrupt = false;
};

// What holds for all volumes.
struct Policy {
    bool write_back = true;
    bool power_protected = false;
};

class Mirror;

class Volume final : public BlockDevice {
public:
    using Done = std::function<void(Status)>;

    // `mirror` is null on a single node.
    Volume(Shard& shard, PageTable& table, Partition& partition, const Policy& policy, Mirror* mirror,
           BlockDevice& lower, const VolumeOptions& options);

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return backing_.device.sectors(); }
    bool online() const override;
    uint32_t max_atomic_sectors() const override { return backing_.device.max_atomic_sectors(); }
    uint32_t unmap_granularity_sectors() const override {
        return backing_.device.unmap_granularity_sectors();
    }
    bool has_write_cache() const override { return cached_; }

    BufferSource& buffers() { return partition_.leases; }
    uint64_t dirty_pages() const { return write_back_.dirty_pages(); }
    uint64_t read_hits() const { return read_hits_; }
    uint64_t read_misses() const { return read_misses_; }

    void set_weight(uint16_t weight) { backing_.weight = weight; }
    // A vdisk that lost acknowledged writes is offline until an admin accepts that.
    void set_corrupt(bool corrupt) { corrupt_ = corrupt; }
    bool corrupt() const { return corrupt_; }

    // These run `done` from the run queue. They wait while the back end is slow, and fail when it does.
    void drain(Done done);
    // Turning the cache off drains it first, and changes nothing if that fails.
    void set_cached(bool cached, Done done);

    // New reads and changes wait from now on. `done(ok)`: the others have ended, and neither cache has a
    // dirty page. It fails if the volume is corrupt, idle or standing down, but needs no back end if all is
    // clean.
    void hold(Done done);
    // One follows each hold, however that ended. `forget_pages`: the back end's contents have changed.
    void release(bool forget_pages);
    // Writes go through to the back end, so that a hold finds little to destage.
    void set_prepared(bool prepared);

    // In a pair, a volume serves only between these two, and is idle otherwise: requests fail as offline.
    // Adopts the vdisk's copies as dirty pages.
    void take_over();
    // Refuses new requests, waits for the others, drains or discards, waits until the partner has dropped its
    // copies, and forgets the clean pages. If the drain fails, it serves again.
    void stand_down(bool discard_dirty, Done done);
    // Whatever the mirror says, until it stands down.
    void set_write_through(bool on);

private:
    friend class Cache;
    struct Control {
        std::list<Control>::iterator self;
        Done done;
        CallbackOf<Control&> next;
        BlockIo io;
    };

    Control& begin_control(Done done);
    void lock_all(Done done, CallbackOf<Control&> locked);
    void end_control(Control& control, Status status);
    void report(Control& control, Status status);
    void refuse_requests();
    void close(Done done);

    void make_stable(Control& control, CallbackOf<Control&> then);
    void discard(Control& control, CallbackOf<Control&> then);
    void settle(Control& control);
    void end_hold(Control& control);
    void admit_held();
    void forget_clean_pages();
    void adopt(Page& page);
    void disown_pages();
    void fall_idle(Control& control);

    void admit_arrivals();
    void admit(BlockIo& io);
    bool in_write_back() const;
    bool stays_in_cache(const BlockIo& io) const;
    void execute(BlockIo& io);
    void secure_space(BlockIo& io);
    void dispatch(BlockIo& io);
    void read(BlockIo& io);
    void read_ahead(const BlockIo& io);
    void write(BlockIo& io);
    void commit(BlockIo& io);
    void after_pending_writes(BlockIo& io, Callback then);
    void after_releases(BlockIo& io, Callback then);
    void clear_the_way(BlockIo& io);
    void go_round(BlockIo& io);
    void send_down(BlockIo& io);
    void drop_pages(uint64_t begin, uint64_t end);
    bool lock(BlockIo& io, Callback resume);
    void finish(BlockIo& io, Status status);

    Backing backing_;
    Partition& partition_;
    const Policy& policy_;
    Mirror* mirror_;
    WriteBack write_back_;
    uint32_t pending_writes_ = 0;  // In the outbox.
    Space space_;
    Reader reader_;
    StreamDetector streams_;
    List<BlockIo> arrivals_;
    List<BlockIo> held_;
    WaitEntry admission_;
    RangeLock lock_;  // By page.
    std::list<Control> controls_;
    bool cached_;
    bool corrupt_;
    bool owned_;
    uint32_t standing_down_ = 0;
    uint32_t holds_ = 0;
    bool write_through_ = false;
    bool prepared_ = false;
    bool has_pages_ = false;  // Spares the search for pages in a vdisk that has never had any.
    uint64_t read_hits_ = 0;
    uint64_t read_misses_ = 0;

    // Asking every mdisk for every request would cost more than the request.
    mutable Nanos online_checked_at_ = -1;
    mutable bool lower_online_ = false;
};

}  // namespace svc::cache
