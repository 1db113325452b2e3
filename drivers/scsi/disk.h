// A logical unit: a block device, with the reservations and modes that all its hosts share.
#pragma once

#include <functional>
#include <map>

#include "core/range_lock.h"
#include "drivers/scsi/completion.h"
#include "drivers/scsi/saved_state.h"
#include "drivers/scsi/server.h"

namespace svc::scsi {

class Path;

using Uid = std::array<uint8_t, 16>;

class Disk {
public:
    Disk(RunQueue& run_queue, StateStore& store, const DiskConfig& config);

    uint32_t block_bytes() const { return block_sectors * sector_bytes; }
    uint64_t blocks() const { return device.sectors() >> std::countr_zero(block_sectors); }
    bool contains(uint64_t lba, uint64_t count) const {
        const uint64_t size = blocks();
        return lba <= size && count <= size - lba;
    }
    bool can_unmap() const { return device.unmap_granularity_sectors() != 0; }
    uint32_t max_atomic_blocks() const {
        return std::min(device.max_atomic_sectors(), max_io_sectors) / block_sectors;
    }

    const SavedState& saved() const { return saved_; }
    const Reservations& reservations() const { return saved_.reservations; }
    // For the holder of `turn`. The state takes effect once it is durable, just before `done(true)`.
    void save(SavedState next, std::function<void(bool)> done);
    // Raises the outcome's attentions and aborts its tasks, all but `spared`.
    void announce(const ReservationOutcome& outcome, const Completion& completion, const Task* spared);

    // The holder of a RESERVE, which ends with its login or a reset.
    Path* reserver() const { return reserver_; }
    void set_reserver(Path* path);

    void attach(Path& path);
    void detach(Path& path);
    const List<Path>& paths() const { return paths_; }
    void raise(Attention attention, const Path* except = nullptr);
    void reset(Attention attention, const Completion& completion);

    // Whoever may yet touch the device, the buffers or the store.
    uint32_t users() const { return users_; }
    void add_user() { ++users_; }
    void remove_user() {
        if (--users_ == 0 && when_unused_) when_unused_.reset();
    }
    void await_unused(const Completion& completion) {
        if (users_ > 0) when_unused_ = completion;
    }

    const uint64_t serial;
    const Uid uid;
    const uint32_t block_sectors;
    BlockDevice& device;
    BufferSource& buffers;
    Modes modes;
    RangeLock lock;    // Keeps writes out between a command's read and the write that depends on it.
    WaitChannel turn;  // To change reservations or modes.
    std::map<uint64_t, uint32_t> lun_by_host;

private:
    Access access_for(const Path& path) const;
    void refresh_access();

    uint32_t users_ = 0;
    Completion when_unused_;
    List<Path> paths_;
    Path* reserver_ = nullptr;
    StateStore& store_;
    SavedState saved_;
    SavedState saving_;
    std::function<void(bool)> after_save_;
};

}  // namespace svc::scsi
