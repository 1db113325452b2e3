#include "tests/unit/backend/fake_array.h"

#include <cstring>

namespace svc::backend::test {

constexpr Outcome cable_failed{Severity::lost, "the cable failed"};
constexpr Outcome conflict{Severity::conflict, "RESERVATION CONFLICT"};
constexpr Nanos round_trip = 100 * microsecond;

class FakePath final : public Path {
public:
    FakePath(Rig& rig, FakePort& port) : rig_(rig), port_(port) { port.cable->paths.push_back(this); }
    ~FakePath() override { std::erase(port_.cable->paths, this); }

    Task<Outcome> open() override {
        login_ = rig_.shard.dice.next();
        const Outcome outcome = co_await trip(rig_.timeouts.io / 2);
        co_return outcome;
    }

    void close() override {
        login_ = 0;
        while (!pending_.empty()) answer(pending_.begin(), cable_failed);
    }

    Task<Outcome> identify(DiskInfo& info) override {
        const Outcome outcome = co_await trip(rig_.timeouts.io);
        const FakeDisk& disk = *port_.disk;
        port_.attention = false;
        info = {disk.wwid,
                disk.wwid,
                "FAKE",
                true,
                disk.has_reservations,
                disk.is_vdisk,
                seen_access_ = port_.access,
                disk.sectors,
                disk.limits};
        for (size_t i = 0; i < disk.actuators.size(); ++i)
            info.actuator_starts.push_back(disk.sectors / disk.actuators.size() * i);
        co_return outcome;
    }

    Task<Outcome> check() override {
        const Outcome outcome = co_await trip(rig_.timeouts.io);
        const bool changed = port_.attention || port_.access != seen_access_;
        co_return outcome.ok() && changed ? Outcome{Severity::attention} : outcome;
    }

    Task<Outcome> claim() override { co_return Outcome{}; }
    std::vector<std::string> links() const override { return {port_.cable->name}; }

    Task<Outcome> read_keys(std::vector<uint64_t>& keys) override {
        const Outcome outcome = co_await trip(rig_.timeouts.io);
        for (const auto& [login, key] : port_.disk->keys) keys.push_back(key);
        co_return outcome;
    }

    Task<Outcome> reserve(ReserveAction action, uint64_t key, uint64_t action_key) override {
        const Outcome outcome = co_await trip(rig_.timeouts.io);
        co_return outcome.ok() ? reserve_now(action, key, action_key) : outcome;
    }

    Task<Outcome> reset() override {
        const Outcome outcome = co_await trip(rig_.timeouts.io);
        ++port_.disk->resets;
        co_return outcome;
    }

    Task<Outcome> flush() override {
        Outcome outcome = co_await trip(rig_.timeouts.io);
        FakeDisk& disk = *port_.disk;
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
        ++port_.commands;
        ++disk.commands;
        disk.most_in_flight = std::max(disk.most_in_flight, ++disk.in_flight);
        const auto pending = pending_.emplace(pending_.end(), rig_.shard, command, disk);
        if (login_ == 0) return answer(pending, cable_failed);
        pending->timer.start(end_of(command) - rig_.shard.now(), [this, pending] { arrive(pending); });
    }

private:
    struct Pending {
        Pending(Shard& shard, Command& sent, FakeDisk& to) : timer(shard), command(sent), disk(to) {}
        Timer timer;
        Command& command;
        FakeDisk& disk;
    };
    using Entry = std::list<Pending>::iterator;

    Task<Outcome> trip(Nanos limit) {
        const uint64_t login = login_;
        co_await sleep_for(rig_.shard, round_trip);
        co_await poll_until(rig_.shard, limit, [&] {
            return port_.cable->state != FakeCable::State::stalled || login_ != login;
        });
        const bool good = port_.cable->state == FakeCable::State::up && login_ == login && login != 0;
        co_return good ? Outcome{} : cable_failed;
    }

    Outcome reserve_now(ReserveAction action, uint64_t key, uint64_t action_key) {
        FakeDisk& disk = *port_.disk;
        if (action == ReserveAction::enrol) {
            disk.keys[login_] = action_key;
            if (action_key == 0) disk.keys.erase(login_);
            return {};
        }
        if (action == ReserveAction::preempt_and_abort && !disk.has_preempt_and_abort)
            return {Severity::unsupported, "INVALID FIELD IN CDB"};
        if (!disk.keys.contains(login_) || disk.keys[login_] != key) return conflict;
        disk.reserved = action != ReserveAction::clear;
        if (action == ReserveAction::clear) disk.keys.clear();
        if (action == ReserveAction::preempt || action == ReserveAction::preempt_and_abort)
            std::erase_if(disk.keys, [&](const auto& entry) {
                return entry.first != login_ && (action_key == 0 || entry.second == action_key);
            });
        return {};
    }

    Nanos end_of(const Command& command) {
        FakeCable& cable = *port_.cable;
        FakeDisk& disk = *port_.disk;
        const auto time_at = [&](double speed) { return static_cast<Nanos>(command.data_bytes() / speed); };
        cable.busy_until = std::max(cable.busy_until, rig_.shard.now()) + time_at(cable.bytes_per_nanosecond);
        const Nanos arrival =
            cable.busy_until + round_trip + static_cast<Nanos>(rig_.shard.dice.below(round_trip));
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
            if (command.changes_disk())
                port_.cable->stuck_writes.emplace_back(
                    [&disk, login = login_, land = write_of(command, disk)] {
                        if (disk.lets_write(login)) land();
                    });
            return;
        }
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
        rig_.shard.run_queue().sched_async(pending->command.wait, pending->command.done);
        --pending->disk.in_flight;
        pending_.erase(pending);
    }

    Rig& rig_;
    FakePort& port_;
    uint64_t login_ = 0;
    Access seen_access_ = Access::optimized;
    std::list<Pending> pending_;
};

namespace {

class FakeSource final : public PathSource {
public:
    explicit FakeSource(Rig& rig) : rig_(rig) {}

    Task<std::vector<FoundPath>> list() override {
        std::vector<FoundPath> found;
        for (FakePort& port : rig_.ports)
            found.push_back({port.name, [this, &port] { return std::make_unique<FakePath>(rig_, port); }});
        co_return found;
    }

private:
    Rig& rig_;
};

}  // namespace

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
    std::vector<std::unique_ptr<PathSource>> sources;
    sources.push_back(std::make_unique<FakeSource>(*this));
    registry = std::make_unique<Registry>(shard, 7, 1, timeouts, std::move(sources));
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
