#include "tests/unit/scsi/common.h"

namespace svc::test::requests {
namespace {

using Requests = std::vector<OrderedDisk::Request>;

struct Host : ScsiRig {
    using ScsiRig::ScsiRig;
    ScsiLogin& a = login('a');
};

TEST_CASE_METHOD(Host, "Every size of READ and WRITE finds its blocks") {
    const auto [write_cdb, read_cdb] = GENERATE(table<std::string, std::string>({
        {"0a 000123 00", "08 000123 00"},  // No blocks means 256.
        {"2a 00 00000123 00 0100", "28 00 00000123 00 0100"},
        {"aa 00 00000123 00000100", "a8 00 00000123 00000100"},
        {"8a 00 0000000000000123 00000100", "88 00 0000000000000123 00000100"},
    }));
    const std::string data = numbered(256);
    CHECK(a.run({from_hex(write_cdb), data}) == "good");
    CHECK((stored(0x122, 258) == filled(0) + data + filled(0)));
    CHECK((a.send({from_hex(read_cdb), "", 256 * 512}).in == data));
}

TEST_CASE_METHOD(Host, "A large command runs in pieces") {
    const std::string data = numbered(2 * max_io_sectors + 5);
    CHECK(a.run(write(3, data)) == "good");
    CHECK((a.send(read(3, 2 * max_io_sectors + 5)).in == data));
    CHECK(disk().requests.size() == 6);
}

TEST_CASE("No range that passes the end, or wraps round, reaches the disk") {
    const uint32_t block_bytes = GENERATE(512, 4096);
    constexpr uint64_t sectors = uint64_t{1} << 39;  // 256 TiB.
    const uint64_t blocks = sectors / (block_bytes / 512);
    Host rig(block_bytes, sectors);
    const std::string two(2 * block_bytes, 'x');
    const uint64_t lba = GENERATE_COPY(blocks - 1, blocks, blocks + 1, uint64_t{1} << 61, uint64_t{1} << 63,
                                       UINT64_MAX - 1, UINT64_MAX);
    CAPTURE(block_bytes, lba);
    for (const int opcode : {0x88, 0x8a, 0x8b, 0x8e, 0x8f, 0x90, 0x91, 0x93, 0x9c})
        CHECK(rig.a.run({hex("{:02x} 00 {:016x} 00000002", opcode, lba), two}) == "5/2100");
    CHECK(rig.a.run(unmap({{0, 1}, {lba, 2}})) == "5/2100");
    CHECK(rig.a.run(extended_copy({Host::uid_of(1)}, {{0, 0, 0, 8, 1}, {0, 0, 0, lba, 2}})) == "a/0000");
    CHECK(rig.a.run(extended_copy({Host::uid_of(1)}, {{0, 0, lba, 0, 2}})) == "a/0000");
    if (lba >= blocks) {
        CHECK(rig.a.run({hex("89 00 {:016x} 00000001", lba), two}) == "5/2100");
        CHECK(rig.a.run(get_lba_status(lba)) == "5/2100");
    }
    CHECK(rig.disk().requests.empty());

    CHECK(rig.a.run({hex("8a 00 {:016x} 00000002", blocks - 2), two}) == "good");
    CHECK(rig.stored(sectors - 1) == filled('x'));
    CHECK(rig.a.send({hex("25"), "", 8}).in == hex("ffffffff {:08x}", block_bytes));
    CHECK(rig.a.send(get_lba_status(0, 24)).in ==
          hex("00000014 00000000 0000000000000000 ffffffff 01 000000"));
}

TEST_CASE_METHOD(Host, "Residuals are right in both directions") {
    const auto sizes = [](const ScsiCommand& command) {
        return fmt::format("{} wanted {} moved {}", command.outcome,
                           command.wanted_in_bytes + command.wanted_out_bytes,
                           command.in.size() + command.received_bytes);
    };
    const std::string read_two = read(0, 2).cdb;
    const std::string write_two = write(0, filled('x', 2)).cdb;
    CHECK(sizes(a.send({read_two, "", 4096})) == "good wanted 1024 moved 1024");
    CHECK(sizes(a.send({read_two, "", 700})) == "good wanted 1024 moved 700");
    CHECK(sizes(a.send({read_two, "", 0})) == "good wanted 1024 moved 0");
    CHECK(sizes(a.send({write_two, std::string(700, 'x')})) == "5/0e03 wanted 1024 moved 0");
    CHECK(sizes(a.send({write_two, filled('x')})) == "good wanted 1024 moved 512");
    CHECK(stored(0, 2) == filled('x') + filled(0));
    CHECK(sizes(a.send({write_two, filled('y', 3)})) == "good wanted 1024 moved 1024");
    CHECK(stored(0, 3) == filled('y', 2) + filled(0));
    CHECK(sizes(a.send({write_atomic(0, filled('z', 2)).cdb, filled('z')})) == "5/0e03 wanted 1024 moved 0");
    CHECK(sizes(a.send({hex("12 00 00 0024"), "", 255})) == "good wanted 36 moved 36");
    CHECK(sizes(a.send({hex("12 00 00 00ff"), "", 8})) == "good wanted 96 moved 8");
    CHECK(sizes(a.send(read(default_sectors))) == "5/2100 wanted 0 moved 0");
}

TEST_CASE_METHOD(Host, "What must reach the medium, or come from it, says so to the cache") {
    const auto sent_for = [this](const ScsiRequest& request) {
        disk().requests.clear();
        CHECK(a.run(request) == "good");
        return disk().requests;
    };
    const std::string data = filled('x');
    const OrderedDisk::Request stable_write{Operation::write, 5, 1, true},
        medium_read{Operation::read, 5, 1, true}, flush{Operation::flush, 0, 0, false};
    CHECK(sent_for(write(5, data)) == Requests{{Operation::write, 5, 1, false}});
    CHECK(sent_for(write(5, data, fua)) == Requests{stable_write});
    CHECK(sent_for({hex("28 08 00000005 00 0001"), "", 512}) == Requests{medium_read});
    CHECK(sent_for({hex("2f 00 00000005 00 0001")}) == Requests{medium_read});
    CHECK(sent_for(write_and_verify(5, data)) == Requests{stable_write, medium_read});
    CHECK(sent_for(write_atomic(5, data)) == Requests{{Operation::write_atomic, 5, 1, false}});
    CHECK(sent_for(synchronize_cache()) == Requests{flush});
    CHECK(sent_for({hex("1b 00 0000 00")}) == Requests{flush});
    CHECK(sent_for(select_caching(false)).at(0).operation == Operation::flush);
    CHECK(sent_for(write(5, data)) == Requests{stable_write});
    CHECK(sent_for(write_same(5, 1, data)) == Requests{stable_write});
    CHECK(sent_for(read(5)) == Requests{{Operation::read, 5, 1, false}});
}

TEST_CASE_METHOD(Host, "A disk's faults reach the host with a sense that it acts on rightly") {
    const auto [status, on_read, on_write] = GENERATE(table<Status, std::string, std::string>({
        {Status::medium_error, "3/1100", "3/1401"},
        {Status::offline, "2/0403", "2/0403"},
        {Status::no_space, "7/2707", "7/2707"},
        {Status::space_pending, "2/0414", "2/0414"},
        {Status::failed, "4/4400", "4/4400"},
    }));
    disk().fault = [status = status](const BlockIo&) { return status; };
    CHECK(a.run(read(0)) == on_read);
    CHECK(a.commands.back().in.empty());
    CHECK(a.run(write(0, filled('x'))) == on_write);
    CHECK(a.run(synchronize_cache()) == on_write);
}

TEST_CASE_METHOD(Host, "Data that did not all arrive is not written") {
    ScsiCommand& command = a.submit(write(0, filled('x')));
    command.fails_transfers = true;
    shard.settle();
    CHECK(command.outcome == "b/4b00");
    CHECK(disk().requests.empty());
}

TEST_CASE_METHOD(Host, "A miscompare names the first byte that differs, in either format of sense") {
    std::string data = numbered(max_io_sectors + 2);
    REQUIRE(a.run(write(0, data)) == "good");
    data[max_io_bytes + 600] = '!';
    CHECK(a.send({hex("2f 02 00000000 00 {:04x}", max_io_sectors + 2), data}).sense ==
          hex("f0 00 0e {:08x} 0a 00000000 1d00 00 000000", max_io_bytes + 600));
    REQUIRE(a.run(select_control(true, false)) == "good");
    data[700] = '!';
    CHECK(a.send(compare_and_write(0, data.substr(0, 1024), filled('x', 2))).sense ==
          hex("72 0e 1d00 0000000c 00 0a 80 00 {:016x}", 700));
    CHECK(stored(0, 2) == numbered(2));
}

TEST_CASE_METHOD(Host, "No write comes between a command's read and the write that depends on it") {
    REQUIRE(a.run(write(0, filled('o', 8) + filled('w', 8))) == "good");
    const ScsiRequest first =
        GENERATE(compare_and_write(3, filled('o'), filled('c')), or_write(3, filled(0x10)));
    const auto [rival, result] = GENERATE(table<ScsiRequest, char>({
        {write(2, filled('w', 2)), 'w'},
        {write_atomic(3, filled('w')), 'w'},
        {write_and_verify(3, filled('w')), 'w'},
        {write_same(0, 8, filled('w')), 'w'},
        {write_same(0, 8, filled(0), unmap_bit), 0},
        {unmap({{3, 1}}), 0},
        {extended_copy({uid_of(1)}, {{0, 0, 8, 0, 8}}), 'w'},
    }));
    CAPTURE(number_at(first.cdb, 0, 1), number_at(rival.cdb, 0, 1));
    ScsiLogin& b = login('b');
    disk().hold();
    // A copy has read its source by the time that the other command reads.
    const bool copies = rival.cdb[0] == '\x83';
    const ScsiCommand* second = copies ? &b.send(rival) : nullptr;
    const ScsiCommand& swap = a.send(first);
    if (!copies) second = &b.send(rival);
    while (disk().held() > 0) {
        disk().step();
        shard.settle();
    }
    CHECK(swap.outcome + " " + second->outcome == "good good");
    CHECK(stored(3) == filled(result));
}

TEST_CASE_METHOD(Host, "A COMPARE AND WRITE sees a write that the disk has not finished") {
    disk().hold();
    login('b').send(write(0, filled('w')));
    const ScsiCommand& swap = a.send(compare_and_write(0, filled(0), filled('c')));
    release_all();
    CHECK(swap.outcome == "e/1d00");
}

TEST_CASE_METHOD(Host, "A host that stalls in a COMPARE AND WRITE holds no lock") {
    a.send(stalled(compare_and_write(0, filled(0), filled('c')), GENERATE(0, 1)));
    CHECK(login('b').run(write(0, filled('w'))) == "good");
}

TEST_CASE("A counter that hosts raise by COMPARE AND WRITE loses no step, whatever is aborted") {
    ScsiRig rig;
    SeededRandom dice(Catch::rngSeed() + GENERATE(range(0U, 10U)));
    const std::array hosts{&rig.login('a'), &rig.login('b'), &rig.login('c')};
    const auto sector_of = [](int count) { return fmt::format("{:<512}", count); };
    REQUIRE(hosts[0]->run(write(0, sector_of(0))) == "good");
    rig.disk().hold();
    std::vector<std::pair<int, const ScsiCommand*>> attempts;
    for (int step = 0; step < 600; ++step) {
        ScsiLogin& host = *hosts[dice.below(hosts.size())];
        const int seen = std::stoi(rig.stored(0));
        if (dice.one_in(4))
            attempts.emplace_back(seen,
                                  &host.submit(compare_and_write(0, sector_of(seen), sector_of(seen + 1))));
        else if (dice.one_in(20))
            host.manage(Function::abort_task_set);
        else if (dice.one_in(2))
            rig.disk().step();
        else
            rig.shard.settle();
    }
    rig.release_all();
    std::set<int> won;
    for (const auto& [from, attempt] : attempts)
        if (attempt->outcome == "good") CHECK(won.insert(from).second);
    CHECK(won.size() > 10);
    const auto writes =
        std::ranges::count(rig.disk().requests, Operation::write, &OrderedDisk::Request::operation);
    CHECK(std::stoi(rig.stored(0)) == writes - 1);
}

TEST_CASE_METHOD(Host, "UNMAP and WRITE SAME change exactly the blocks named") {
    REQUIRE(a.run(write(0, filled('x', 12))) == "good");
    CHECK(a.run(unmap({{1, 2}, {0, 0}, {4, 1}})) == "good");
    CHECK(a.run(write_same(6, 1, filled(0), unmap_bit)) == "good");
    CHECK(a.run(write_same(7, 2, filled('s'), unmap_bit)) == "good");  // Unmapped, it would read as zeros.
    constexpr uint8_t no_data = 0x01;
    CHECK(a.run(write_same(10, 1, "", no_data)) == "good");
    std::string firsts;
    for (uint64_t sector = 0; sector < 12; ++sector)
        firsts += stored(sector)[0] == 0 ? '0' : stored(sector)[0];
    CHECK(firsts == "x00x0x0ssx0x");
    CHECK(
        a.send(get_lba_status(5, 8 + 3 * 16)).in ==
        hex("00000034 00000000 {:016x} 00000001 00000000 {:016x} 00000001 01000000 {:016x} 00000005 00000000",
            5, 6, 7));
}

TEST_CASE_METHOD(Host, "UNMAP joins descriptors that follow on from each other") {
    CHECK(a.run(unmap({{9, 0}, {1, 2}, {3, 0}, {3, 4}, {8, 1}, {0, 0}})) == "good");
    CHECK(disk().requests == std::vector<OrderedDisk::Request>{{Operation::unmap, 1, 6, false},
                                                               {Operation::unmap, 8, 1, false}});
}

struct TwoDisks : Host {
    explicit TwoDisks(uint32_t block_bytes = 512) {
        add_disk(2, block_bytes);
        server.map(1, 1, 2);
        server.map(2, 1, 2);
        a.attentions(1);
        REQUIRE(a.run(write(0, data)) == "good");
    }

