#include "tests/unit/backend/fake_array.h"

#include <cstring>

namespace svc::backend::test {

constexpr Outcome cable_failed{Severity::lost, "the cable failed"};
constexpr Outcome conflict{Severity::conflict, "RESERVATION CONFLICT"};
constexpr Nanos round_trip = 100 * microsecond;

class FakePath final : public Path {
public:
    FakePath(FakeAdapter& adapter, FakePort& port) : adapter_(adapter), port_(port) {
        port.cable->paths.push_back(this);
        adapter.paths.push_back(this);
    }
    ~FakePath() override {
        std::erase(port_.cable->paths, this);
        std::erase(adapter_.paths, this);
    }

    Task<Outcome> open() override {
        login_ = adapter_.crashed ? 0 : adapter_.dice.next();
        const Outcome outcome = co_await trip(adapter_.timeouts.io / 2);
        co_return outcome;
    }

    void close() override {
        while (!pending_.empty()) {
            abandon(pending_.front());
            answer(pending_.begin(), cable_failed);
        }
        login_ = 0;
    }

    Task<Outcome> identify(DiskInfo& info) override {
        const Outcome outcome = co_await trip(adapter_.timeouts.io);
        const FakeDisk& disk = *port_.disk;
        port_.attention = false;
        take_attention();
        info = {disk.wwid,
                disk.wwid,
                "FAKE",
                true,
                disk.has_reservations,
                disk.is_vdisk,
                seen_access_ = port_.access,
                disk.sectors,
                disk.limits};
        info.answers_aborted = !disk.aborts_silently;
        for (size_t i = 0; i < disk.actuators.size(); ++i)
            info.actuator_starts.push_back(disk.sectors / disk.actuators.size() * i);
        co_return outcome;
    }

    Task<Outcome> check() override {
        const Outcome outcome = co_await trip(adapter_.timeouts.io);
        if (const Outcome attention = take_attention(); outcome.ok() && !attention.ok()) co_return attention;
        const bool changed = port_.attention || port_.access != seen_access_;
        co_return outcome.ok() && changed ? Outcome{Severity::attention} : outcome;
    }

    Task<Outcome> claim() override { co_return Outcome{}; }
    std::vector<std::string> links() const override { return {port_.cable->name}; }

    Task<Outcome> read_keys(std::vector<uint64_t>& keys) override {
        const Outcome outcome = co_await ask();
        for (const auto& [login, key] : port_.disk->keys) keys.push_back(key);
        co_return outcome;
    }

    Task<Outcome> reserve(ReserveAction action, uint64_t key, uint64_t action_key) override {
        if (!may_change()) co_return lease_lapsed;
        const Outcome outcome = co_await ask();
        co_return outcome.ok() ? reserve_now(action, key, action_key) : outcome;
    }

    Task<Outcome> reset() override {
        const Outcome outcome = co_await trip(adapter_.timeouts.io);
        if (!outcome.ok()) co_return outcome;
        FakeDisk& disk = *port_.disk;
        seen_resets_ = ++disk.resets;
        if (disk.aborts_silently) disk.orphans.clear();
        disk.land_orphans();
        co_return outcome;
    }

    Task<Outcome> poke() override {
        const Outcome outcome = co_await trip(adapter_.timeouts.io);
        co_return outcome.ok() ? take_attention() : outcome;
    }

    Task<Outcome> abort_own() override {
        const Outcome outcome = co_await trip(adapter_.timeouts.io);
        if (!outcome.ok()) co_return outcome;
        for (Pending& pending : pending_) pending.timer.cancel();
        co_return outcome;
    }

    Task<Outcome> flush() override {
        Outcome outcome = co_await ask();
        FakeDisk& disk = *port_.disk;
        if (outcome.ok() && !disk.lets_write(login_)) outcome = conflict;
        if (outcome.ok() && !disk.flush_faults.empty()) {
            outcome = disk.flush_faults.front();
            disk.flush_faults.pop_front();
        }
        disk.flushes += outcome.ok();
        co_return outcome;
    }

