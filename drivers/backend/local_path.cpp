#include "drivers/backend/local_path.h"

#include <linux/falloc.h>
#include <unistd.h>

namespace svc::backend {

Task<Outcome> LocalPath::open() {
    auto disk = std::make_shared<LocalDisk>();
    Outcome outcome;
    co_await workers_.run([&] { outcome = disk->open(name_); });
    disk_ = std::move(disk);
    closed_ = !outcome.ok();
    co_return outcome;
}

// Closing a descriptor can wait for a dead file server or device.
Task<> LocalPath::release() {
    std::shared_ptr<LocalDisk> disk = std::move(disk_);
    co_await workers_.run([&] {
        claim_ = {};
        disk.reset();
    });
}

Task<Outcome> LocalPath::identify(DiskInfo& info) {
    const auto held = disk();
    if (!held) co_return path_closed;
    Outcome outcome;
    info = held->info;
    co_await workers_.run([&] { outcome = held->measure(info.sectors); });
    sectors_ = info.sectors;
    co_return outcome;
}

Task<Outcome> LocalPath::check() {
    const uint64_t before = sectors_;
    DiskInfo info;
    const Outcome outcome = co_await identify(info);
    if (outcome.ok() && info.sectors != before)
        co_return Outcome{Severity::attention, "its size has changed"};
    co_return outcome;
}

Task<Outcome> LocalPath::claim() {
    const auto held = disk();
    if (!held) co_return path_closed;
    Outcome outcome;
    Claim claim;
    co_await workers_.run([&] { outcome = held->claim(sharer_, claim); });
    if (outcome.ok()) claim_ = std::move(claim);
    co_return closed_ ? path_closed : outcome;
}

Task<Outcome> LocalPath::outlast(uint32_t node) {
    for (Nanos pause = millisecond;; pause = std::min(2 * pause, 20 * millisecond)) {
        const auto held = disk();
        if (!held) co_return path_closed;
        bool writing = false;
        co_await workers_.run([&] {
            writing = sharer_ && held->is_written_by_dead({sharer_->system_id, node});
        });
        if (!writing) co_return Outcome{};
        co_await sleep_for(shard_, pause);
    }
}

Task<Outcome> LocalPath::flush() {
    const auto held = disk();
    if (!held) co_return path_closed;
    Outcome outcome;
    if (held->needs_sync)
        co_await workers_.run([&] {
            if (fdatasync(held->descriptor.get()) != 0) outcome = errno_outcome("fdatasync", errno);
        });
    co_return outcome;
}

void LocalPath::submit(Command& command) {
    if (closed_) return finish(command, path_closed);
    command.sync_failures = sync_failures_;
    // Punching a hole holds the file's lock for long, and a transfer could have to wait for it.
    if (disk_->in_memory && command.has_data() && holes_ == 0 && copy(command)) return finish(command, {});
    if (!command.has_data()) ++holes_;
    command.ring.done = [this, &command](int result) {
        if (!command.has_data()) --holes_;
        on_result(command, result);
    };
    send(command);
}

// False unless all of it was moved. The ring then does it again, and finds out why.
bool LocalPath::copy(const Command& command) const {
    const auto transfer = command.kind == Command::Kind::read ? preadv : pwritev;
    return transfer(descriptor(), command.segments.data(), static_cast<int>(command.segment_count),
                    static_cast<off_t>(command.sector * sector_bytes)) == ssize_t{command.data_bytes()};
}

void LocalPath::send(Command& command) {
    const uint64_t offset = command.sector * sector_bytes;
    ring_.queue(command.ring, [&](io_uring_sqe* entry) {
        if (command.kind == Command::Kind::read) {
            io_uring_prep_readv(entry, descriptor(), command.segments.data(), command.segment_count, offset);
        } else if (command.kind == Command::Kind::write) {
            io_uring_prep_writev2(entry, descriptor(), command.segments.data(), command.segment_count, offset,
                                  uses_fua ? RWF_DSYNC : 0);
        } else {
            const int mode =
                FALLOC_FL_KEEP_SIZE | (disk_->sparse ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE);
            io_uring_prep_fallocate(entry, descriptor(), mode, static_cast<off_t>(offset),
                                    static_cast<off_t>(command.sectors * sector_bytes));
        }
    });
}

void LocalPath::on_result(Command& command, int result) {
    if (result < 0) return finish(command, errno_outcome(command.changes_disk() ? "write" : "read", -result));
    if (static_cast<uint32_t>(result) < command.data_bytes()) {
        // io_uring goes on with a short transfer by itself, so this is the end of the file or of its space.
        return finish(command, command.changes_disk() ? Outcome{Severity::no_space, "a write was cut short"}
                                                      : Outcome{Severity::hardware, "a read was cut short"});
    }
    const bool needs_sync = disk_->needs_sync && !uses_fua &&
                            (command.kind == Command::Kind::write || command.kind == Command::Kind::zero);
    if (!needs_sync) return finish(command, {});
    unsynced_.push_back(command);
    if (syncing_.empty() && !sync_entry_.linked())
        shard_.run_queue().sched_async(sync_entry_, [this] { start_sync(); });
}

void LocalPath::start_sync() {
    syncing_.splice_back(unsynced_);
    sync_.done = [this](int result) { on_synced(result); };
    ring_.queue(
        sync_, [&](io_uring_sqe* entry) { io_uring_prep_fsync(entry, descriptor(), IORING_FSYNC_DATASYNC); });
}

void LocalPath::on_synced(int result) {
    // The kernel reports a lost page once, so the next sync says nothing of writes that began before this one
    // ended.
    if (result < 0) {
        ++sync_failures_;
        sync_failure_ = errno_outcome("fdatasync", -result);
        if (!sync_failure_.is(Severity::no_space) && !sync_failure_.is(Severity::lost))
            sync_failure_.severity = Severity::failed;
    }
    while (!syncing_.empty()) {
        Command& command = syncing_.pop_front();
        finish(command, command.sync_failures == sync_failures_ ? Outcome{} : sync_failure_);
    }
    if (!unsynced_.empty()) start_sync();
}

void LocalPath::finish(Command& command, const Outcome& outcome) {
    command.outcome = outcome;
    shard_.run_queue().sched_async(command.wait, command.done);
}

}  // namespace svc::backend
