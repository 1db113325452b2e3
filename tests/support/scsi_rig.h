// The SCSI layer between hosts that a test drives and disks in memory. When the rig ends, every task must
// end, and every page come back.
#pragma once

#include <list>
#include <map>

#include "drivers/scsi/server.h"
#include "tests/support/heap_buffers.h"
#include "tests/support/ordered_disk.h"
#include "tests/support/scsi_command.h"

namespace svc::test {

class MemoryStateStore final : public scsi::StateStore {
public:
    explicit MemoryStateStore(RunQueue& run_queue) : run_queue_(run_queue) {}

    void save(uint64_t serial, std::vector<std::byte> state, CallbackOf<bool> done) override {
        Save& save = saves_[serial];
        ASSERT(!save.done);
        save.state = std::move(state);
        save.done = done;
        if (!holding_) release();
    }

    void hold() { holding_ = true; }
    void release() {
        holding_ = false;
        for (auto& entry : saves_) {
            if (!entry.second.done || entry.second.turn.linked()) continue;
            run_queue_.sched_async(entry.second.turn, [this, &entry] {
                if (!fails) durable[entry.first] = entry.second.state;
                std::exchange(entry.second.done, {})(!fails);
            });
        }
    }

    bool fails = false;
    std::map<uint64_t, std::vector<std::byte>> durable;

private:
    struct Save {
        std::vector<std::byte> state;
        CallbackOf<bool> done;
        WaitEntry turn;
    };

    RunQueue& run_queue_;
    std::map<uint64_t, Save> saves_;
    bool holding_ = false;
};

// One login. Each call runs the shard until nothing more happens without the clock.
class ScsiLogin {
public:
    using Function = scsi::TaskManagement::Function;

    struct Management : scsi::TaskManagement {
        bool answered = false;
    };

    ScsiLogin(TestShard& shard, scsi::Target& target, const scsi::InitiatorPort& initiator,
              const scsi::TargetPort& port)
        : shard_(shard), nexus_(target.open_nexus(initiator, port, [this] {
              evicted = true;
              begin_close();
          })) {
        ASSERT(nexus_ != nullptr);
    }

    // Submits without running the shard.
    ScsiCommand& submit(ScsiRequest request) {
        ASSERT(is_open());
        ScsiCommand& command =
            commands.emplace_back(shard_.run_queue(), *nexus_, commands.size(), std::move(request));
        nexus_->submit(command);
        return command;
    }

    ScsiCommand& send(ScsiRequest request) {
        ScsiCommand& command = submit(std::move(request));
        shard_.settle();
        return command;
    }

    std::string run(ScsiRequest request) { return send(std::move(request)).outcome; }

    Management& manage(Function function, uint64_t victim_tag = 0, uint64_t lun = 0) {
        ASSERT(is_open());
        Management& request = managements.emplace_back();
        request.function = function;
        request.lun = lun << 48;
        request.victim_tag = victim_tag;
        request.done = [&request] { request.answered = true; };
        nexus_->manage(request);
        shard_.settle();
        return request;
    }

    // Takes the LUN's unit attentions, and lists them with a space between.
    std::string attentions(uint64_t lun = 0) {
        std::string all;
        for (std::string next; (next = run({.cdb = hex("00"), .lun = lun})).starts_with("6/");)
            all += (all.empty() ? "" : " ") + next;
        return all;
    }

    void close() {
        if (is_open()) begin_close();
        shard_.settle();
    }

    bool is_open() const { return nexus_ != nullptr; }

    bool evicted = false;
    bool closed = false;
    std::list<ScsiCommand> commands;
    std::list<Management> managements;

private:
    void begin_close() {
        std::exchange(nexus_, nullptr)->close([this] {
            for (const ScsiCommand& command : commands) ASSERT(command.retired);
            for (const Management& request : managements) ASSERT(request.answered);
            closed = true;
        });
        for (ScsiCommand& command : commands) command.unstall();
    }

    TestShard& shard_;
    scsi::Nexus* nexus_;
};

// Hosts "a", "b" and "c" (serials 1 to 3) see disk 1 at LUN 0. "c" is an SRP host.
class ScsiRig {
public:
    static constexpr uint64_t default_sectors = 16384;
    static constexpr uint16_t iscsi_port = 1, other_iscsi_port = 2, srp_port = 3;

