#include <catch2/catch.hpp>

#include "core/error.h"
#include "tests/unit/cache/pair_rig.h"
#include "tests/unit/cache/sparse_disk.h"

namespace svc::test {
namespace {

namespace wire = cache::wire;
using Answer = Rig::Answer;
constexpr uint64_t mirrored_sectors = 1 << 16;
constexpr auto for_writing = PageLease::Purpose::write;

struct MirrorNode : PairedRig {
    MirrorNode(CacheFiles& files, const std::shared_ptr<Medium>& medium)
        : PairedRig(files, 1), disk(shard, mirrored_sectors, medium) {}

    Answer ask(Request request, cache::Volume* other = nullptr) {
        return begin(other != nullptr ? *other : volume, std::move(request));
    }
    Answer ask_write(uint64_t sector, uint64_t sectors, uint8_t fill, bool fua = false) {
        return ask({Operation::write, sector, sectors, filled(sectors, fill), fua});
    }
    std::shared_ptr<std::optional<Status>> stand_down(bool discard) {
        auto result = std::make_shared<std::optional<Status>>();
        volume.stand_down(discard, [result](Status status) { *result = status; });
        return result;
    }
    void serve_alone() {
        mirror.go_alone();
        volume.take_over();
        mirror.discard_copies();
    }

    MemoryDisk disk;
    cache::Volume& volume = cache.add_volume(disk, {.serial = 1});
};

// `a` serves alone, and `b` has started.
struct Unpaired {
    Unpaired() { a->serve_alone(); }

    void restart(std::unique_ptr<MirrorNode>& node) {
        node.reset();
        node = std::make_unique<MirrorNode>(files[&node == &a ? 0 : 1], medium);
    }
    void pass(Nanos time = 0) const {
        run_until(
            {a.get(), b.get()}, [] { return false; }, time);
    }
    void join() {
        attach(*a, *b);
        synchronized = false;
        a->mirror.synchronize([this] { synchronized = true; });
        pass();
    }
    void pair() {
        join();
        REQUIRE(synchronized);
        a->mirror.set_write_back(true);
        b->mirror.set_write_back(true);
    }
    Rig::Outcome await(const Answer& answer) const {
        REQUIRE(run_until(
            {a.get(), b.get()}, [&answer] { return answer->has_value(); }, 60 * second));
        return answer->value_or(Rig::Outcome{});
    }
    void write(MirrorNode& node, uint64_t sector, uint64_t sectors, uint8_t fill) const {
        REQUIRE(await(node.ask_write(sector, sectors, fill)).status == Status::ok);
    }
    bool shows(MirrorNode& node, uint64_t sector, uint64_t sectors, uint8_t fill) const {
        return await(node.ask({Operation::read, sector, sectors})).data == filled(sectors, fill);
    }
    void fail_over() {
        a.reset();
        b->link.set_stalled(false);
        pass();
        b->serve_alone();
    }
    bool stored(uint64_t sector, uint8_t fill) const { return medium->read(sector)[0] == std::byte{fill}; }

