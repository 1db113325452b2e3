#include "tests/unit/group/rig.h"

#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <utility>

namespace svc::test {
namespace {

std::string new_folder() {
    std::string folder = "/dev/shm/svcnode-test-XXXXXX";
    ASSERT(mkdtemp(folder.data()) != nullptr);
    return folder;
}

void change(group::States& states, uint64_t key, const std::vector<std::byte>& state) {
    states[key] = state;
    if (state.empty()) states.erase(key);
}

}  // namespace

Layers::Layers(Member& owner, uint64_t vdisk) : node(owner), serial(vdisk), disk(owner.shard, 1 << 16) {}

void Layers::claim() {
    CHECK(!std::exchange(claimed, true));
    marks = node->marks_of(serial);
    node.calls += fmt::format("claim{} ", serial);
}

void Layers::activate() {
    CHECK((claimed && !deactivated && !std::exchange(active, true)));
    node.calls += fmt::format("activate{} ", serial);
}

void Layers::deactivate(Callback done) {
    CHECK((active && !deactivated && volume->dirty_pages() == 0));
    node.calls += fmt::format("deactivate{} ", serial);
    deactivated = done;
    if (!lingers) node.later.emplace_back([this] { end_deactivation(); });
}

void Layers::end_deactivation() {
    active = lingers = false;
    std::exchange(deactivated, {})();
}

void Layers::yield() {
    CHECK(std::exchange(claimed, false));
    for (const uint64_t relative : relatives) CHECK(!node[relative].active);
    node.calls += fmt::format("yield{} ", serial);
}

Member::Member(Etcd& arbiter, uint32_t node)
    : etcd(arbiter),
      shard(node),
      folder(new_folder()),
      memory({folder + "/memory", folder + "/dump", cache::CacheMemory::min_pair_bytes}, shard.dice),
      member({shard, lease, link, *this, *this, cache, *this},
             {.node = node, .cache_id = memory.id(), .lease = 200 * millisecond}, {}) {
    member.attach(server);
}

Member::~Member() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
}

void Member::add(uint64_t serial, uint32_t preferred_node) {
    Layers& added = layers.try_emplace(serial, *this, serial).first->second;
    added.volume = &cache.add_volume(added.disk, {.serial = serial});
    member.add_vdisk({.disk = {.serial = serial,
                               .uid = {0x60, static_cast<uint8_t>(serial)},
                               .device = added.volume,
                               .buffers = &added.volume->buffers()},
                      .tenure = tenure_for(serial),
                      .preferred_node = preferred_node,
                      .volume = added.volume,
                      .layers = &added});
}

void Member::write(uint64_t serial) {
    struct Write {
        cache::Volume& volume;
        PageLease lease;
        BlockIo io;
    };
    // It frees itself.
    auto* const write = new Write{*layers.at(serial).volume};
    REQUIRE(write->volume.buffers().acquire(write->lease, PageLease::Purpose::write, 0, page_bytes, {}));
    write->io.prepare(Operation::write, 0, page_sectors, write->lease.span(), [write] {
        CHECK(write->io.status == Status::ok);
        write->volume.buffers().release(write->lease);
        delete write;
    });
    write->volume.submit(write->io);
}

void Member::turn() {
    if (!alive) return;
    for (const std::function<void()>& step : std::exchange(later, {})) step();
    shard.advance(millisecond);
}

void Member::read(std::function<void(std::optional<group::View>)> done) {
    later.emplace_back([this, done] { done(etcd.reachable ? std::optional(etcd.view) : std::nullopt); });
}

void Member::propose(uint64_t revision, const group::Record& record, const group::States& changes,
                     std::function<void(bool)> done) {
    const bool wins = etcd.reachable && revision == etcd.view.revision;
    if (wins) {
        etcd.view = {record, revision + 1, true};
        for (const auto& [key, state] : changes) change(etcd.states, key, state);
    }
    later.emplace_back([done, wins] { done(wins); });
}

void Member::read_states(std::function<void(std::optional<group::States>)> done) {
    later.emplace_back([this, done] { done(etcd.reachable ? std::optional(etcd.states) : std::nullopt); });
}

void Member::on_released(uint64_t vdisk, uint64_t /*tenure*/, std::vector<std::byte> /*state*/) {
    calls += fmt::format("released{} ", vdisk);
}

void Member::save(uint64_t key, std::vector<std::byte> state, CallbackOf<bool> done) {
    change(stored, key, state);
    later.emplace_back([done] { done(true); });
}

Group::Group() {
    for (Member* node : {&a, &b}) {
        for (const uint64_t serial : {1, 2, 3}) node->add(serial, serial == 3 ? 2 : 1);
        (*node)->start();
        pass(100 * millisecond);
    }
    REQUIRE(a.calls == "claim1 claim2 claim3 activate1 activate2 activate3 ");
    a.link.connect(b.link);
    pass();
    REQUIRE((a->paired() && b->paired() && b.calls == "claim3 activate3 "));
    a.calls = b.calls = "";
}

void Group::pass(Nanos time) {
    for (; time > 0; time -= millisecond) {
        a.turn();
        b.turn();
        for (const auto& [serial, layers] : a.layers)
            if (a.alive && b.alive && layers.claimed && b.layers.contains(serial) && b[serial].claimed)
                FAIL("both nodes have vdisk " << serial);
    }
}

void Group::relate(const std::set<uint64_t>& family) {
    for (Member* node : {&a, &b})
        for (const uint64_t serial : family) (*node)[serial].relatives = family;
}

void Group::prefer(uint64_t serial, uint32_t node) {
    a->set_preferred_node(serial, node);
    b->set_preferred_node(serial, node);
}

void Group::kill(Member& node) {
    node.alive = false;
    node.link.cut();
}

}  // namespace svc::test
