// Two systems without caches, joined by a wire in memory. The simulator has the rest.
#include "tests/unit/vdisk/estate_rig.h"
#include "vdisk/events.h"
#include "vdisk/remote_messages.h"
#include "vdisk/replicator.h"

namespace svc::vdisk {
namespace {

using Role = Replica::Role;
constexpr uint64_t key = uint64_t{1} << 63;
constexpr uint64_t extent = EstateRig::extent;
constexpr uint64_t size = 4 * extent;

struct Site : EstateRig {
    Site(test::TestShard& shared, uint64_t its_id, Role role, uint32_t cycle_seconds)
        : EstateRig(&shared), id(its_id) {
        disk = make(size, {{.pool = 1}});
        const uint64_t change_vdisk = make(size, {{.pool = 2, .thin = thin}});
        change([&](Draft& draft) {
            draft.replicate(disk, {.key = key,
                                   .set = key,
                                   .cycle_seconds = cycle_seconds,
                                   .partner = 3 - id,
                                   .role = role,
                                   .change_vdisk = change_vdisk,
                                   .owns_change_vdisk = true,
                                   .snapshot_map = ++last_serial,
                                   .restore_map = ++last_serial});
        });
        front = &replicator.attach(disk, estate->device(disk), estate->device(disk));
    }

    const Replica& replica() const { return plan(disk).replica; }
    ReplicaFacts facts() const { return replicator.facts(disk); }
    void become(Role role) {
        change([&](Draft& draft) {
            draft.set_role(key, role, 0);
            draft.edit_replicas(key, [role](Replica& each) { each.running = role != Role::idle; });
        });
        await([this] { return !replica().is_rolling_back(); });
    }
    Status host_write(uint64_t sector, uint64_t sectors, uint8_t fill) {
        return test::write(shard, *front, sector, filled(sectors, fill));
    }

    uint64_t id;
    uint64_t disk = 0;
    Replicator replicator{shard, *estate, [this] { return shard.now() / millisecond; }};
    BlockDevice* front = nullptr;
};

struct End final : Wire {
    End(Site& its_site, bool its_dialled) : site(its_site), dialled(its_dialled) {}
    uint64_t partner() const override { return 3 - site.id; }
    bool is_dialled() const override { return dialled; }
    void close() override { is_silent = true; }
    void send(Topic /*topic*/, std::span<const std::byte> header, PageSpan data) override {
        EstateRig::Bytes message(header.begin(), header.end());
        message.resize(header.size() + data.size);
        data.copy_to(message.data() + header.size());
        sent += message.size();
        if (is_silent || sent > silent_after) return;
        queue.push_back(message);
        site.reply([this] {
            if (!is_silent) other->site.replicator.on_message(*other, queue.front());
            queue.pop_front();
        });
    }

    Site& site;
    bool dialled;
    End* other = nullptr;
    std::list<EstateRig::Bytes> queue;
    bool is_silent = false;
    uint64_t sent = 0;
    uint64_t silent_after = UINT64_MAX;
};

struct Sites {
    explicit Sites(uint32_t cycle_seconds)
        : near(shard, 1, Role::primary, cycle_seconds), far(shard, 2, Role::secondary, cycle_seconds) {
        for (uint64_t sector = 0; sector < 3 * extent; sector += extent)
            REQUIRE(near.host_write(sector, extent, 1) == Status::ok);
        connect();
        far.become(Role::secondary);
        near.become(Role::primary);
        near.await([this] { return near.replica().consistent; });
    }

    void connect() {
        for (End& end : ends)
            if (!std::exchange(end.is_silent, true)) end.site.replicator.on_close(end);
        for (Site* dialler : {&far, &near}) {
            End& answering = ends.emplace_front(dialler == &near ? far : near, false);
            End& dialling = ends.emplace_front(*dialler, true);
            answering.other = &dialling;
            dialling.other = &answering;
            answering.site.replicator.on_open(answering);
            dialler->replicator.on_open(dialling);
        }
    }
    End& out() { return ends.front(); }
    bool agree() {
        const auto all = [this](Site& site) {
            EstateRig::Bytes bytes;
            for (uint64_t sector = 0; sector < size; sector += extent)
                std::ranges::copy(test::read(shard, *site.front, sector, extent), std::back_inserter(bytes));
            return bytes;
        };
        return all(near).size() == size * sector_bytes && all(near) == all(far);
    }

