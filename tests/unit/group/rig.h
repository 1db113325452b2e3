// Two members of an I/O group, an arbiter in memory, and layers that check how they are handed about.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "cache/cache.h"
#include "mgmt/group/member.h"
#include "tests/support/fake_link.h"
#include "tests/support/memory_disk.h"

namespace svc::test {

struct Member;

struct Layers final : vdisk::Custody {
    Layers(Member& owner, uint64_t vdisk);

    void claim() override;
    void activate() override;
    void deactivate(Callback done) override;
    void yield() override;
    uint64_t revision() const override { return plan; }
    std::set<uint64_t> family() const override { return relatives; }

    void end_deactivation();

    Member& node;
    const uint64_t serial;
    MemoryDisk disk;
    cache::Volume* volume = nullptr;
    uint64_t plan = 1;
    std::set<uint64_t> relatives{serial};
    bool lingers = false;  // A deactivation waits for `end_deactivation`.

    bool claimed = false;
    bool active = false;
    Callback deactivated;
    std::vector<std::byte> marks;  // As of its claim.
};

struct Etcd {
    group::View view;
    group::States states;
    bool reachable = true;
};

struct Member final : group::Arbiter, group::Environment, scsi::StateStore {
    Member(Etcd& arbiter, uint32_t node);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    static constexpr uint64_t tenure_for(uint64_t serial) { return serial + 100; }
    void add(uint64_t serial, uint32_t preferred_node);
    Layers& operator[](uint64_t serial) { return layers.at(serial); }
    group::Member* operator->() { return &member; }
    // Dirties a page, past the SCSI server.
    void write(uint64_t serial);
    void turn();

    void read(std::function<void(std::optional<group::View>)> done) override;
    void propose(uint64_t revision, const group::Record& record, const group::States& changes,
                 std::function<void(bool)> done) override;
    void read_states(std::function<void(std::optional<group::States>)> done) override;

    void refresh_configuration(std::function<void()> done) override { later.push_back(std::move(done)); }
    void record_loss(const group::Loss& /*loss*/, std::function<void()> done) override {
        later.push_back(std::move(done));
    }
    void fence_partner() override {}
    void fence_partner_on(const std::vector<uint64_t>& /*mdisks*/) override {}
    std::vector<uint64_t> unsettled_mdisks() override { return {}; }
    bool is_settled(uint64_t /*vdisk*/) override { return true; }
    void on_released(uint64_t vdisk, uint64_t tenure, std::vector<std::byte> state) override;
    void restart(const std::string& /*reason*/) override { alive = false; }

    void save(uint64_t key, std::vector<std::byte> state, CallbackOf<bool> done) override;

    Etcd& etcd;
    bool alive = true;
    std::string calls;  // To its layers, and releases: "claim1 activate1 ".
    group::States stored;
    std::deque<std::function<void()>> later;

    TestShard shard;
    Lease lease{shard};
    FakeLink link{shard};
    std::map<uint64_t, Layers> layers;
    std::string folder;
    cache::CacheMemory memory;
    cache::Cache cache{shard, memory, link};
    group::Member member;
    scsi::Server server{shard, cache.parameter_buffers(), member.states(), "node", 16};
};

// Vdisks 1 and 2 are served by `a`, and 3 by `b`.
struct Group {
    Group();

    void pass(Nanos time = second);
    void relate(const std::set<uint64_t>& family);
    void prefer(uint64_t serial, uint32_t node);
    void kill(Member& node);

    Etcd etcd;
    Member a{etcd, 1};
    Member b{etcd, 2};
};

}  // namespace svc::test
