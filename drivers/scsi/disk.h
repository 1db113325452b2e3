// A logical unit: a block device, with the reservations and modes that all its hosts share.
#pragma once

#include <functional>
#include <map>

#include "core/meter.h"
#include "core/range_lock.h"
#include "drivers/scsi/completion.h"
#include "drivers/scsi/router.h"
#include "drivers/scsi/saved_state.h"

namespace svc::scsi {

class Path;
struct Inventory;

using Route = Router::Route;
using Uid = std::array<uint8_t, 16>;

class Disk {
public:
    Disk(Inventory& inventory, const DiskConfig& config);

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
    void replace_saved(SavedState state);
    // Raises the outcome's attentions and aborts its tasks, all but `spared`.
    void announce(const ReservationOutcome& outcome, const Completion& completion, const Task* spared);

    // The holder of a RESERVE, which ends with its login or a reset.
    Path* reserver() const { return reserver_; }
    void set_reserver(Path* path);
    // The partner's login that holds it, if this node has yet to hear of its host or mapping; else 0.
    uint64_t absent_reserver() const { return absent_reserver_; }
    void set_modes(const Modes& current);
    // Takes on the owner's. The holder is given as a login of the partner's if it has no path here yet.
    void mirror(const Modes& current, Path* holder, uint64_t absent_holder);

    // New work may start here, if the lease allows.
    bool serves() const { return route == Route::local && !reserved_in_doubt; }

    void attach(Path& path);
    void detach(Path& path);
    const List<Path>& paths() const { return paths_; }
    void raise(Attention attention, const Path* except = nullptr);
    void reset(Attention attention, const Completion& completion);

    // Whoever may yet touch the device, the buffers or the store.
    uint32_t users() const { return users_; }
    void add_user() { ++users_; }
    void remove_user() {
        if (--users_ == 0 && !when_unused_.empty()) when_unused_.clear();
    }
    void await_unused(const Completion& completion) {
        if (users_ > 0) when_unused_.push_back(completion);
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
    Meter meter;

    // A single node leaves these alone.
    Route route = Route::local;
    bool owned = true;               // From `local` until the partner is to have it: through a `hold`, too.
    bool reserved_in_doubt = false;  // Through the partner, which may yet be the node that goes on.
    uint64_t reset_request = 0;      // Until that is answered, the owner's news is from before the reset.

private:
    Access access_for(const Path& path) const;
    void refresh_access();
    void tell_partner() const;

    uint32_t users_ = 0;
    std::vector<Completion> when_unused_;
    List<Path> paths_;
    Path* reserver_ = nullptr;
    uint64_t absent_reserver_ = 0;
    bool modes_are_current_ = false;  // Else they are just the saved ones.
    Inventory& inventory_;
    SavedState saved_;
    SavedState saving_;
    std::function<void(bool)> after_save_;
};

}  // namespace svc::scsi
