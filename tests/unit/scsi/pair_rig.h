// Two nodes' SCSI layers over a link in memory, with the least of a group member that can drive them. When
// the rig ends, every task must end, and every page come back.
#pragma once

#include "core/endian.h"
#include "drivers/scsi/router.h"
#include "tests/support/fake_link.h"
#include "tests/unit/scsi/common.h"

namespace svc::test::requests {

using Route = scsi::Router::Route;

inline constexpr Nanos patience = 9 * second;

struct PairNode final : Link::Receiver, scsi::StateStore {
    PairNode(TestShard& home, uint32_t number)
        : shard(home), id(number), router(shard, server, link, lease, forward, {id, 3 - id, patience}) {
        link.set_receiver(*this);
        server.add_port(port());
    }

    scsi::TargetPort port() const {
        return {scsi::Protocol::iscsi, scsi::first_relative_port(id),
                fmt::format("iqn.test:node{},t,0x0001", id)};
    }

    void set_route(uint64_t serial, Route route) { router.set_route(serial, routes[serial] = route); }

    void give(uint64_t serial) {
        routes[serial] = Route::hold;
        ++giving;
        router.quiesce(serial, [this, serial] {
            --giving;
            if (!in_session) return set_route(serial, Route::local);
            router.hand_over(serial);
            link.send(Link::Topic::group, bytes_of(serial), {});
            set_route(serial, Route::partner);
        });
    }

    void on_connected() override {
        in_session = true;
        router.open_session();
    }

    void on_disconnected() override {
        in_session = false;
        closing = true;
        for (const auto& [serial, route] : routes)
            if (route == Route::partner) set_route(serial, Route::hold);
        router.close_session([this] { closing = false; });
    }

    void on_message(Link::Topic topic, std::span<const std::byte> message) override {
        if (topic == Link::Topic::group) return set_route(*read_struct<uint64_t>(message), Route::local);
        heard.emplace_back(message.begin(), message.begin() + std::min<ptrdiff_t>(std::ssize(message), 600));
        const bool understood = router.on_message(message);
        ASSERT(understood || tolerant);
    }

    void save(uint64_t serial, std::vector<std::byte> state, CallbackOf<bool> done) override {
        partner->server.replace_saved_state(serial, state);
        store.save(serial, std::move(state), done);
    }

    TestShard& shard;
    const uint32_t id;
    PairNode* partner = nullptr;
    std::map<uint64_t, Route> routes;
    std::vector<std::vector<std::byte>> heard;  // The start of each message.
    int giving = 0;
    bool in_session = false;
    bool closing = false;
    bool tolerant = false;
    FakeLink link{shard, 2 * Link::max_data_bytes};
    Lease lease{shard};
    MemoryStateStore store{shard.run_queue()};
    HeapBuffers buffers{shard.run_queue(), 4 * max_io_pages};
    HeapBuffers parameters{shard.run_queue()};
    HeapBuffers forward{shard.run_queue(), 512};
    scsi::Server server{shard, parameters, *this, "node1", 256};  // Large pools are slow to sanitize.
    scsi::Router router;
};

// Hosts "a" and "b" see disks 1 and 2 at LUNs 0 and 1. Node `one` owns both.
class PairRig {
public:
    explicit PairRig(uint64_t seed = 1) : shard(seed) {
        one.partner = &two;
        two.partner = &one;
        for (PairNode* const node : {&one, &two}) {
            for (const uint64_t serial : {1, 2}) add_disk(*node, serial);
            for (const char host : {'a', 'b'}) add_host(*node, host);
        }
        one.link.connect(two.link);
        shard.settle();
    }
    PairRig(const PairRig&) = delete;
    PairRig& operator=(const PairRig&) = delete;

