#include "drivers/scsi/disk.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "drivers/scsi/it_nexus.h"

namespace svc::scsi {

Disk::Disk(RunQueue& run_queue, StateStore& store, const DiskConfig& config)
    : serial(config.serial),
      uid(config.uid),
      block_sectors(config.block_bytes / sector_bytes),
      device(*config.device),
      buffers(*config.buffers),
      lock(run_queue),
      turn(run_queue, 1),
      store_(store),
      saved_(parse_saved_state(config.saved_state)) {
    ASSERT(config.block_bytes == sector_bytes || config.block_bytes == page_bytes);
    modes = saved_.modes;
}

void Disk::save(SavedState next, std::function<void(bool)> done) {
    ASSERT(!after_save_);
    saving_ = std::move(next);
    after_save_ = std::move(done);
    store_.save(serial, serialize(saving_), [this](bool durable) {
        if (durable) {
            saved_ = std::move(saving_);
            refresh_access();
        } else {
            log::error(
                "a change to the reservations or mode pages of vdisk serial {} could not be stored, "
                "and was refused: check the node's state_dir",
                serial);
        }
        saving_ = {};
        std::exchange(after_save_, nullptr)(durable);
    });
}

void Disk::announce(const ReservationOutcome& outcome, const Completion& completion, const Task* spared) {
    for (Path& path : paths_) {
        const NexusId& id = path.nexus.id();
        const auto [first, last] = outcome.attentions.equal_range(id);
        for (auto notice = first; notice != last; ++notice) path.attentions.raise(notice->second);
        if (!std::ranges::binary_search(outcome.aborted, id)) continue;
        const bool cleared = path.nexus.abort_tasks({.lun = path.lun, .spared = spared}, completion);
        // The sender alone is a victim without being told so.
        if (cleared && first != last) path.attentions.raise(Attention::commands_cleared);
        path.nexus.limit_stall();
    }
}

void Disk::set_reserver(Path* path) {
    reserver_ = path;
    refresh_access();
}

void Disk::attach(Path& path) {
    paths_.push_back(path);
    path.access = access_for(path);
}

void Disk::detach(Path& path) {
    paths_.remove(path);
    if (reserver_ == &path) set_reserver(nullptr);
}

void Disk::raise(Attention attention, const Path* except) {
    for (Path& path : paths_)
        if (&path != except) path.attentions.raise(attention);
}

void Disk::reset(Attention attention, const Completion& completion) {
    for (Path& path : paths_) {
        path.nexus.abort_tasks({.lun = path.lun}, completion);
        path.nexus.limit_stall();
    }
    set_reserver(nullptr);
    modes = saved_.modes;
    raise(attention);
}

Access Disk::access_for(const Path& path) const {
    if (reserver_ != nullptr && reserver_ != &path) return Access::identify;
    return reservations().access_for(path.nexus.id());
}

void Disk::refresh_access() {
    for (Path& path : paths_) path.access = access_for(path);
}

}  // namespace svc::scsi