    test::TestShard shard;
    std::list<End> ends;
    Site near;
    Site far;
};

TEST_CASE("A synchronous write is on both systems, and a dead link costs it a stated time", "[remote]") {
    Sites sites(0);
    CHECK(sites.out().sent < 3 * extent * sector_bytes * 101 / 100);
    REQUIRE(sites.near.host_write(5, 3, 2) == Status::ok);
    CHECK(sites.far.shows(sites.far.disk, 5, 3, 2));
    CHECK(sites.far.host_write(0, 8, 9) == Status::write_protected);

    sites.out().silent_after = 0;
    const Nanos before = sites.shard.now();
    CHECK(sites.near.host_write(extent, 8, 3) == Status::ok);
    CHECK(sites.shard.now() - before == 5 * second);
    CHECK(sites.shard.recorded.is_raised(remote_interrupted));
    sites.connect();
    sites.near.await([&] { return sites.near.facts().is_synchronized; });
    CHECK(sites.out().sent < 3 * page_bytes);
    CHECK(sites.agree());
}

TEST_CASE("A secondary that is opened in the middle of an update shows its last whole image", "[remote]") {
    Sites sites(5);
    for (uint64_t sector = 0; sector < size; sector += extent)
        REQUIRE(sites.near.host_write(sector, extent, 2) == Status::ok);
    sites.out().silent_after = sites.out().sent + 2 * extent * sector_bytes;
    sites.near.await([&] { return sites.far.used_grains(sites.far.replica().change_vdisk) > 0; });
    sites.shard.advance(20 * second);
    CHECK(sites.shard.recorded.is_raised(remote_late));

    const uint64_t rehearsal = sites.far.make(size, {{.pool = 3, .thin = EstateRig::thin}});
    const uint64_t map = ++sites.far.last_serial;
    sites.far.change([&](Draft& draft) {
        draft.add_flash({.serial = map, .source = sites.far.disk, .target = rehearsal, .rate = 0});
    });
    sites.far.start(map);
    sites.far.become(Role::idle);
    for (const uint64_t disk : {sites.far.disk, rehearsal})
        CHECK((sites.far.shows(disk, 0, extent, 1) && sites.far.shows(disk, 3 * extent, extent, 0)));

    // Both sides are written, and nothing moves until one is named the secondary.
    REQUIRE(sites.far.host_write(8, 8, 3) == Status::ok);
    sites.connect();
    sites.shard.advance(20 * second);
    CHECK(sites.near.facts().partner == ReplicaFacts::Partner::not_secondary);
    sites.near.become(Role::secondary);
    sites.far.become(Role::primary);
    sites.far.await([&] { return sites.far.facts().freeze_time != 0; });
    CHECK((sites.agree() && sites.near.shows(sites.near.disk, 8, 8, 3)));
    CHECK(sites.far.shows(rehearsal, 0, extent, 1));
}

TEST_CASE("An incremental copy of a secondary in mid-update is whole, and so is its refresh", "[remote]") {
    Sites sites(5);
    Site& far = sites.far;
    const uint64_t backup = far.make(size, {{.pool = 3}});
    const uint64_t map = ++far.last_serial;
    far.change([&](Draft& draft) {
        draft.add_flash(
            {.serial = map, .source = far.disk, .target = backup, .rate = max_rate, .incremental = true});
    });
    for (uint64_t sector = 0; sector < size; sector += extent)
        REQUIRE(sites.near.host_write(sector, extent, 2) == Status::ok);
    sites.out().silent_after = sites.out().sent + 2 * extent * sector_bytes;
    sites.shard.advance(10 * second);
    REQUIRE(far.used_grains(far.replica().change_vdisk) > 0);
    far.start(map);
    far.await(map, FlashPlan::Phase::idle);
    CHECK(far.shows(backup, 0, extent, 1));

    sites.connect();
    far.await([&] { return !far.replica().frozen; });
    far.start(map);
    far.await(map, FlashPlan::Phase::idle);
    for (uint64_t sector = 0; sector < size; sector += extent) CHECK(far.shows(backup, sector, extent, 2));
}

TEST_CASE("A change volume gives no space back before its secondary's cache has drained", "[remote]") {
    Sites sites(5);
    Site& far = sites.far;
    REQUIRE(sites.near.host_write(0, extent, 2) == Status::ok);
    sites.out().silent_after = sites.out().sent + extent * sector_bytes / 2;
    sites.shard.advance(10 * second);
    REQUIRE(far.replica().frozen);

    Plan plan = far.plan(far.replica().change_vdisk);
    plan.copies[0].placement.thin.ceiling_id = ++far.last_serial;
    plan.copies[0].placement.thin.ceiling = 1;
    ++plan.revision;
    const Update update{{{plan.serial, plan}}};
    far.drained.clear();
    far.books.apply(update);
    far.follow(update);
    sites.shard.advance(second);
    CHECK(far.drained.contains(far.disk));
}

TEST_CASE("A cycle that gets no answers is given up, whatever the cause", "[remote]") {
    Sites sites(5);
    for (uint64_t sector = 0; sector < size; sector += extent)
        REQUIRE(sites.near.host_write(sector, extent, 2) == Status::ok);
    const uint64_t midway = sites.out().sent + extent * sector_bytes;
    const bool is_deposed = GENERATE(false, true);
    if (!is_deposed) sites.out().silent_after = midway;
    sites.near.await([&] { return sites.out().sent > midway; });
    sites.far.is_leased = !is_deposed;
    sites.shard.advance(is_deposed ? 15 * second : 65 * second);
    CHECK(sites.near.facts().trouble ==
          remote::describe(is_deposed ? remote::Outcome::elsewhere : remote::Outcome::too_slow));
}

TEST_CASE("A secondary that keeps stalling costs hosts little of their time", "[remote]") {
    Sites sites(0);
    Nanos stalled = 0;
    const Nanos start = sites.shard.now();
    while (sites.shard.now() - start < 300 * second) {
        sites.shard.advance(second);
        if (!sites.near.facts().is_synchronized) continue;
        sites.out().silent_after = 0;
        const Nanos before = sites.shard.now();
        REQUIRE(sites.near.host_write(0, 8, 3) == Status::ok);
        stalled += sites.shard.now() - before;
        sites.out().silent_after = UINT64_MAX;
    }
    CHECK((stalled >= 20 * second && stalled <= 45 * second));
}

TEST_CASE("A full far pool stops the update, and never the image", "[remote]") {
    Sites sites(5);
    sites.far.await([&] { return sites.far.used_extents(2) == 1; });
    sites.far.make(31 * extent, {{.pool = 2}});
    for (uint64_t sector = 0; sector < size; sector += extent)
        REQUIRE(sites.near.host_write(sector, extent, 2) == Status::ok);
    sites.near.await([&] { return !sites.near.facts().trouble.empty(); });
    CHECK_THAT(sites.near.facts().trouble, Catch::Contains("no space"));
    sites.far.become(Role::idle);
    for (uint64_t sector = 0; sector < 3 * extent; sector += extent)
        CHECK(sites.far.shows(sites.far.disk, sector, extent, 1));
}

TEST_CASE("A primary that yields gets level, both sides grow, and removal leaves nothing", "[remote]") {
    Sites sites(GENERATE(0, 300));
    for (Site* site : {&sites.far, &sites.near}) {
        site->await([site] { return !site->flash(site->replica().snapshot_map).is_link(); });
        site->change([site](Draft& draft) { draft.expand(site->disk, size + extent); });
    }
    sites.shard.advance(10 * second);
    REQUIRE(sites.near.host_write(size, 8, 2) == Status::ok);
    sites.near.change(
        [](Draft& draft) { draft.edit_replicas(key, [](Replica& each) { each.yielding = true; }); });
    CHECK(sites.near.host_write(0, 8, 9) == Status::write_protected);
    sites.near.await([&] { return sites.near.facts().is_level; });
    CHECK(sites.far.shows(sites.far.disk, size, 8, 2));

    Site& far = sites.far;
    const uint64_t change_vdisk = far.replica().change_vdisk;
    far.change([&](Draft& draft) { draft.unreplicate(far.disk); });
    far.await([&] { return !far.replica() && far.plan(far.disk).shed.empty(); });
    CHECK((far.plan(change_vdisk).retired && far.books.catalog().flashes().empty()));
    CHECK(far.host_write(0, 8, 3) == Status::ok);
}

TEST_CASE("A partner reaches nothing but its own secondaries, and those only by the rules", "[remote]") {
    Sites sites(0);
    End rogue(sites.far, false);
    rogue.is_silent = true;
    const auto say = [&](remote::Kind kind, uint64_t set, uint64_t sector, const EstateRig::Bytes& data) {
        remote::Header header{};
        header.kind.set(static_cast<uint32_t>(kind));
        header.set.set(set);
        header.sector.set(sector);
        header.sectors.set(1);
        EstateRig::Bytes message(bytes_of(header).begin(), bytes_of(header).end());
        std::ranges::copy(data, std::back_inserter(message));
        sites.far.replicator.on_message(rogue, message);
        sites.shard.advance(10 * millisecond);
    };
    remote::Member member{};
    member.key.set(key);
    member.sectors.set(size);
    member.block_bytes.set(512);
    const EstateRig::Bytes members(bytes_of(member).begin(), bytes_of(member).end());
    const uint64_t set = std::array{key, sites.far.disk, uint64_t{0}}.at(GENERATE(0, 1, 2));
    const bool freezes = GENERATE(false, true);
    say(remote::Kind::open, set, 0, members);
    if (freezes) say(remote::Kind::freeze, set, 0, {});
    say(remote::Kind::write, set, freezes && set == key ? size : 0, EstateRig::filled(1, 9));
    CHECK(sites.agree());
    sites.far.replicator.on_close(rogue);
}

}  // namespace
}  // namespace svc::vdisk