    PairFiles files;
    std::shared_ptr<Medium> medium = std::make_shared<Medium>();
    std::unique_ptr<MirrorNode> a = std::make_unique<MirrorNode>(files[0], medium);
    std::unique_ptr<MirrorNode> b = std::make_unique<MirrorNode>(files[1], medium);
    bool synchronized = false;
};

struct Paired : Unpaired {
    Paired() { pair(); }
};

TEST_CASE_METHOD(Paired, "A hold ends only once the partner has no copy to replay", "[mirror][hold]") {
    write(*a, 0, 8, 1);
    b->link.set_stalled(true);
    const bool in_outbox = GENERATE(false, true);
    if (in_outbox) a->ask_write(8, 8, 2);
    const Result held;
    a->volume.hold(held);
    pass(second);
    CHECK(!held.came());
    b->link.set_stalled(false);
    pass(second);
    CHECK(held.is(Status::ok));
    CHECK(stored(0, 1));
    CHECK(stored(8, 2) == in_outbox);
    CHECK(b->cache.busy_pages() == 0);
}

TEST_CASE_METHOD(Paired, "Standing down ends a hold and what it holds up", "[mirror][hold]") {
    write(*a, 0, 8, 1);
    const bool granted = GENERATE(false, true);
    const Result held;
    a->volume.hold(held);
    if (granted) pass(second);
    const Answer late = a->ask_write(0, 8, 2);
    const auto stood_down = a->stand_down(false);
    pass(second);
    CHECK(held.is(granted ? Status::ok : Status::offline));
    CHECK(*stood_down == Status::ok);
    CHECK(ended(late, Status::offline));

    a->volume.release(false);
    a->volume.take_over();
    CHECK(shows(*a, 0, 8, 1));
}

TEST_CASE_METHOD(Paired, "An idle volume cannot be held", "[mirror][hold]") {
    const Result held;
    b->volume.hold(held);
    pass();
    CHECK(held.is(Status::offline));
}

TEST_CASE_METHOD(Paired, "A write in the outbox keeps its reservation, or gets one late", "[mirror][space]") {
    SparseDisk::Store store{.capacity = 2};
    SparseDisk thin(a->shard, mirrored_sectors, store);
    cache::Volume& volume = a->cache.add_volume(thin, {.serial = 2});
    volume.take_over();
    thin.sparse = GENERATE(false, true);
    REQUIRE(await(a->begin_write(volume, 0, 8, 1)).status == Status::ok);
    b->link.set_stalled(true);
    const Answer on_its_way = a->begin_write(volume, 64, 8, 2);
    pass(5 * second);
    REQUIRE(volume.dirty_pages() == 0);
    thin.sparse = true;
    const Answer one_too_many = a->begin_write(volume, 128, 8, 3);
    pass();
    b->link.set_stalled(false);
    CHECK(await(on_its_way).status == Status::ok);
    CHECK(await(one_too_many).status == Status::no_space);
    pass(5 * second);
    CHECK(store.grains == std::set<uint64_t>{0, 1});
}

TEST_CASE_METHOD(Unpaired, "A lone node writes through, and an idle volume refuses requests", "[mirror]") {
    write(*a, 0, 8, 1);
    CHECK(stored(0, 1));
    CHECK(a->cache.dirty_pages() == 0);
    CHECK(b->volume.online());
    CHECK(await(b->ask({Operation::read, 0, 8})).status == Status::offline);

    CacheFiles small;
    CHECK_THROWS_WITH(PairedRig(small, 1), Catch::Contains("raise cache.size"));
}

TEST_CASE_METHOD(Paired, "Until its ack a write is neither answered, read nor destaged", "[mirror]") {
    write(*a, 800, 8, 9);
    a->link.set_stalled(true);
    const Answer first = a->ask_write(0, 8, 1);
    const Answer between = a->ask({Operation::read, 0, 8});
    const Answer later = a->ask_write(0, 8, 2);
    CHECK(shows(*a, 800, 8, 9));
    pass(10 * second);
    CHECK_FALSE((*first || *between || *later));
    CHECK(stored(0, 0));

    a->link.set_stalled(false);
    CHECK(await(between).data == filled(8, 1));
    CHECK(await(later).status == Status::ok);
    CHECK(shows(*a, 0, 8, 2));
}

TEST_CASE_METHOD(Paired, "Writes to parts of a page add up in its copy", "[mirror]") {
    write(*a, 1, 2, 1);
    write(*a, 5, 9, 2);
    CHECK(b->mirror.copies_of(1) == 2);
    CHECK(b->cache.dirty_pages() == 0);
    if (GENERATE(false, true)) {
        b->memory.dump();
        b->memory.remove();
        restart(b);
    }
    fail_over();
    CHECK(b->cache.dirty_pages() == 2);
    CHECK((shows(*b, 0, 1, 0) && shows(*b, 1, 2, 1) && shows(*b, 3, 2, 0) && shows(*b, 5, 9, 2)));
    pass();
    CHECK(stored(13, 2));  // With no time passing: at full speed.
}

TEST_CASE_METHOD(Paired, "A write of many messages is committed whole or not at all", "[mirror]") {
    write(*a, 3, 8, 1);
    a->ask_write(3, max_io_sectors, 2);
    b->shard.settle();  // It gets what the link had room for.
    REQUIRE(b->cache.busy_pages() > 2);
    if (GENERATE(false, true)) restart(b);
    fail_over();
    CHECK((shows(*b, 3, 8, 1) && shows(*b, 11, 2000, 0)));
    pass(second);
    CHECK(b->cache.busy_pages() == 0);
}

TEST_CASE_METHOD(Paired, "The release of a page spares the copy of a newer write", "[mirror]") {
    write(*a, 0, 8, 1);
    a->link.set_stalled(true);
    const Answer newer = a->ask_write(0, 4, 2);
    pass();
    const bool ack_in_same_turn = GENERATE(false, true);
    a->start(a->volume, {.operation = Operation::flush,
                         .done = [&](const Rig::Outcome&) { a->link.set_stalled(!ack_in_same_turn); }});
    pass();
    REQUIRE(stored(0, 1));
    a->link.set_stalled(false);
    REQUIRE(await(newer).status == Status::ok);
    pass();
    fail_over();
    CHECK((shows(*b, 0, 4, 2) && shows(*b, 4, 4, 1)));
}

TEST_CASE_METHOD(Paired, "One turn's acks and releases are one message each", "[mirror]") {
    for (uint64_t page = 0; page < 50; ++page) a->ask_write(page * 8, 8, 1);
    pass();
    CHECK(b->link.messages_sent == 1);
    a->ask({Operation::flush});
    pass();
    CHECK(a->link.messages_sent == 51);
    CHECK(b->cache.busy_pages() == 0);
}

TEST_CASE_METHOD(Paired, "Nothing goes round the cache while the partner may have an older copy",
                 "[mirror]") {
    write(*a, 0, 8, 1);
    b->link.set_stalled(true);
    if (GENERATE(false, true)) await(a->ask({Operation::flush}));
    Rig::Request request{GENERATE(Operation::unmap, Operation::write_atomic, Operation::write), 0, 8};
    if (request.operation != Operation::unmap) request.data = filled(8, 0);
    a->volume.set_write_through(true);
    const Answer answer = a->ask(request);
    pass(10 * second);
    CHECK(stored(0, 1));

    SECTION("until it has acked the release") { b->link.set_stalled(false); }
    SECTION("or is unlisted") {
        b.reset();
        pass(10 * second);
        CHECK(stored(0, 1));
        a->mirror.go_alone();
    }
    CHECK(await(answer).status == Status::ok);
    CHECK(stored(0, 0));
}

TEST_CASE_METHOD(Paired, "A write that outlives the pairing is answered once it is stable", "[mirror]") {
    b->link.set_stalled(true);
    const Answer sent = a->ask_write(0, 8, 1);
    b.reset();
    pass();
    const Answer unsent = a->ask_write(4, 8, 2);
    a->disk.stalled = true;
    a->mirror.go_alone();
    pass(10 * second);
    CHECK_FALSE((*sent || *unsent));
    a->disk.stalled = false;
    CHECK((await(sent).status == Status::ok && await(unsent).status == Status::ok));
    CHECK((stored(0, 1) && stored(4, 2)));
}

TEST_CASE_METHOD(Paired, "A write whose ack comes while destage fails gets the back end's error",
                 "[mirror]") {
    write(*a, 0, 8, 1);
    a->link.set_stalled(true);
    const Answer answer = a->ask_write(80, 8, 2);
    a->disk.fault = [](const BlockIo&) { return Status::failed; };
    REQUIRE(await(a->ask({Operation::flush})).status == Status::failed);
    a->link.set_stalled(false);
    CHECK(await(answer).status == Status::failed);
    CHECK(await(a->ask({Operation::flush})).status == Status::failed);

    const auto refused = a->stand_down(false);
    pass(10 * second);
    CHECK(*refused == Status::failed);
    CHECK(shows(*a, 0, 8, 1));

    a->disk.fault = nullptr;
    pass(10 * second);
    CHECK(b->cache.busy_pages() == 0);
}

TEST_CASE_METHOD(Paired, "With a UPS, FUA and flushes wait for the back end only outside write-back",
                 "[mirror]") {
    const bool ups = GENERATE(false, true);
    a->cache.set_power_protected(ups);
    await(a->ask_write(0, 8, 1, true));
    CHECK(stored(0, 1) != ups);
    write(*a, 80, 8, 2);
    await(a->ask({Operation::flush}));
    CHECK(stored(80, 2) != ups);

    a->disk.stalled = true;
    write(*a, 160, 8, 3);
    a->mirror.go_alone();
    const Answer flush = a->ask({Operation::flush});
    pass(second);
    CHECK_FALSE(*flush);
}

TEST_CASE("With a UPS, a single node's FUA and flushes stay in the cache", "[cache]") {
    CacheFiles files;
    Rig rig(files);
    MemoryDisk disk(rig.shard, mirrored_sectors);
    cache::Volume& volume = rig.cache.add_volume(disk, {.serial = 1});
    rig.cache.set_power_protected(true);
    CHECK(rig.write(volume, 0, 8, 1, true) == Status::ok);
    CHECK(rig.flush(volume) == Status::ok);
    CHECK(disk.writes == 0);
}

TEST_CASE_METHOD(Paired, "A vdisk that comes back shows none of its old pages", "[mirror]") {
    write(*a, 0, 16, 1);
    b->link.set_stalled(true);
    const auto down = a->stand_down(false);
    CHECK(await(a->ask({Operation::read, 0, 8})).status == Status::offline);
    pass(10 * second);
    CHECK_FALSE(*down);
    b->link.set_stalled(false);
    pass();
    REQUIRE(*down == Status::ok);

    b->volume.take_over();
    write(*b, 0, 8, 2);
    await(b->ask({Operation::flush}));
    write(*b, 8, 4, 3);
    b.reset();
    pass();
    a->serve_alone();
    CHECK((shows(*a, 0, 8, 2) && shows(*a, 8, 4, 3) && shows(*a, 12, 4, 1)));
}

TEST_CASE_METHOD(Paired, "Only the owner ends a copy", "[mirror]") {
    write(*a, 0, 8, 1);
    b->cache.remove_volume(1, [] {});
    a->ask_write(8, 8, 1);
    pass();
    CHECK(b->mirror.copies_of(1) == 2);

    a->ask_write(16, 8, 1);
    const auto down = a->stand_down(true);
    pass();
    CHECK(*down == Status::ok);
    CHECK(b->cache.busy_pages() == 0);
    CHECK(a->disk.writes == 0);

    a->volume.take_over();
    write(*a, 0, 8, 2);
    CHECK(await(a->ask({Operation::flush})).status == Status::ok);
    write(*a, 0, 8, 3);
    a->cache.remove_volume(1, [] {});
    pass();
    CHECK(b->cache.busy_pages() == 0);
}

TEST_CASE_METHOD(Unpaired, "An owner keeps to what the smaller cache can hold", "[mirror]") {
    a->memory.remove();
    files[0].options.bytes *= 2;
    restart(a);
    a->serve_alone();
    const size_t whole = free_credits(a->volume.buffers(), for_writing);
    pair();
    b->volume.take_over();
    CHECK(free_credits(a->volume.buffers(), for_writing) == b->mirror.capacity());
    CHECK(free_credits(b->volume.buffers(), for_writing) == b->mirror.capacity() + 1);
    CHECK(free_credits(a->cache.forward_buffers(), for_writing) * page_bytes >= 2 << 20);
    a->mirror.go_alone();
    CHECK(free_credits(a->volume.buffers(), for_writing) == whole);
}

// `a` has started again, with more dirty pages than half a cache, and cannot destage them yet.
struct Burdened : Paired {
    Burdened() {
        a->disk.stalled = true;
        MemoryDisk other_disk(b->shard, mirrored_sectors);
        other_disk.stalled = true;
        cache::Volume& other = b->cache.add_volume(other_disk, {.serial = 2});
        other.take_over();
        write(*a, 0, 2000, 1);
        await(b->ask({Operation::write, 0, 2000, filled(2000, 2)}, &other));
        other_disk.lose_power();
        restart(b);
        restart(a);
        second_disk.emplace(a->shard, mirrored_sectors).stalled = a->disk.stalled = true;
        a->mirror.go_alone();
        a->cache.add_volume(*second_disk, {.serial = 2}).take_over();
        a->serve_alone();
        REQUIRE(a->cache.dirty_pages() == 500);
    }

