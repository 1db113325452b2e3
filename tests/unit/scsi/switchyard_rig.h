// Three shards, of which the first two are homes. Hosts "a" and "b" see disk 10 at LUN 0 and disk 11 at LUN
// 1; a disk's home is its serial modulo 2. When the rig ends, every task must end, and every page come back.
#pragma once

#include "drivers/scsi/switchyard.h"
#include "tests/support/fake_mesh.h"
#include "tests/unit/scsi/common.h"

namespace svc::test::requests {

class SwitchyardRig {
public:
    static constexpr uint32_t shard_count = 3, home_count = 2;

    struct Home {
        explicit Home(TestShard& own) : shard(own) {}

        TestShard& shard;
        HeapBuffers buffers{shard.run_queue(), 16 * max_io_pages};
        MemoryStateStore store{shard.run_queue()};
        scsi::Server server{shard, buffers, store, "node1"};
    };

    explicit SwitchyardRig(uint64_t seed = 1) : mesh({&shards[0], &shards[1], &shards[2]}, seed) {
        for (Home& home : homes) home.server.add_port(ScsiRig::port(ScsiRig::iscsi_port));
        for (const uint64_t serial : {10, 11, 12, 13}) add_disk(serial);
        for (const char host : {'a', 'b'}) {
            const scsi::HostConfig config{ScsiRig::serial_of(host), {ScsiRig::port_of(host)}, {"secret", ""}};
            for (Home& home : homes) home.server.set_host(config);
            for (uint32_t shard = 0; shard < shard_count; ++shard) yard.gate(shard).set_host(config);
            map(host, 0, 10);
            map(host, 1, 11);
        }
    }

    ~SwitchyardRig() {
        release_all();
        for (ScsiLogin& login : logins) {
            for (const ScsiCommand& command : login.commands) ASSERT(command.retired);
            for (const auto& request : login.managements) ASSERT(request.answered);
            login.close();
            mesh.settle();
            ASSERT(login.closed);
        }
        for (const Home& home : homes)
            ASSERT(home.buffers.leased_pages() == 0 && home.server.logins().empty());
    }

    void map_at_homes(char host, uint32_t lun, uint64_t disk) {
        homes[disk % home_count].server.map(ScsiRig::serial_of(host), lun, disk);
        homes[(disk + 1) % home_count].server.map_elsewhere(ScsiRig::serial_of(host), lun);
    }
    void map_at_gates(char host, uint32_t lun, uint64_t disk) {
        for (uint32_t shard = 0; shard < shard_count; ++shard)
            yard.gate(shard).map(ScsiRig::serial_of(host), lun, disk % home_count);
    }
    void map(char host, uint32_t lun, uint64_t disk) {
        map_at_homes(host, lun, disk);
        map_at_gates(host, lun, disk);
    }
    void unmap(char host, uint32_t lun, uint64_t disk) {
        const uint64_t serial = ScsiRig::serial_of(host);
        homes[disk % home_count].server.unmap(serial, lun, [] {});
        homes[(disk + 1) % home_count].server.unmap_elsewhere(serial, lun);
        for (uint32_t shard = 0; shard < shard_count; ++shard) yard.gate(shard).unmap(serial, lun);
    }

    static scsi::InitiatorPort initiator(char host, uint64_t isid = 0) {
        return {scsi::Protocol::iscsi, ScsiRig::port_of(host).name, isid};
    }

    // No other shard has heard of it yet.
    ScsiLogin& fresh_login(uint32_t shard, char host = 'a', uint64_t isid = 0) {
        return logins.emplace_back(shards.at(shard), yard.gate(shard), initiator(host, isid),
                                   ScsiRig::port(ScsiRig::iscsi_port));
    }

    ScsiLogin& login(uint32_t shard, char host = 'a', uint64_t isid = 0) {
        ScsiLogin& login = fresh_login(shard, host, isid);
        for (const uint64_t lun : {0, 1}) attentions(login, lun);
        return login;
    }

    ScsiCommand& send(ScsiLogin& login, ScsiRequest request) {
        ScsiCommand& command = login.submit(std::move(request));
        mesh.settle();
        return command;
    }

    std::string run(ScsiLogin& login, ScsiRequest request) { return send(login, std::move(request)).outcome; }

    const ScsiLogin::Management& manage(ScsiLogin& login, Function function, uint64_t tag, uint64_t lun) {
        const ScsiLogin::Management& request = login.manage(function, tag, lun);
        mesh.settle();
        return request;
    }

    std::string attentions(ScsiLogin& login, uint64_t lun) {
        std::string all;
        for (std::string next; (next = run(login, on_lun(lun, test_unit_ready()))).starts_with("6/");)
            all += (all.empty() ? "" : " ") + next;
        return all;
    }

    void release_all() {
        for (uint32_t from = 0; from < shard_count; ++from)
            for (uint32_t to = 0; to < shard_count; ++to) mesh.courier(from, to).held = false;
        for (auto& [serial, disk] : disks) disk.release();
        for (ScsiLogin& login : logins)
            for (ScsiCommand& command : login.commands) command.unstall();
        mesh.settle();
    }

    char first_byte(uint64_t disk) { return static_cast<char>(disks.at(disk).medium->read(0)[0]); }

    std::array<TestShard, shard_count> shards{TestShard(1), TestShard(2), TestShard(3)};
    FakeMesh mesh;
    std::map<uint64_t, OrderedDisk> disks;
    std::array<Home, home_count> homes{Home(shards[0]), Home(shards[1])};
    scsi::Switchyard yard{mesh, {&shards[0], &shards[1], &shards[2]}, {&homes[0].server, &homes[1].server}};
    std::list<ScsiLogin> logins;

private:
    void add_disk(uint64_t serial) {
        Home& home = homes[serial % home_count];
        OrderedDisk& device = disks.try_emplace(serial, home.shard, ScsiRig::default_sectors).first->second;
        scsi::DiskConfig config{serial, {}, sector_bytes, &device, &home.buffers};
        std::ranges::copy(ScsiRig::uid_of(serial), config.uid.begin());
        home.server.add_disk(config);
    }
};

}  // namespace svc::test::requests
