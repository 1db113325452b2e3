// The cache over a disk that can run out of space.
#include "cache/events.h"
#include "tests/unit/cache/model.h"
#include "tests/unit/cache/sparse_disk.h"

namespace svc::test {
namespace {

constexpr uint64_t grain = SparseDisk::grain_sectors;
using Grains = std::set<uint64_t>;

struct Life : Rig {
    Life(CacheFiles& files, SparseDisk::Store& store, uint64_t seed = 1)
        : Rig(files, seed), thin(shard, vdisk_sectors, store) {
        REQUIRE(recover().empty());
    }

    Status write_grain(uint64_t index, uint8_t fill) { return write(volume, index * grain, 8, fill); }
    bool destage_has_failed() const { return !shard.recorded.entries.empty(); }

    SparseDisk thin;
    cache::Volume& volume = cache.add_volume(thin, {.serial = 1});
};

struct Thin {
    void restart() {
        node.reset();
        node.emplace(files, store);
    }

    CacheFiles files;
    SparseDisk::Store store{.capacity = 2};
    std::optional<Life> node{std::in_place, files, store};
};

TEST_CASE_METHOD(Thin, "Only the write that needs space fails, and it leaves no trace", "[space]") {
    node->thin.always_waits = GENERATE(false, true);
    node->thin.refusal = GENERATE(Status::no_space, Status::space_pending, Status::offline);
    REQUIRE((node->write_grain(0, 1) == Status::ok && node->write_grain(1, 1) == Status::ok));
    CHECK(node->write(node->volume, grain, 2 * grain, 2) == node->thin.refusal);
    CHECK(node->read(node->volume, grain, 8) == filled(8, 1));
    CHECK(node->write_grain(1, 3) == Status::ok);
    CHECK(node->write_grain(5, 0) == Status::ok);
    CHECK(node->run(node->volume, {Operation::unmap, 0, grain}).status == Status::ok);
    CHECK(node->write_grain(2, 4) == Status::ok);
    CHECK(node->flush(node->volume) == Status::ok);
    CHECK(store.grains == Grains{1, 2});
    CHECK(!node->destage_has_failed());
}

TEST_CASE_METHOD(Thin, "A write that waits for space holds up only what overlaps it", "[space]") {
    REQUIRE((node->write_grain(0, 1) == Status::ok && node->write_grain(1, 1) == Status::ok));
    node->thin.answers_at_once = false;
    const Rig::Answer waiting = node->begin_write(node->volume, 2 * grain, 8, 2);
    const Rig::Answer seen = node->begin(node->volume, {Operation::read, 2 * grain, 8});
    const Rig::Answer unmapped = node->begin(node->volume, {Operation::unmap, 2 * grain, grain});
    CHECK(node->write_grain(1, 3) == Status::ok);
    CHECK(node->read(node->volume, 0, 8) == filled(8, 1));
    CHECK(node->run(node->volume, {Operation::unmap, 0, grain}).status == Status::ok);
    node->shard.advance(10 * second);
    CHECK(!(waiting->has_value() || seen->has_value() || unmapped->has_value()));
    CHECK(node->thin.unanswered() == 1);

    node->thin.answer();
    node->shard.advance(second);
    REQUIRE((ended(waiting, Status::ok) && ended(seen, Status::ok) && ended(unmapped, Status::ok)));
    CHECK(seen->value().data == filled(8, 2));
    CHECK(store.grains == Grains{1});
}

TEST_CASE_METHOD(Thin, "Unused reservations go back once all is clean, and writes wait for that", "[space]") {
    node->thin.answers_at_once = false;
    REQUIRE((node->write_grain(0, 1) == Status::ok && node->write_grain(0, 0) == Status::ok));
    CHECK(node->thin.unanswered() == 0);
    const Result drained;
    node->volume.drain(drained);
    node->shard.advance(second);
    const Rig::Answer next = node->begin_write(node->volume, grain, 8, 2);
    node->shard.advance(second);
    CHECK(!(drained.came() || next->has_value()));

    node->thin.answer();
    node->shard.settle();
    CHECK((drained.is(Status::ok) && ended(next, Status::ok)));
    CHECK(node->thin.reserved == Grains{1});
}

TEST_CASE_METHOD(Thin, "No flush goes down unless something was reserved", "[space]") {
    store.grains = {0};
    node->thin.sparse = GENERATE(false, true);
    REQUIRE(node->write_grain(0, 1) == Status::ok);
    CHECK(node->flush(node->volume) == Status::ok);
    node->shard.advance(10 * second);
    CHECK(node->thin.flushes == 0);
    CHECK(node->thin.reserves == (node->thin.sparse ? 1 : 0));
}

TEST_CASE_METHOD(Thin, "Pages that are dirty already get their space before a new write does", "[space]") {
    const bool inherited = GENERATE(false, true);
    node->thin.sparse = inherited;
    REQUIRE(node->write(node->volume, 3, 2, 1) == Status::ok);
    REQUIRE(node->write(node->volume, grain, grain, 1) == Status::ok);
    REQUIRE(node->write(node->volume, 2 * grain, grain, 0) == Status::ok);
    if (inherited) restart();
    node->thin.sparse = true;
    node->thin.always_waits = GENERATE(false, true);
    const Operation operation = GENERATE(Operation::write, Operation::write_atomic);
    CHECK(node->run(node->volume, {operation, 7 * grain, 8, filled(8, 2)}).status == Status::no_space);
    CHECK(node->thin.reserved == Grains{0, 1});
    CHECK(node->flush(node->volume) == Status::ok);
}

TEST_CASE_METHOD(Thin, "So does a page that waits for the destage of its older version", "[space]") {
    store.capacity = 1;
    node->thin.sparse = false;
    node->thin.disk.stalled = true;
    REQUIRE(node->write_grain(0, 0) == Status::ok);
    REQUIRE(node->shard.run_until([this] { return node->thin.disk.in_flight() > 0; }));
    REQUIRE(node->write_grain(0, 1) == Status::ok);
    node->thin.sparse = true;
    CHECK(node->write_grain(1, 2) == Status::no_space);
}

TEST_CASE_METHOD(Thin, "Inherited pages that find no space are kept until there is some", "[space]") {
    REQUIRE((node->write_grain(0, 1) == Status::ok && node->flush(node->volume) == Status::ok));
    REQUIRE(node->write_grain(1, 2) == Status::ok);
    restart();
    store.capacity = 1;
    node->thin.refusal = GENERATE(Status::no_space, Status::space_pending);
    CHECK(node->write_grain(0, 3) == Status::ok);
    CHECK(store.medium->read(0)[0] == std::byte{3});
    node->shard.advance(5 * second);
    CHECK(node->shard.recorded.is_raised(cache::destage_failed));

    store.capacity = 3;
    node->shard.advance(5 * second);
    CHECK(store.medium->read(grain)[0] == std::byte{2});
    CHECK(node->write_grain(2, 4) == Status::ok);
    CHECK(node->volume.dirty_pages() == 1);
}

void work_for_a_while(Life& life, Workload& workload) {
    SeededRandom& dice = life.shard.dice;
    for (uint64_t steps = dice.below(300); steps > 0; --steps) {
        if (life.commands.size() < 24) workload.issue();
        if (dice.one_in(3)) life.thin.answer();
        if (dice.one_in(3)) life.shard.advance(dice.one_in(30) ? 2 * second : 500 * microsecond);
        if (dice.one_in(80)) life.volume.set_prepared(dice.one_in(3));
        if (!dice.one_in(60)) continue;
        life.volume.hold([&life](Status status) {
            CHECK(
                (status == Status::ok && life.volume.dirty_pages() == 0 && life.thin.disk.in_flight() == 0));
            life.volume.release(life.shard.dice.one_in(2));
        });
    }
}

TEST_CASE("Every acknowledged write finds its space, through holds and crashes", "[space][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 6U));
    CAPTURE(seed);  // Replay a failure by passing this to --rng-seed.
    CacheFiles files;
    SparseDisk::Store store{.capacity = 60};
    Model model;
    for (uint64_t lives = 0; lives < 8; ++lives) {
        Life life(files, store, seed * 100 + lives);
        life.thin.disk.max_latency = 3 * millisecond;
        life.thin.always_waits = life.shard.dice.one_in(2);
        life.thin.answers_at_once = false;
        Workload workload(model, life, life.volume);
        workload.move_hot_spot();
        work_for_a_while(life, workload);

        life.thin.answers_at_once = true;
        life.thin.answer();
        const auto wait = [&life] {
            REQUIRE(life.shard.run_until([&life] { return life.commands.empty(); }));
        };
        wait();
        if (life.shard.dice.one_in(2)) {
            workload.verify(wait);
            life.shard.advance(10 * second);
            CHECK((life.cache.busy_pages() == 0 && life.thin.reserved.empty()));
            CHECK(free_credits(life.volume.buffers(), PageLease::Purpose::write) == 510);
        }
        REQUIRE(!life.destage_has_failed());
    }
}

}  // namespace
}  // namespace svc::test
