// A queued request's `progress` holds the sectors sent so far (`position`), its pieces in flight (`pending`),
// and when it came (`sequence`). One that has failed in company is dated 0, and goes alone.
#include "drivers/backend/mdisk.h"

#include <tuple>

namespace svc::backend {
namespace {

// How many requests that do not fit are passed over in the search for one that does.
constexpr uint32_t merge_search = 32;
constexpr uint64_t goes_alone = 0;

// Where a discard is cut to whole blocks.
std::pair<uint64_t, uint64_t> range_of(const BlockIo& io, uint32_t block_sectors) {
    const uint64_t next = io.sector + io.progress.position;
    if (io.operation != Operation::discard) return {next, io.end()};
    return {round_up(next, block_sectors), round_down(io.end(), block_sectors)};
}

bool has_stand_in(const BlockIo& io) { return io.stand_in != nullptr && io.stand_in->is_ready(); }

}  // namespace

Mdisk::Mdisk(RouteHost& host, MdiskPools& pools, const MdiskRecord& remembered)
    : record(remembered),
      multipath(host, *this, remembered.serial),
      host_(host),
      shard_(host.shard),
      pools_(pools),
      queue_(shard_, pools.owners, [this] { schedule_dispatch(); }),
      aligner_(shard_, pools.bounces, [this](BlockIo& io) { enqueue(io); }),
      own_command_(shard_.run_queue(), 1) {
    multipath.set_owned(record.mode != MdiskMode::unmanaged, true);
    tune(record.tuning);
}

void Mdisk::tune(const Tuning& tuning) {
    record.tuning = tuning;
    multipath.balancer = tuning.balancer;
    std::vector<uint64_t> starts;
    for (uint32_t i = 0; i < tuning.actuators; ++i) starts.push_back(record.sectors / tuning.actuators * i);
    if (starts.empty()) starts = disk_actuator_starts_;
    if (starts.empty() || starts.size() > max_actuators || starts[0] != 0 || !std::ranges::is_sorted(starts))
        starts = {0};
    queue_.configure(tuning, std::move(starts));
    schedule_dispatch();
}

void Mdisk::adopt_limits() {
    const Route* first = multipath.first_active_route();
    if (!first) return;
    limits_ = first->info().limits;
    for (const Route* route : multipath.routes()) {
        if (route->shown() != Route::State::active || !route->info().usable()) continue;
        for (const auto limit : {&Limits::transfer_sectors, &Limits::zero_sectors, &Limits::discard_sectors})
            limits_.*limit = std::min(limits_.*limit, route->info().limits.*limit);
    }
    controller_ = first->info().controller;
    disk_actuator_starts_ = first->info().actuator_starts;
    if (record.mode == MdiskMode::unmanaged) record.sectors = first->info().sectors;
    tune(record.tuning);
}

void Mdisk::on_paths_changed() {
    const auto before = std::tuple(was_online_, sectors(), unmap_granularity_sectors());
    adopt_limits();
    was_online_ = online();
    // Every check of a healthy path comes here too, and must not wake anybody.
    const bool has_resumed = !is_stalled() && std::exchange(has_recalled_, false);
    if (has_resumed || before != std::tuple(online(), sectors(), unmap_granularity_sectors()))
        host_.on_availability_changed();
    if (!online()) fail_queued([](const BlockIo& /*io*/) { return true; });
}

void Mdisk::on_long_stall() {
    has_recalled_ = true;
    fail_queued(has_stand_in);
    multipath.recall([](const Command& command) {
        return command.piece_of ? has_stand_in(*command.piece_of)
                                : std::ranges::all_of(command.requests, has_stand_in);
    });
}

void Mdisk::fail_queued(bool (*is_meant)(const BlockIo&)) {
    List<BlockIo> requests;
    queue_.take_all(requests);
    while (!requests.empty()) {
        BlockIo& io = requests.pop_front();
        if (!is_meant(io)) {
            queue_.push_back(io);
            continue;
        }
        io.status = Status::offline;
        if (io.progress.pending == 0) finish(io, Status::offline);
    }
}

void Mdisk::submit(BlockIo& io) {
    ++requests_;
    io.mapped = true;
    if (!online()) return io.complete(shard_.run_queue(), Status::offline);
    if (io.operation == Operation::flush || io.operation == Operation::query)
        return io.complete(shard_.run_queue(), Status::ok);
    ASSERT(io.sectors > 0 && io.end() <= sectors());
    if (io.operation == Operation::write_atomic || (io.operation != Operation::read && !multipath.owned()))
        return io.complete(shard_.run_queue(), Status::failed);
    if (limits_.block_sectors > 1) return aligner_.submit(io);
    enqueue(io);
}

void Mdisk::enqueue(BlockIo& io) {
    if (!online() || (multipath.is_long_stalled() && has_stand_in(io))) return finish(io, Status::offline);
    io.status = Status::ok;
    io.progress = {.sequence = static_cast<uint64_t>(shard_.now())};
    queue_.push_back(io);
    schedule_dispatch();
}

void Mdisk::schedule_dispatch() {
    if (!dispatch_entry_.linked()) shard_.end_of_turn().sched_async(dispatch_entry_, [this] { dispatch(); });
}

Command* Mdisk::take_command() {
    for (Pool<Command>* pool : {&pools_.commands, &own_command_}) {
        if (!pool->slots().sched_try()) continue;
        Command& command = pool->take();
        command.pool = pool;
        return &command;
    }
    return nullptr;
}

void Mdisk::dispatch() {
    while (multipath.ready() && online()) {
        Command* command = take_command();
        if (!command) return;
        if (!queue_.next(*command)) return command->pool->give_back(*command);
        const bool needed = fill(*command, command->flow->queue);
        queue_.started(*command);
        if (needed) {
            ++commands_;
            multipath.submit(*command);
        } else {
            on_finished(*command, Status::ok);
        }
    }
}

// False if there is nothing for the disk to do.
bool Mdisk::fill(Command& command, List<BlockIo>& queue) {
    using Kind = Command::Kind;
    BlockIo& io = queue.front();
    Kind kind = io.operation == Operation::read ? Kind::read : Kind::write;
    uint64_t limit = limits_.transfer_sectors;
    if (io.operation == Operation::discard) {
        kind = Kind::discard;
        limit = limits_.discard_sectors;
    } else if (io.operation == Operation::unmap && limits_.zero_sectors > 0 && !zeroing_refused_) {
        kind = Kind::zero;
        limit = limits_.zero_sectors;
    }
    const auto [begin, end] = range_of(io, limits_.block_sectors);
    command.set_range(kind, begin, begin < end ? std::min(end - begin, limit) : 0);
    command.piece_of = nullptr;

    const bool plain = io.operation == Operation::read || io.operation == Operation::write;
    if (plain && command.sectors == io.sectors && io.progress.pending == 0) {
        command.requests.push_back(queue.pop_front());
        if (record.tuning.merge && io.progress.sequence != goes_alone) merge(command, queue);
        for (const BlockIo& request : command.requests) command.append(request.data);
        return true;
    }
    if (plain)
        command.append(io.data.subspan(static_cast<uint32_t>(io.progress.position * sector_bytes),
                                       command.data_bytes()));
    else if (kind == Kind::write)
        command.append(zero_span(command.data_bytes()));
    command.piece_of = &io;
    ++io.progress.pending;
    io.progress.position = command.end() - io.sector;
    if (command.sectors == 0 || command.end() >= end) queue.pop_front();
    return command.sectors > 0;
}

void Mdisk::merge(Command& command, List<BlockIo>& queue) {
    const Operation operation = command.requests.front().operation;
    const uint64_t limit = std::min(limits_.transfer_sectors, command.flow->merge_limit(command.sectors));
    uint32_t pages = command.requests.front().data.page_count();
    for (bool look_again = true; std::exchange(look_again, false);) {
        uint32_t passed = 0;
        for (BlockIo& io : queue) {
            const bool follows = io.sector == command.end();
            const bool fits = (follows || io.end() == command.sector) && io.operation == operation &&
                              io.progress.position + io.progress.pending == 0 &&
                              io.progress.sequence != goes_alone && command.sectors + io.sectors <= limit &&
                              pages + io.data.page_count() <= command.segments.size();
            if (!fits) {
                if (++passed == merge_search) break;
                continue;
            }
            io.unlink();
            follows ? command.requests.push_back(io) : command.requests.push_front(io);
            command.sector = std::min(command.sector, io.sector);
            command.sectors += io.sectors;
            pages += io.data.page_count();
            look_again |= passed > 0;
        }
    }
}

void Mdisk::count(const Command& command, Status status) {
    for (Meter* const each : {&meter, &pools_.meter}) {
        if (status != Status::ok)
            ++each->errors;
        else if (!command.has_data())
            ++each->others;
        else
            (command.changes_disk() ? each->writes : each->reads)
                .add(command.data_bytes(), shard_.now() - command.first_sent);
    }
}

void Mdisk::on_finished(Command& command, Status status) {
    if (command.sectors > 0) count(command, status);
    if (command.piece_of) finish_piece(command, status);
    // One bad sector must not fail the requests that only happened to travel with it.
    const bool split_up = status != Status::ok && status != Status::offline && online() &&
                          !command.piece_of && &command.requests.front() != &command.requests.back();
    while (!command.requests.empty()) {
        BlockIo& io = command.requests.pop_front();
        if (split_up) {
            io.progress.sequence = goes_alone;
            queue_.push_front(io);
        } else {
            finish(io, status);
        }
    }
    queue_.finished(command);
    command.pool->give_back(command);
    schedule_dispatch();
}

void Mdisk::finish_piece(Command& command, Status status) {
    BlockIo& io = *command.piece_of;
    --io.progress.pending;
    const bool refused = status == Status::failed && command.outcome.is(Severity::unsupported);
    if (refused && command.kind == Command::Kind::zero && online() && io.status == Status::ok) {
        zeroing_refused_ = true;
        io.progress.position = std::min(io.progress.position, command.sector - io.sector);
        if (!io.linked()) queue_.push_front(io);
    } else if (io.status == Status::ok &&
               (command.kind != Command::Kind::discard || status == Status::offline)) {
        io.status = status;
    }
    if (io.progress.pending == 0 && !io.linked()) finish(io, io.status);
}

void Mdisk::finish(BlockIo& io, Status status) {
    aligner_.release(io);
    io.complete(shard_.run_queue(), status);
}

MdiskStatus Mdisk::status() const {
    MdiskStatus status;
    multipath.describe(status);
    status.name = status.paths.empty() ? record.identity : status.paths.front().name;
    status.sectors = record.sectors;
    status.block_bytes = limits_.block_sectors * sector_bytes;
    status.controller = controller_;
    status.actuators = queue_.actuators();
    status.inject_threshold = queue_.threshold();
    status.requests = requests_;
    status.commands = commands_;
    status.injected = queue_.injected();
    return status;
}

}  // namespace svc::backend
