// Routes, sessions, the lease and handovers.
#include "drivers/scsi/pair.h"

#include "core/log.h"

namespace svc::scsi {

Pair::Pair(Inventory& inventory, Link& link, Lease& node_lease, BufferSource& forward_buffers,
           const Router::Options& chosen)
    : shard(inventory.shard),
      lease(node_lease),
      buffers(forward_buffers),
      options(chosen),
      partner(shard, link, lease, options.patience, [this] { on_decided(); }),
      errands(shard.run_queue(), std::min(inventory.executions.capacity(), wire::max_slots)),
      proxies(inventory, partner),
      inventory_(inventory),
      buffer_pages_(buffers.capacity_pages()),
      changed_(shard.run_queue(), 0),
      leased_(shard.run_queue(), 0),
      lease_timer_(shard) {
    ASSERT(inventory.nexuses.empty());
    for (auto& [serial, disk] : inventory.disks) add_disk(disk);
}

Disk* Pair::find_disk(uint64_t serial) const {
    const auto found = inventory_.disks.find(serial);
    return found == inventory_.disks.end() ? nullptr : &found->second;
}

void Pair::add_disk(Disk& disk) {
    disk.route = Route::unavailable;
    disk.owned = false;
    if (const auto early = early_states_.extract(disk.serial)) on_disk_state(early.mapped(), {});
}

void Pair::divert(Path& path, Task& task) {
    if (!path.detour) path.detour = std::make_unique<Detour>(*this, path);
    const bool is_free = errands.slots().sched_try();
    ASSERT(is_free);
    task.record.errand = &errands.take(*this);
    path.detour->submit(*task.record.errand, task);
}

void Pair::set_route(uint64_t serial, Route route) {
    Disk* const disk = find_disk(serial);
    if (disk == nullptr) return;
    disk->route = route;
    if (route != Route::hold) set_owned(*disk, route == Route::local);
    for (Path& path : disk->paths()) {
        if (path.detour) path.detour->reroute();
        if (path.turnstile) path.turnstile->on_route_changed();
    }
}

void Pair::set_owned(Disk& disk, bool owned) {
    const bool changes = std::exchange(disk.owned, owned) != owned;
    for (Path& path : disk.paths()) {
        if (path.nexus.is_proxy) {
            if (!owned) path.attentions = {};
        } else if (changes) {
            path.lent_attentions = 0;
            path.raise(Attention::access_state_changed);
        }
    }
    if (changes && owned) disk.set_modes(disk.modes);
}

void Pair::open_session() {
    partner.open();
    tell_ports();
    for (const auto& [login, nexus] : logins_) tell_login(*nexus);
    for (const auto& [serial, disk] : inventory_.disks)
        if (disk.owned) tell_state(disk);
    changed_.sched_signal_all();
}

void Pair::close_session(std::function<void()> done) {
    if (partner.present()) {
        partner.close();
        for (auto& [serial, disk] : inventory_.disks) {
            const Path* const holder = disk.reserver();
            disk.reserved_in_doubt =
                disk.owned && (holder != nullptr ? holder->nexus.is_proxy : disk.absent_reserver() != 0);
            if (holder == nullptr) disk.set_reserver(nullptr);  // Forgets one that had no path here.
            for (Path& path : disk.paths()) {
                path.lent_attentions = 0;
                if (path.detour) path.detour->reroute();
            }
        }
        for (uint32_t slot = 0; Errand* const errand = errands.at(slot); ++slot) errand->on_session_closed();
        for (auto& [serial, state] : early_states_) state.reserver = wire::Reserver::none;
    }
    proxies.close_all(inventory_.completions.make(std::move(done)));
}

void Pair::on_decided() {
    for (auto& [serial, disk] : inventory_.disks) disk.reserved_in_doubt = false;
    for (uint32_t slot = 0; Errand* const errand = errands.at(slot); ++slot) errand->on_decided();
    changed_.sched_signal_all();
}

void Pair::await_change(WaitEntry& entry, Callback resume) {
    changed_.sched_wait(entry, resume);
    watch_lease();
}

void Pair::await_lease(WaitEntry& entry, Callback resume) {
    if (!leased_.has_waiters()) lease_timer_.start(options.patience, [this] { leased_.sched_signal_all(); });
    leased_.sched_wait(entry, resume);
    watch_lease();
}

void Pair::watch_lease() {
    if (renewal_.linked() || lease.valid()) return;
    lease.await_renewal(renewal_, [this] {
        if (!lease.valid()) return watch_lease();
        lease_timer_.cancel();
        leased_.sched_signal_all();
        changed_.sched_signal_all();
    });
}

void Pair::quiesce(uint64_t serial, std::function<void()> done) {
    const auto timer = quiesce_timers_.emplace(quiesce_timers_.end(), shard);
    const Completion completion = inventory_.completions.make([this, timer, done = std::move(done)] {
        quiesce_timers_.erase(timer);
        done();
    });
    Disk* const disk = find_disk(serial);
    if (disk == nullptr) return;
    set_route(serial, Route::hold);
    disk->await_unused(completion);
    hurry_later(serial, *timer);
}

// It takes two rounds to be rid of a stalled host, and the tasks that are held meanwhile must outlast both.
void Pair::hurry_later(uint64_t serial, Timer& timer) {
    timer.start(std::min(max_stall / 2, options.patience / 3), [this, serial, &timer] {
        if (const Disk* const disk = find_disk(serial); disk != nullptr && disk->route == Route::hold)
            hurry(*disk);
        hurry_later(serial, timer);
    });
}

void Pair::hurry(const Disk& disk) {
    std::vector<ItNexus*> stalled;
    for (const Path& path : disk.paths())
        if (path.nexus.hurry(disk)) stalled.push_back(&path.nexus);
    for (ItNexus* const nexus : stalled) {
        log::warning(
            "ending the login of {}: it does not move its data, and vdisk serial {} must change nodes",
            nexus->id().name, disk.serial);
        nexus->evict(nullptr);
    }
}

void Pair::hand_over(uint64_t serial) {
    Disk* const disk = find_disk(serial);
    if (disk == nullptr || !disk->owned) return;
    tell_state(*disk, true);
    set_owned(*disk, false);
}

}  // namespace svc::scsi