    const std::string data = numbered(5000);
    const std::vector<std::string> both{uid_of(1), uid_of(2)};
};

TEST_CASE_METHOD(TwoDisks, "EXTENDED COPY copies between disks, and reports its progress") {
    CHECK(a.run(extended_copy(both, {{0, 1, 0, 3, 5000}, {1, 0, 4, 9000, 1}})) == "good");
    CHECK((stored(2, 5002, 2) == filled(0) + data + filled(0)));
    CHECK(stored(9000) == stored(1));
    CHECK(a.send({hex("84 00 01 00000000000000 000000ff"), "", 255}).in ==
          hex("00000008 01 0002 00 {:08x}", 5001 * 512));
}

TEST_CASE_METHOD(TwoDisks, "A copy onto its own source moves what was there before") {
    const auto [from, to] = GENERATE(table<uint64_t, uint64_t>({{0, 7}, {7, 0}}));
    CHECK(a.run(extended_copy(both, {{0, 0, from, to, 4993}})) == "good");
    CHECK((stored(to, 4993) == data.substr(from * 512, size_t{4993} * 512)));
}

TEST_CASE("A copy between block sizes must be of whole blocks") {
    TwoDisks rig(4096);
    CHECK(rig.a.run(extended_copy(rig.both, {{0, 1, 1, 2, 9}})) == "a/260a");
    CHECK(rig.a.run(extended_copy(rig.both, {{0, 1, 1, 2, 16}})) == "good");
    CHECK(rig.stored(16, 16, 2) == rig.stored(1, 16));
}

TEST_CASE_METHOD(TwoDisks, "A disk that a host may not see is, to its copies, one that does not exist") {
    ScsiLogin& c = login('c');
    const uint16_t source = GENERATE(0, 1);
    const CopySegment segment{source, static_cast<uint16_t>(1 - source), 0, 0, 1};
    const ScsiCommand& hidden = c.send(extended_copy(both, {segment}));
    CHECK(hidden.outcome == "a/0d02");
    CHECK(hidden.sense == c.send(extended_copy({uid_of(1), uid_of(9)}, {segment})).sense);
    CHECK(disk(2).requests.empty());
}

TEST_CASE_METHOD(TwoDisks, "A copy obeys the reservations and the write protection of the other disk") {
    ScsiLogin& b = login('b');
    b.attentions(1);
    REQUIRE(b.run(on_lun(1, select_control(false, true))) == "good");
    CHECK(a.run(extended_copy(both, {{0, 1, 0, 0, 1}})) == "7/2702");
    REQUIRE(b.run(on_lun(1, {hex("16")})) == "good");
    CHECK(a.run(extended_copy(both, {{0, 1, 0, 0, 1}})) == "conflict");
    CHECK(a.run(extended_copy(both, {{1, 0, 0, 0, 1}})) == "conflict");
    CHECK(disk(2).writes + disk(2).reads == 0);
}

TEST_CASE_METHOD(TwoDisks, "A copy under way stops when its host loses the other disk") {
    ScsiLogin& b = login('b');
    b.attentions(1);
    const bool reads_it = GENERATE(false, true);
    const bool fenced = GENERATE(false, true);
    disk(2).hold();
    const ScsiCommand& copy = a.send(extended_copy(both, {{reads_it, !reads_it, 0, 0, 5000}}));
    if (fenced)
        REQUIRE(b.run(on_lun(1, {hex("16")})) == "good");
    else
        server.unmap(1, 1, [] {});
    release_all();
    CHECK(copy.outcome == (fenced ? "conflict" : "a/0d02"));
    CHECK(disk(2).requests.size() == 1);
}

}  // namespace
}  // namespace svc::test::requests