    void submit(Command& command) override {
        FakeDisk& disk = *port_.disk;
        ASSERT((command.sector | command.sectors) % disk.limits.block_sectors == 0 && command.sectors > 0);
        ASSERT(!command.has_data() || command.sectors <= disk.limits.transfer_sectors);
        ASSERT(command.kind != Command::Kind::zero || command.sectors <= disk.limits.zero_sectors);
        ASSERT(command.kind != Command::Kind::discard || command.sectors <= disk.limits.discard_sectors);
        ASSERT(!command.changes_disk() || may_change());
        ++port_.commands;
        ++disk.commands;
        disk.most_in_flight = std::max(disk.most_in_flight, ++disk.in_flight);
        const auto pending = pending_.emplace(pending_.end(), adapter_.shard, command, disk);
        pending->aborts = aborts();
        if (login_ == 0) return answer(pending, cable_failed);
        pending->timer.start(end_of(command) - adapter_.shard.now(), [this, pending] { arrive(pending); });
    }

private:
    struct Pending {
        Pending(Shard& shard, Command& sent, FakeDisk& to) : timer(shard), command(sent), disk(to) {}
        Timer timer;
        Command& command;
        FakeDisk& disk;
        uint32_t aborts = 0;
    };
    using Entry = std::list<Pending>::iterator;

    Task<Outcome> trip(Nanos limit) {
        const uint64_t login = login_;
        co_await sleep_for(adapter_.shard, round_trip);
        co_await poll_until(adapter_.shard, limit, [&] {
            return port_.cable->state != FakeCable::State::stalled || login_ != login;
        });
        const bool good = port_.cable->state == FakeCable::State::up && login_ == login && login != 0;
        co_return good ? Outcome{} : cable_failed;
    }

    Task<Outcome> ask() {
        const Outcome outcome = co_await trip(adapter_.timeouts.io);
        if (!outcome.ok()) co_return outcome;
        if (const Outcome attention = take_attention(); !attention.ok()) on_attention(attention);
        co_return outcome;
    }

    Outcome take_attention() {
        FakeDisk& disk = *port_.disk;
        const bool was_reset = std::exchange(seen_resets_, disk.resets) != disk.resets;
        const bool was_preempted = disk.preempted.erase(login_) > 0;
        if (was_reset) return {Severity::attention, "UNIT ATTENTION", 0, 0, 0x29};
        if (!was_preempted) return {};
        const bool aborted = std::exchange(seen_aborts_, aborts()) != aborts() && disk.aborts_silently;
        return {Severity::attention, "UNIT ATTENTION", 0, 0, static_cast<uint8_t>(aborted ? 0x2f : 0x2a)};
    }

    uint32_t aborts() const {
        const auto found = port_.disk->aborts.find(login_);
        return port_.disk->resets + (found == port_.disk->aborts.end() ? 0 : found->second);
    }

    void abandon(const Pending& pending) {
        FakeDisk& disk = pending.disk;
        if (!disk.has_late_writes || !pending.timer.running() || !pending.command.changes_disk()) return;
        if (adapter_.dice.one_in(3))
            stick_in_cable(pending.command, disk);
        else if (!adapter_.dice.one_in(3) && disk.lets_write(login_))
            disk.orphans.emplace_back(login_, write_of(pending.command, disk));
    }

    void stick_in_cable(const Command& command, FakeDisk& disk) const {
        port_.cable->stuck_writes.emplace_back([&disk, login = login_, land = write_of(command, disk)] {
            if (disk.lets_write(login)) land();
        });
    }

