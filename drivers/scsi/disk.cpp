#include "drivers/scsi/disk.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "drivers/scsi/pair.h"

namespace svc::scsi {

Disk::Disk(Inventory& inventory, const DiskConfig& config)
    : serial(config.serial),
      uid(config.uid),
      block_sectors(config.block_bytes / sector_bytes),
      device(*config.device),
      buffers(*config.buffers),
      lock(inventory.shard.run_queue()),
      turn(inventory.shard.run_queue(), 1),
      inventory_(inventory),
      saved_(parse_saved_state(config.saved_state)) {
    ASSERT(config.block_bytes == sector_bytes || config.block_bytes == page_bytes);
    modes = saved_.modes;
}

void Disk::save(SavedState next, std::function<void(bool)> done) {
    ASSERT(!after_save_);
    saving_ = std::move(next);
    after_save_ = std::move(done);
    inventory_.store.save(serial, serialize(saving_), [this](bool durable) {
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

void Disk::replace_saved(SavedState state) {
    saved_ = std::move(state);
    if (!modes_are_current_) modes = saved_.modes;
    refresh_access();
}

void Disk::announce(const ReservationOutcome& outcome, const Completion& completion, const Task* spared) {
    for (Path& path : paths_) {
        const NexusId& id = path.nexus.id();
        const auto [first, last] = outcome.attentions.equal_range(id);
        for (auto notice = first; notice != last; ++notice) path.raise(notice->second);
        if (!std::ranges::binary_search(outcome.aborted, id)) continue;
        const bool cleared = path.nexus.abort_tasks({.lun = path.lun, .spared = spared}, completion);
        // The sender alone is a victim without being told so.
        if (cleared && first != last) path.raise(Attention::commands_cleared);
        path.nexus.limit_stall();
    }
}

void Disk::set_reserver(Path* path) {
    reserver_ = path;
    absent_reserver_ = 0;
    refresh_access();
    tell_partner();
}

void Disk::set_modes(const Modes& current) {
    modes = current;
    modes_are_current_ = true;
    tell_partner();
}

void Disk::mirror(const Modes& current, Path* holder, uint64_t absent_holder) {
    set_modes(current);
    set_reserver(holder);
    if (holder == nullptr) absent_reserver_ = absent_holder;
    refresh_access();
}

void Disk::tell_partner() const {
    if (inventory_.pair && owned) inventory_.pair->tell_state(*this);
}

void Disk::attach(Path& path) {
    paths_.push_back(path);
    path.access = access_for(path);
    if (path.nexus.is_proxy && path.nexus.login == absent_reserver_) set_reserver(&path);
}

void Disk::detach(Path& path) {
    paths_.remove(path);
    if (reserver_ == &path) set_reserver(nullptr);
}

void Disk::raise(Attention attention, const Path* except) {
    for (Path& path : paths_)
        if (&path != except) path.raise(attention);
}

void Disk::reset(Attention attention, const Completion& completion) {
    for (Path& path : paths_) {
        path.nexus.abort_tasks({.lun = path.lun}, completion);
        path.nexus.limit_stall();
    }
    modes = saved_.modes;
    set_reserver(nullptr);
    raise(attention);
}

Access Disk::access_for(const Path& path) const {
    if (reserver_ != nullptr ? reserver_ != &path : absent_reserver_ != 0) return Access::identify;
    return reservations().access_for(path.nexus.id());
}

void Disk::refresh_access() {
    for (Path& path : paths_) path.access = access_for(path);
}

}  // namespace svc::scsi
