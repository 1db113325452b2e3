#include "vdisk/extent_map.h"

#include <algorithm>

namespace svc::vdisk {

void ExtentMap::assign(const StripedRuns& runs, const Resolver& resolve) {
    runs_.clear();
    devices_.clear();
    units_ = 0;
    for (const StripedRun& stored : runs) {
        Run& run = runs_.emplace_back(Run{.first_unit = units_});
        for (const StripedRun::Member& member : stored.members) {
            const Location base = resolve(member.mdisk);
            run.members.push_back({base.device, base.sector + member.first * unit_sectors_});
            devices_.push_back(base.device);
        }
        units_ += stored.units();
    }
    std::sort(devices_.begin(), devices_.end(), std::less<>());
    devices_.erase(std::unique(devices_.begin(), devices_.end()), devices_.end());
    devices_.shrink_to_fit();
}

bool ExtentMap::online() const {
    return std::all_of(devices_.begin(), devices_.end(),
                       [](const BlockDevice* device) { return device->online(); });
}

bool ExtentMap::is_stalled() const { return std::ranges::any_of(devices_, &BlockDevice::is_stalled); }

ExtentMap::Location ExtentMap::locate(uint64_t sector) const {
    const uint64_t unit = sector / unit_sectors_;
    const Run& run = *std::prev(std::partition_point(
        runs_.begin(), runs_.end(), [unit](const Run& each) { return each.first_unit <= unit; }));
    const uint64_t within = unit - run.first_unit;
    const Location& member = run.members[within % run.members.size()];
    return {member.device,
            member.sector + within / run.members.size() * unit_sectors_ + sector % unit_sectors_};
}

void ExtentMap::submit(BlockIo& io) {
    ASSERT(io.operation == Operation::read || io.operation == Operation::write ||
           io.operation == Operation::discard);
    ASSERT(io.sectors > 0 && io.end() <= sectors());
    io.status = Status::ok;
    io.progress = {.position = io.sector};
    send_remaining(io);
}

void ExtentMap::send_remaining(BlockIo& io) {
    const auto resume = [this, &io] {
        send_piece(io);
        send_remaining(io);
    };
    while (io.progress.position < io.end() && pieces_.slots().sched_wait(io.wait, resume)) send_piece(io);
}

void ExtentMap::send_piece(BlockIo& io) {
    const uint64_t first = io.progress.position;
    const uint64_t count = std::min(io.end() - first, unit_sectors_ - first % unit_sectors_);
    const Location location = locate(first);
    BlockIo& piece = pieces_.take();
    piece.prepare(io.operation, location.sector, count, io.data_of(first, count),
                  [this, &io, &piece] { on_piece_done(io, piece); });
    piece.charge_like(io);
    piece.stand_in = stand_in;
    io.progress.position += count;
    ++io.progress.pending;
    location.device->submit(piece);
}

void ExtentMap::on_piece_done(BlockIo& io, BlockIo& piece) {
    if (io.status == Status::ok) io.status = piece.status;  // The first error wins.
    pieces_.give_back(piece);
    if (--io.progress.pending == 0 && io.progress.position == io.end()) io.complete(run_queue_, io.status);
}

}  // namespace svc::vdisk