    Outcome reserve_now(ReserveAction action, uint64_t key, uint64_t action_key) {
        FakeDisk& disk = *port_.disk;
        if (action == ReserveAction::enrol) {
            disk.keys[login_] = action_key;
            if (action_key == 0) disk.keys.erase(login_);
            disk.reserved &= !disk.keys.empty();
            return {};
        }
        if (action == ReserveAction::preempt_and_abort && !disk.has_preempt_and_abort)
            return {Severity::unsupported, "INVALID FIELD IN CDB"};
        if (!disk.keys.contains(login_) || disk.keys[login_] != key) return conflict;
        disk.reserved = action != ReserveAction::clear;
        if (action == ReserveAction::reserve) return {};
        const auto removed = std::erase_if(disk.keys, [&](const auto& entry) {
            const auto& [login, held] = entry;
            if (login == login_ || (action_key != 0 && held != action_key)) return false;
            disk.preempted.insert(login);
            if (action == ReserveAction::preempt_and_abort) {
                ++disk.aborts[login];
                std::erase_if(disk.orphans, [&](const auto& orphan) { return orphan.first == entry.first; });
            }
            return true;
        });
        if (action == ReserveAction::clear) disk.keys.clear();
        return removed > 0 || action_key == 0 || action_key == key ? Outcome{} : conflict;
    }

    Nanos end_of(const Command& command) {
        FakeCable& cable = *port_.cable;
        FakeDisk& disk = *port_.disk;
        const auto time_at = [&](double speed) { return static_cast<Nanos>(command.data_bytes() / speed); };
        cable.busy_until =
            std::max(cable.busy_until, adapter_.shard.now()) + time_at(cable.bytes_per_nanosecond);
        const Nanos arrival =
            cable.busy_until + round_trip + static_cast<Nanos>(adapter_.dice.below(round_trip));
        if (disk.actuators.empty()) return arrival + cable.delay;
        FakeDisk::Actuator& actuator = disk.actuators[command.sector * disk.actuators.size() / disk.sectors];
        const bool seeks = std::exchange(actuator.position, command.end()) != command.sector;
        actuator.busy_until = std::max(actuator.busy_until, arrival) + (seeks ? disk.seek : 0) +
                              time_at(disk.bytes_per_nanosecond);
        return actuator.busy_until + cable.delay;
    }

    static std::function<void()> write_of(const Command& command, FakeDisk& disk) {
        if (!disk.keeps_data && command.sector > 0) return [] {};
        std::vector<std::byte> bytes;
        for (const iovec& segment : std::span(command.segments).first(command.segment_count))
            bytes.insert(bytes.end(), static_cast<std::byte*>(segment.iov_base),
                         static_cast<std::byte*>(segment.iov_base) + segment.iov_len);
        bytes.resize(command.sectors * sector_bytes,
                     command.kind == Command::Kind::zero ? std::byte{} : std::byte{0xdd});
        return [&disk, first = command.sector, bytes = std::move(bytes)] {
            for (size_t i = 0; i < bytes.size() / sector_bytes; ++i)
                std::memcpy(disk.medium.written[first + i].data(), &bytes[i * sector_bytes], sector_bytes);
        };
    }

    static void read(const Command& command, const FakeDisk& disk) {
        if (!disk.keeps_data && command.sector > 0) return;
        uint64_t sector = command.sector;
        for (const iovec& segment : std::span(command.segments).first(command.segment_count)) {
            ASSERT(segment.iov_len % (disk.limits.block_sectors * sector_bytes) == 0);
            for (size_t at = 0; at < segment.iov_len; at += sector_bytes)
                std::memcpy(static_cast<std::byte*>(segment.iov_base) + at, disk.medium.read(sector++).data(),
                            sector_bytes);
        }
    }

    void arrive(Entry pending) {
        const Command& command = pending->command;
        FakeDisk& disk = *port_.disk;
        if (port_.cable->state == FakeCable::State::stalled) {
            if (command.changes_disk()) stick_in_cable(command, disk);
            return;
        }
        if (disk.aborts_silently && pending->aborts != aborts()) return;
        if (const Outcome attention = take_attention(); !attention.ok()) return answer(pending, attention);
        if (std::exchange(port_.attention, false) || port_.access >= Access::standby)
            return answer(pending, {Severity::attention, "UNIT ATTENTION", 0, 0, 0x04});
        if (command.changes_disk() && !disk.lets_write(login_)) return answer(pending, conflict);
        if (const Outcome outcome = disk.fault ? disk.fault(command) : Outcome{}; !outcome.ok())
            return answer(pending, outcome);
        command.changes_disk() ? write_of(command, disk)() : read(command, disk);
        answer(pending, {});
    }