    ~PairRig() {
        if (std::uncaught_exceptions() > 0) return;
        release_all();
        for (ScsiLogin& login : logins) login.close();
        shard.advance(2 * patience);
        for (const ScsiLogin& login : logins) ASSERT(login.closed);
        for (PairNode* const node : {&one, &two}) {
            ASSERT(node->giving == 0 && !node->closing);
            ASSERT(node->buffers.leased_pages() + node->parameters.leased_pages() == 0);
            ASSERT(node->forward.leased_pages() == 0);
            ASSERT(node->link.room().count() == 2 * int64_t{Link::max_data_bytes});
        }
    }

    void add_disk(PairNode& node, uint64_t serial) {
        OrderedDisk& device = disks.try_emplace(serial, shard, ScsiRig::default_sectors).first->second;
        scsi::DiskConfig config{serial, {}, 512, &device, &node.buffers};
        std::ranges::copy(ScsiRig::uid_of(serial), config.uid.begin());
        node.server.add_disk(config);
        node.set_route(serial, &node == &one ? Route::local : Route::partner);
    }

    static void add_host(PairNode& node, char host) {
        node.server.set_host({.serial = ScsiRig::serial_of(host), .ports = {ScsiRig::port_of(host)}});
        for (const uint32_t lun : {0, 1}) node.server.map(ScsiRig::serial_of(host), lun, lun + 1);
    }

    ScsiLogin& fresh_login(PairNode& node, char host, uint64_t isid = 0) {
        const scsi::HostPort name = ScsiRig::port_of(host);
        ScsiLogin& login = logins.emplace_back(
            shard, node.router, scsi::InitiatorPort{name.protocol, name.name, isid}, node.port());
        homes[&login] = &node;
        shard.settle();
        return login;
    }

    ScsiLogin& login(PairNode& node, char host, uint64_t isid = 0) {
        ScsiLogin& login = fresh_login(node, host, isid);
        for (const uint64_t lun : {0, 1}) login.attentions(lun);
        return login;
    }

    void hand_over(PairNode& from, uint64_t serial = 1) {
        from.give(serial);
        shard.settle();
    }

    void cut() {
        one.link.cut();
        for (PairNode* const node : {&one, &two}) node->link.set_stalled(false);
        shard.settle();
    }

    // After a cut: the other node's process ends, as far as hosts can tell.
    void go_alone(PairNode& node) {
        for (ScsiLogin& login : logins)
            if (homes.at(&login) != &node) login.close();
        shard.run_until([&] { return !one.closing && !two.closing && one.giving + two.giving == 0; });
        // The other's is that of its next process.
        for (PairNode* const each : {&one, &two}) each->lease.set(Lease::forever);
        for (const auto& [serial, disk] : disks) {
            node.partner->set_route(serial, Route::unavailable);
            node.set_route(serial, Route::local);
        }
        shard.settle();
    }

    void rejoin(PairNode& node) {
        for (const auto& [serial, disk] : disks) node.set_route(serial, Route::partner);
        one.link.connect(two.link);
        shard.settle();
    }

    // Lets through what is on its way to the node, and nothing later.
    void deliver_to(PairNode& node) {
        node.link.set_stalled(false);
        shard.settle();
        node.link.set_stalled(true);
    }

    void stall_link() {
        for (PairNode* const node : {&one, &two}) node->link.set_stalled(true);
    }

    void release_all() {
        for (auto& [serial, disk] : disks) disk.release();
        for (PairNode* const node : {&one, &two}) {
            node->link.set_stalled(false);
            node->store.release();
        }
        for (ScsiLogin& login : logins)
            for (ScsiCommand& command : login.commands) command.unstall();
        shard.settle();
    }

    OrderedDisk& disk(uint64_t serial = 1) { return disks.at(serial); }

    TestShard shard;
    std::map<uint64_t, OrderedDisk> disks;
    std::list<ScsiLogin> logins;
    std::map<const ScsiLogin*, PairNode*> homes;
    PairNode one{shard, 1};
    PairNode two{shard, 2};
};

}  // namespace svc::test::requests
