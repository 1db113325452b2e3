// Looking into a disk, making it ours, and giving it back.
#include "core/error.h"
#include "core/log.h"
#include "core/page_buffer.h"
#include "drivers/backend/fingerprint.h"
#include "drivers/backend/registry.h"

namespace svc::backend {
namespace {

// libblkid looks no further from either end.
constexpr uint64_t sampled_head_bytes = (4 << 20) + (64 << 10);
constexpr uint64_t sampled_tail_bytes = 2 << 20;
constexpr int clear_attempts = 4;

void recheck_all(const Multipath& multipath) {
    for (Route* route : multipath.routes()) route->recheck();
}

std::string describe_label(const Label& label, uint64_t system_id, uint64_t serial) {
    switch (label.state) {
        case Label::State::absent: return {};
        case Label::State::damaged: return "a damaged svcnode label";
        case Label::State::newer: return "the label of a newer svcnode";
        case Label::State::valid: break;
    }
    if (label.system_id != system_id)
        return fmt::format("the label of another system ({:016X})", label.system_id);
    return label.serial == serial ? "" : "the label of another mdisk of this system";
}

}  // namespace

std::shared_ptr<Route> Registry::first_route_of_unmanaged(uint64_t serial) const {
    const Mdisk& wanted = mdisk(serial);
    if (wanted.record.mode != MdiskMode::unmanaged) throw Error("the mdisk is already in use");
    Route* route = wanted.multipath.first_active_route();
    if (!route) throw Error("the mdisk is offline: {}", wanted.multipath.offline_reason());
    return route->shared_from_this();
}

Task<> Registry::require_lease() {
    const bool held = co_await poll_until(shard, timeouts.io, [this] { return may_change(); });
    if (!held) throw Error("this node has lost touch with its cluster; try again, or on another node");
}

// Waits until the mdisk's routes have been identified again, but not for one that is sick.
Task<> Registry::readmit(Mdisk& mdisk) {
    Multipath& multipath = mdisk.multipath;
    const auto at_rest = [](const Route* route) { return route->settled() || route->down(); };
    const auto all_at_rest = [&] {
        return !multipath.fencing() && std::ranges::all_of(multipath.routes(), at_rest);
    };
    co_await poll_until(shard, timeouts.io, [&] { return multipath.ready() || all_at_rest(); });
    co_await poll_until(shard, timeouts.probe, all_at_rest);
}

Task<std::vector<DiskSample>> Registry::sample(uint64_t serial) {
    Mdisk& wanted = mdisk(serial);
    if (!wanted.multipath.owned()) recheck_all(wanted.multipath);
    co_await readmit(wanted);
    first_route_of_unmanaged(serial);
    std::vector<std::shared_ptr<Route>> routes;
    for (Route* route : wanted.multipath.routes())
        if (route->in(Route::State::active)) routes.push_back(route->shared_from_this());
    std::vector<DiskSample> samples;
    for (const auto& route : routes) {
        DiskSample next = co_await sample_through(*route, wanted.multipath);
        const auto same = [&](const DiskSample& other) { return other == next; };
        if (std::ranges::none_of(samples, same)) samples.push_back(std::move(next));
    }
    co_return samples;
}

Task<DiskSample> Registry::sample_through(Route& route, const Multipath& multipath) {
    DiskSample sample;
    sample.disk_bytes = route.info().sectors * sector_bytes;
    sample.block_bytes = route.info().limits.block_sectors * sector_bytes;
    sample.finding = describe_label(route.label(), system_id_, multipath.serial());
    std::vector<uint64_t> keys;
    if (route.info().has_reservations) co_await route.path().read_keys(keys);
    if (sample.finding.empty() &&
        !std::ranges::all_of(keys, [&](uint64_t key) { return multipath.is_system_key(key); }))
        sample.finding = "the reservation keys of another host or mdisk";
    if (!sample.finding.empty()) co_return sample;

    PageBuffer buffer(max_io_bytes / page_bytes);
    const uint64_t tail =
        round_down(sample.disk_bytes - std::min(sample.disk_bytes, sampled_tail_bytes), page_bytes);
    for (uint64_t offset = 0; offset < sample.disk_bytes;) {
        const auto bytes = static_cast<uint32_t>(
            std::min(route.info().limits.transfer_sectors * sector_bytes, sample.disk_bytes - offset));
        const Outcome outcome = co_await route.read(offset / sector_bytes, buffer.span(0, bytes));
        if (!outcome.ok()) {
            sample.finding = fmt::format("data that cannot be read ({})", outcome.text());
            break;
        }
        sample.pieces.push_back({offset, {buffer.bytes().begin(), buffer.bytes().begin() + bytes}});
        offset += bytes;
        if (offset >= sampled_head_bytes) offset = std::max(offset, tail);
    }
    co_return sample;
}

// All of the area, so that no older signature is left in it.
Task<Status> Registry::write_label_area(Mdisk& mdisk, const Label* label) {
    PageBuffer buffer(label_area_bytes / page_bytes);
    if (label) label->store(buffer.bytes());
    BlockIo io;
    io.operation = Operation::write;
    io.sectors = label_area_bytes / sector_bytes;
    io.data = buffer.span(0, label_area_bytes);
    co_return co_await run_under_lease(mdisk, io);
}

// Data waits for the lease without end, but management's thread must not.
Task<Status> Registry::run_under_lease(Mdisk& mdisk, BlockIo& io) {
    Timer patience(shard);
    const std::function<void()> check = [&] {
        patience.start(timeouts.io, [&check] { check(); });
        if (!may_change()) mdisk.multipath.give_up();
    };
    patience.start(timeouts.io, [&check] { check(); });
    co_await until_called([&](Callback resume) {
        io.done = resume;
        mdisk.submit(io);
    });
    co_return io.status;
}

// The disk is taken through one path. The others must then prove that they lead to it too.
Task<MdiskRecord> Registry::take(uint64_t serial, MdiskMode mode, uint64_t extent_bytes) {
    co_await require_lease();
    Mdisk& taken = mdisk(serial);
    co_await readmit(taken);
    const std::shared_ptr<Route> route = first_route_of_unmanaged(serial);
    MdiskRecord record = taken.record;
    record.mode = mode;
    record.extent_bytes = extent_bytes;
    record.sectors = route->info().sectors;
    record.fingerprint = mode == MdiskMode::image ? route->name() + '\n' : route->info().fingerprint;
    if (shared() && mode == MdiskMode::image && !route->info().scsi) {
        // On another machine its name may be that of another disk.
        if (route->info().fingerprint.empty())
            throw Error(
                "{} has no WWID or serial number by which other nodes could know it; give it one, or "
                "import it on a single node",
                route->name());
        record.fingerprint = fmt::format("{}{}{}\n", route->name(), image_mark, route->info().fingerprint);
    }
    if (record.sectors * sector_bytes < (mode == MdiskMode::managed ? label_area_bytes : page_bytes))
        throw Error("{} is too small, at {} bytes", route->name(), record.sectors * sector_bytes);

    begin_handover(taken, route.get());
    set_record(taken, record);
    taken.multipath.set_owned(true, false);
    recheck_all(taken.multipath);
    co_await poll_until(shard, 2 * timeouts.io,
                        [&] { return route->settled() && !taken.multipath.fencing(); });
    std::string failure;
    if (!route->in(Route::State::active) || route->info().sectors != record.sectors) {
        failure = route->last_error().empty() ? "it changed, or did not answer" : route->last_error();
    } else if (mode == MdiskMode::managed) {
        const Label label{Label::State::valid, system_id_, serial, extent_bytes, record.sectors};
        const Status status = co_await write_label_area(taken, &label);
        if (status != Status::ok) failure = fmt::format("writing its label failed: {}", describe(status));
    }
    if (!failure.empty()) {
        co_await hand_back(taken);
        throw Error("cannot take {}: {}", route->name(), failure);
    }
    end_handover(taken);
    co_await readmit(taken);
    if (mode == MdiskMode::image)
        for (const Route* other : taken.multipath.routes())
            if (other != route.get() && other->in(Route::State::active))
                taken.record.fingerprint += other->name() + '\n';
    co_return taken.record;
}

// The other routes step out, so that turning them away is no event.
void Registry::begin_handover(Mdisk& mdisk, const Route* through) {
    handover_ = {mdisk.record.serial, through};
    for (Route* route : std::vector(mdisk.multipath.routes())) {
        if (route == through || !route->connected()) continue;
        handover_.waiting.push_back(route->shared_from_this());
        route->leave_home();
        route->recheck();
    }
}

void Registry::end_handover(Mdisk& mdisk) {
    const Handover ended = std::exchange(handover_, {});
    for (const auto& route : ended.waiting)
        if (!route->home() && route->connected()) route->join(mdisk.multipath);
    recheck_all(mdisk.multipath);
}

Task<> Registry::hand_back(Mdisk& mdisk) {
    co_await readmit(mdisk);
    for (int attempt = 0; attempt < clear_attempts; ++attempt) {
        co_await poll_until(shard, timeouts.io, [this] { return may_change(); });
        Route* active = mdisk.multipath.first_active_route();
        if (!active || active->key() == 0 || !may_change()) break;
        const std::shared_ptr<Route> route = active->shared_from_this();
        const Outcome outcome = co_await route->path().reserve(ReserveAction::clear, route->key(), 0);
        if (!shared() || !outcome.is(Severity::conflict)) break;
        route->recheck();  // Another node's fence took our key.
        co_await readmit(mdisk);
    }
    MdiskRecord record = mdisk.record;
    record.fingerprint = shared() ? fingerprint_of(record) : "";
    record.mode = MdiskMode::unmanaged;
    record.extent_bytes = 0;
    if (handover_.route) record.identity = handover_.route->info().identity;  // A file may have been renamed.
    set_record(mdisk, record);
    mdisk.multipath.set_owned(false, false);
    for (Route* route : mdisk.multipath.routes()) route->restart();
    end_handover(mdisk);
    co_await readmit(mdisk);
}

Task<MdiskRecord> Registry::release(uint64_t serial, uint64_t private_bytes) {
    Mdisk& released = mdisk(serial);
    if (released.record.mode == MdiskMode::unmanaged) co_return released.record;
    co_await require_lease();
    co_await readmit(released);
    Route* active = released.multipath.first_active_route();
    const std::shared_ptr<Route> route = active ? active->shared_from_this() : nullptr;
    begin_handover(released, active);
    if (released.record.mode == MdiskMode::managed && private_bytes > 0) {
        BlockIo erasure;
        erasure.prepare(Operation::unmap, label_area_bytes / sector_bytes, private_bytes / sector_bytes, {},
                        {});
        Status erased = Status::offline;
        if (route) erased = co_await run_under_lease(released, erasure);
        if (erased != Status::ok)
            log::warning(
                "the copy of the configuration on {} could not be erased ({}), and has secrets; overwrite "
                "the disk's first {} MiB before it goes to anyone else",
                route ? route->name() : released.record.identity, describe(erased),
                divide_up(label_area_bytes + private_bytes, uint64_t{1} << 20));
    }
    // A label that stays behind does no harm: it names an mdisk that is no longer managed.
    if (route && released.record.mode == MdiskMode::managed) co_await write_label_area(released, nullptr);
    co_await hand_back(released);
    co_return released.record;
}

Task<MdiskRecord> Registry::accept_copy(uint64_t serial) {
    Mdisk& absent = mdisk(serial);
    if (absent.record.mode != MdiskMode::managed || absent.multipath.has_active_route())
        throw Error("only a managed mdisk whose disk is absent can take a copy");
    std::vector<std::shared_ptr<Route>> copies;
    for (const auto& [name, route] : routes_) {
        if (!route->connected() || labelled_as(*route) != &absent) continue;
        if (route->info().sectors < absent.record.sectors) continue;
        if (!copies.empty() && copies.front()->info().identity != route->info().identity)
            throw Error("both {} and {} have its label; take one of them away", copies.front()->name(), name);
        copies.push_back(route);
    }
    if (copies.empty())
        throw Error("no disk has its label and its full size; run detectmdisk once one is there");
    MdiskRecord record = absent.record;
    record.identity = copies.front()->info().identity;
    record.fingerprint = copies.front()->info().fingerprint;
    set_record(absent, record);
    for (const auto& route : copies) route->recheck();
    co_await poll_until(shard, timeouts.io, [&] { return absent.multipath.ready(); });
    co_return absent.record;
}

}  // namespace svc::backend