    void answer(Entry pending, const Outcome& outcome) {
        pending->command.outcome = outcome;
        adapter_.shard.run_queue().sched_async(pending->command.wait, pending->command.done);
        --pending->disk.in_flight;
        pending_.erase(pending);
    }

    FakeAdapter& adapter_;
    FakePort& port_;
    uint64_t login_ = 0;
    uint32_t seen_resets_ = 0;
    uint32_t seen_aborts_ = 0;
    Access seen_access_ = Access::optimized;
    std::list<Pending> pending_;
};

namespace {

class FakeSource final : public PathSource {
public:
    explicit FakeSource(FakeAdapter& adapter) : adapter_(adapter) {}

    Task<std::vector<FoundPath>> list() override {
        std::vector<FoundPath> found;
        for (FakePort& port : adapter_.ports)
            found.push_back(
                {port.name, [this, &port] { return std::make_unique<FakePath>(adapter_, port); }});
        co_return found;
    }

private:
    FakeAdapter& adapter_;
};

}  // namespace

void FakeDisk::land_orphans() {
    for (const auto& [login, land] : std::exchange(orphans, {})) land();
}

std::vector<std::unique_ptr<PathSource>> FakeAdapter::sources() {
    std::vector<std::unique_ptr<PathSource>> made;
    made.push_back(std::make_unique<FakeSource>(*this));
    return made;
}

void FakeAdapter::crash() {
    crashed = true;
    for (FakePath* path : paths) path->close();
}

void FakeCable::cut() {
    state = State::cut;
    for (FakePath* path : paths) path->on_lost(cable_failed);
}

void FakeCable::mend() {
    state = State::up;
    for (const auto& land : std::exchange(stuck_writes, {})) land();
}

FakeDisk& Rig::add_disk(std::string wwid) {
    return disks.emplace_back(
        FakeDisk{wwid.empty() ? "naa." + std::to_string(disks.size()) : std::move(wwid)});
}

FakeCable& Rig::add_cable(double megabytes_per_second) {
    return cables.emplace_back(FakeCable{.name = "cable" + std::to_string(cables.size()),
                                         .bytes_per_nanosecond = megabytes_per_second / 1000});
}

FakePort& Rig::connect(FakeDisk& disk, FakeCable& cable) {
    return ports.emplace_back(FakePort{"port" + std::to_string(10000 + ports.size()), &cable, &disk});
}

void Rig::start() {
    registry = std::make_unique<Registry>(shard, 7, 1, timeouts, adapter.sources());
    for (const auto& [serial, record] : records) registry->add(record);
    detect();
}

void Rig::detect() {
    for (MdiskRecord record : run(registry->rescan())) {
        record.serial = records.size() + 1;
        registry->add(records[record.serial] = record);
    }
}

void Rig::stop() {
    if (!registry) return;
    ASSERT(run(registry->stop()));
    registry.reset();
}

Mdisk& Rig::take(uint64_t serial, MdiskMode mode) {
    records[serial] = run(registry->take(serial, mode, 16 << 20));
    return registry->mdisk(serial);
}

std::string Rig::state_of(const FakePort& port) {
    for (const auto& [serial, record] : records)
        for (const PathStatus& path : registry->mdisk(serial).status().paths)
            if (path.name == port.name) return path.state;
    return "unlisted";
}

bool Rig::reaches(const FakePort& port, const std::string& state, Nanos limit) {
    return shard.run_until([&] { return state_of(port) == state; }, limit);
}

}  // namespace svc::backend::test