    explicit ScsiRig(uint32_t block_bytes = 512, uint64_t sectors = default_sectors,
                     std::vector<std::byte> saved_state = {},
                     uint32_t max_commands = scsi::default_max_commands)
        : server(shard, parameter_buffers, store, "node1", max_commands) {
        for (const uint16_t id : {iscsi_port, other_iscsi_port, srp_port}) server.add_port(port(id));
        add_disk(1, block_bytes, sectors, std::move(saved_state));
        for (const char host : {'a', 'b', 'c'}) {
            server.set_host({.serial = serial_of(host), .ports = {port_of(host)}});
            server.map(serial_of(host), 0, 1);
        }
    }
    ScsiRig(const ScsiRig&) = delete;
    ScsiRig& operator=(const ScsiRig&) = delete;

    ~ScsiRig() {
        release_all();
        for (ScsiLogin& login : logins) {
            for (const ScsiCommand& command : login.commands) ASSERT(command.retired);
            login.close();
            ASSERT(login.closed);
        }
        for (const auto& [serial, disk] : disks) {
            if (removed_.contains(serial)) continue;
            remove_disk(serial);
        }
        for (const auto& [serial, done] : removed_) ASSERT(done);
        ASSERT(buffers.leased_pages() == 0 && parameter_buffers.leased_pages() == 0);
    }

    static uint64_t serial_of(char host) { return host - 'a' + 1; }

    static scsi::HostPort port_of(char host) {
        if (host == 'c') return {scsi::Protocol::srp, "000000000000000c0002c9030000000c"};
        return {scsi::Protocol::iscsi, fmt::format("iqn.2026-12.test:{}", host)};
    }

    static scsi::TargetPort port(uint16_t id) {
        if (id == srp_port) return {scsi::Protocol::srp, id, "0123456789abcdef0011223344556677"};
        return {scsi::Protocol::iscsi, id, fmt::format("iqn.2026-12.test:node,t,0x{:04x}", id)};
    }

    static std::string uid_of(uint64_t serial) { return hex("60000000 00000000 {:016x}", serial); }

    OrderedDisk& add_disk(uint64_t serial, uint32_t block_bytes = 512, uint64_t sectors = default_sectors,
                          std::vector<std::byte> saved_state = {}) {
        OrderedDisk& device = disks.try_emplace(serial, shard, sectors).first->second;
        scsi::DiskConfig config{serial, {}, block_bytes, &device, &buffers, std::move(saved_state)};
        std::ranges::copy(uid_of(serial), config.uid.begin());
        server.add_disk(config);
        return device;
    }

    // The result turns true when the removal is done.
    const bool& remove_disk(uint64_t serial) {
        bool& done = removed_[serial];
        server.remove_disk(serial, [&done] { done = true; });
        shard.settle();
        return done;
    }

    // With the attention of its login still waiting.
    ScsiLogin& fresh_login(char host, uint16_t port_id = iscsi_port, uint64_t isid = 0) {
        const scsi::HostPort name = port_of(host);
        return logins.emplace_back(shard, server, scsi::InitiatorPort{name.protocol, name.name, isid},
                                   port(host == 'c' ? srp_port : port_id));
    }

    ScsiLogin& login(char host, uint16_t port_id = iscsi_port, uint64_t isid = 0) {
        ScsiLogin& login = fresh_login(host, port_id, isid);
        login.attentions();
        return login;
    }

    // Lets every disk, the store and every host go on.
    void release_all() {
        for (auto& [serial, disk] : disks) disk.release();
        store.release();
        for (ScsiLogin& login : logins)
            for (ScsiCommand& command : login.commands) command.unstall();
        shard.settle();
    }

    OrderedDisk& disk(uint64_t serial = 1) { return disks.at(serial); }

    // What the medium holds, whatever hosts would be told.
    std::string stored(uint64_t sector, uint64_t sectors = 1, uint64_t serial = 1) {
        std::string bytes;
        for (uint64_t i = 0; i < sectors; ++i)
            bytes.append(reinterpret_cast<const char*>(disk(serial).medium->read(sector + i).data()),
                         sector_bytes);
        return bytes;
    }

    TestShard shard;
    HeapBuffers buffers{shard.run_queue(), 16 * max_io_pages};
    HeapBuffers parameter_buffers{shard.run_queue()};
    MemoryStateStore store{shard.run_queue()};
    std::map<uint64_t, OrderedDisk> disks;
    std::list<ScsiLogin> logins;
    scsi::Server server;

private:
    std::map<uint64_t, bool> removed_;
};

}  // namespace svc::test