    std::optional<MemoryDisk> second_disk;
};

TEST_CASE_METHOD(Burdened, "A joiner is sent the dirty pages once they fit", "[mirror]") {
    join();
    pass(10 * second);
    CHECK_FALSE(synchronized);
    CHECK(b->cache.busy_pages() == 0);

    second_disk->stalled = false;
    SECTION("and can then take over") {
        pass(second);
        CHECK(synchronized);
        CHECK(b->mirror.copies_of(1) == 250);
        second_disk.reset();
        fail_over();
        CHECK(shows(*b, 0, 2000, 1));
    }
    SECTION("and drops them as they are destaged") {
        a->link.set_stalled(true);
        pass(second);
        a->disk.stalled = false;
        pass(second);
        CHECK_FALSE(synchronized);
        CHECK(b->cache.busy_pages() == 0);
    }
    SECTION("unless the pairing ends first") {
        a->link.set_stalled(true);
        pass(second);
        a->mirror.go_alone();
        pass(second);
        CHECK_FALSE(synchronized);
    }
}

TEST_CASE_METHOD(Burdened, "Stranded pages that do not fit a joiner stop no other pool", "[mirror]") {
    for (MemoryDisk* disk : {&a->disk, &*second_disk}) disk->stalled = disk->is_online = false;
    pass(second);
    join();
    MemoryDisk healthy(a->shard, mirrored_sectors);
    cache::Volume& volume = a->cache.add_volume(healthy, {.serial = 3, .pool = 1});
    volume.take_over();
    CHECK(await(a->ask({Operation::write, 0, 2048, filled(2048, 3)}, &volume)).status == Status::ok);
    CHECK_FALSE(synchronized);

    a->disk.is_online = second_disk->is_online = true;
    pass(10 * second);
    CHECK(synchronized);
}

TEST_CASE_METHOD(Paired, "Damage is reported at every start until the copies are discarded", "[mirror]") {
    write(*a, 0, 16, 1);
    a.reset();
    uint32_t frame = 0;
    while (b->memory.slice(0).descriptor(frame).sequence == 0) ++frame;
    const bool owner_unknown = GENERATE(false, true);
    if (owner_unknown) {
        b->memory.slice(0).describe(frame, 1, 0, cache::all_sectors);
        auto& descriptor = const_cast<cache::Descriptor&>(b->memory.slice(0).descriptor(frame));
        ++descriptor.sequence;  // As if the header had lost a write.
        descriptor.crc = descriptor.checksum();
    } else {
        b->memory.slice(0).frame(frame)[100] ^= std::byte{1};
    }
    for (int start = 0; start < 3; ++start) {
        restart(b);
        CHECK(b->damage.owner_unknown == owner_unknown);
        CHECK(b->damage.vdisks.size() == (owner_unknown ? 0 : 1));
        CHECK(b->mirror.copies_of(1) == 1);
    }
    b->mirror.discard_copies();
    CHECK(b->cache.busy_pages() == 0);
    restart(b);
    CHECK_FALSE(b->damage.any());
}

template <class Header>
Bytes message(const Header& header, size_t data_bytes = 0) {
    Bytes bytes(bytes_of(header).begin(), bytes_of(header).end());
    bytes.resize(bytes.size() + data_bytes);
    return bytes;
}

Bytes write_message(uint64_t sector, uint32_t sectors, size_t data_bytes) {
    auto write = wire::make<wire::Write>(wire::Kind::write);
    write.sector.set(sector);
    write.sectors.set(sectors);
    return message(write, data_bytes);
}

TEST_CASE_METHOD(Paired, "Malformed messages are refused", "[mirror]") {
    auto ack = wire::make<wire::Ack>(wire::Kind::ack);
    ack.messages.set(1);
    auto early = wire::make<wire::Release>(wire::Kind::release);
    early.up_to.set(1);
    auto pages = wire::make<wire::Pages>(wire::Kind::pages);
    pages.count.set(1);
    const auto release = wire::make<wire::Release>(wire::Kind::release);
    Bytes more = write_message(0, 0, 512);
    more[0] = std::byte{static_cast<uint8_t>(wire::Kind::more)};
    for (const Bytes& bad :
         {Bytes{}, Bytes(3), Bytes(64), message(ack), message(early, sizeof(wire::Range)), message(release),
          message(release, sizeof(wire::Range) + 1), message(pages), message(pages, page_bytes), more,
          write_message(0, 0, 0), write_message(0, 1, 513), write_message(0, max_io_sectors + 1, 512),
          write_message(UINT64_MAX, 1, 512)})
        CHECK_FALSE(b->mirror.on_message(bad));
    CHECK(b->cache.busy_pages() == 0);

    SECTION("a write inside another") {
        CHECK(b->mirror.on_message(write_message(0, 2, 512)));
        CHECK_FALSE(b->mirror.on_message(write_message(8, 1, 512)));
    }
    SECTION("more than its credits allow") {
        uint64_t taken = 0;
        while (b->mirror.on_message(write_message(taken * page_sectors, 1, 512))) ++taken;
        CHECK(taken == b->mirror.capacity());
    }
    SECTION("anything after the pairing") {
        b->mirror.detach();
        CHECK_FALSE(b->mirror.on_message(write_message(0, 1, 512)));
    }
}

}  // namespace
}  // namespace svc::test
