// What a logical unit says of itself, and that it is so.
#include "tests/unit/scsi/common.h"

namespace svc::test::requests {
namespace {

struct UnitHosts : ScsiRig {
    using ScsiRig::ScsiRig;
    ScsiLogin& a = login('a');
    ScsiLogin& b = login('b');
};

TEST_CASE("Each limit of the Block Limits page is met, and one block more is refused") {
    const uint32_t block = GENERATE(512, 4096);
    UnitHosts rig(block, uint64_t{1} << 30);
    const std::string page = rig.a.send(vpd_page(0xb0)).in;
    REQUIRE(page.size() == 64);
    const auto limit_at = [&](size_t offset, size_t size) {
        return static_cast<uint32_t>(number_at(page, offset, size));
    };
    const auto zeros = [&](uint32_t blocks) { return std::string(size_t{blocks} * block, 0); };
    const auto holds = [&](uint32_t limit, const char* refusal,
                           const std::function<ScsiRequest(uint32_t)>& request) {
        CAPTURE(limit);
        CHECK(rig.a.run(request(limit)) == "good");
        CHECK(rig.a.run(request(limit + 1)) == refusal);
    };
    holds(limit_at(5, 1), "5/2400", [&](uint32_t n) {
        return ScsiRequest{hex("89 00 {:016x} {:08x}", 0, n), zeros(2 * n)};
    });
    holds(limit_at(8, 4), "5/2400",
          [&](uint32_t n) { return ScsiRequest{hex("8f 00 {:016x} {:08x}", 0, n)}; });
    holds(limit_at(8, 4), "5/2400", [&](uint32_t n) {
        return ScsiRequest{hex("88 00 {:016x} {:08x}", 0, n), "", block};
    });
    holds(limit_at(20, 4), "5/2600", [&](uint32_t n) { return unmap({{0, 1}, {8, n - 1}}); });
    holds(limit_at(24, 4), "5/2600", [&](uint32_t n) { return unmap(std::vector<Extent>(n, {0, 1})); });
    holds(limit_at(36, 8), "5/2400", [&](uint32_t n) { return write_same(0, n, zeros(1), unmap_bit); });
    holds(limit_at(44, 4), "5/2400", [&](uint32_t n) {
        return ScsiRequest{hex("9c 00 {:016x} {:08x}", 1, n), zeros(n)};
    });
    CHECK(limit_at(44, 4) * block == rig.disk().atomic_sectors * 512);
    CHECK(limit_at(28, 4) * block == rig.disk().grain_sectors * 512);
    CHECK(limit_at(4, 1) == 1);  // WSNZ.
    CHECK(rig.a.run(write_same(0, 0, zeros(1))) == "5/2400");

    const std::string capacity = rig.a.send({hex("9e 10 0000000000000000 00000020"), "", 32}).in;
    CHECK((number_at(capacity, 0, 8) + 1) * block == uint64_t{512} << 30);
    CHECK(number_at(capacity, 8, 4) << number_at(capacity, 13, 1) == 4096);
    CHECK(number_at(capacity, 14, 1) == 0xc0);
}

TEST_CASE_METHOD(UnitHosts, "The limits of EXTENDED COPY are those that it reports") {
    const std::string limits = a.send({hex("84 03 0000000000000000 000000ff"), "", 255}).in;
    const auto copy = [&](size_t targets, size_t segments) {
        return a.run(extended_copy(std::vector(targets, uid_of(1)),
                                   std::vector<CopySegment>(segments, {0, 0, 0, 8, 1})));
    };
    const size_t targets = number_at(limits, 8, 2), segments = number_at(limits, 10, 2);
    CHECK(copy(targets, segments) == "good");
    CHECK(copy(targets + 1, segments) == "5/2606");
    CHECK(copy(targets, segments + 1) == "5/2608");
}

TEST_CASE_METHOD(UnitHosts, "A disk claims nothing that its device cannot do") {
    disk().atomic_sectors = disk().grain_sectors = 0;
    CHECK(a.send(vpd_page(0xb2)).in == hex("00 b2 0004 00000000"));
    const std::string limits = a.send(vpd_page(0xb0)).in;
    CHECK(number_at(limits, 20, 8) + number_at(limits, 44, 4) == 0);
    CHECK(a.run(unmap({{0, 1}})) == "5/2000");
    CHECK(a.run(write_atomic(0, filled('x'))) == "5/2000");
    CHECK(a.run(write_same(0, 1, filled(0), unmap_bit)) == "5/2400");
}

TEST_CASE_METHOD(UnitHosts, "A host is told to flush even while the cache is off, as it may be turned on") {
    disk().cached = false;
    CHECK(number_at(a.send(vpd_page(0x86)).in, 6, 1) == 0);
    CHECK(number_at(a.send(mode_sense(0x08)).in, 6, 1) == 0x04);

    // A host that will not flush says so, and that outlasts the change.
    REQUIRE(a.run(select_caching(false)) == "good");
    disk().cached = true;
    REQUIRE(a.run(write(0, filled('x'))) == "good");
    CHECK(disk().requests.back().fua);
}

TEST_CASE_METHOD(UnitHosts, "The commands and pages that are listed are the ones that run") {
    if (GENERATE(false, true)) disk().atomic_sectors = disk().grain_sectors = 0;
    const std::string list = a.send({hex("a3 0c 00 00 0000 0000ffff"), "", 0xffff}).in;
    std::set<uint64_t> listed, running;
    for (size_t at = 4; at < list.size(); at += 8) listed.insert(number_at(list, at, 1));
    for (uint64_t opcode = 0; opcode < 256; ++opcode)
        if (a.run({hex("{:02x}", opcode)}) != "5/2000") running.insert(opcode);
    CHECK(listed == running);

    std::string answering;
    for (int page = 0; page < 256; ++page)
        if (a.run(vpd_page(page)) == "good") answering += static_cast<char>(page);
    CHECK(a.send(vpd_page(0)).in.substr(4) == answering);
}

TEST_CASE_METHOD(UnitHosts, "A disk has one identity on every path, and each path names its port") {
    const std::string naa = hex("01 03 00 10") + uid_of(1);
    const auto start_of_page = [](ScsiLogin& host) { return host.send(vpd_page(0x83)).in.substr(4, 36); };
    CHECK(start_of_page(a) == naa + hex("51 94 00 04 00000001 51 95 00 04 00000001"));
    CHECK(start_of_page(login('c')) == naa + hex("41 94 00 04 00000003 41 95 00 04 00000001"));
    CHECK(a.send(vpd_page(0x80)).in.substr(4) == "60000000000000000000000000000001");
    CHECK(a.send({hex("a3 0a 00000000 000000ff"), "", 255}).in ==
          hex("00000014 00 03 0001 000000 03 00000001 00000002 00000003"));
    // A short allocation cuts the data and not its length field.
    CHECK(a.send({hex("12 01 b0 0004"), "", 4}).in == hex("00 b0 003c"));
}

TEST_CASE_METHOD(UnitHosts, "LUN 0 answers with nothing mapped to it, and large LUNs in both forms") {
    server.unmap(1, 0, [] {});
    CHECK(a.send(inquiry()).in.at(0) == 0x7f);
    CHECK(a.send(report_luns()).in == hex("00000008 00000000 0000000000000000"));
    CHECK(a.run(read(0)) == "5/2500");
    CHECK(number_at(a.send({hex("03 00 0000 ff"), "", 255}).in, 12, 2) == 0x2500);

    const uint32_t lun = GENERATE(300, scsi::max_lun);
    server.map(1, lun, 1);
    CHECK(a.send(report_luns()).in == hex("00000008 00000000 {:04x} 000000000000", lun));
    CHECK(a.attentions(lun) == "6/2900");
    CHECK(a.run(on_lun(lun, read(0))) == "good");
    CHECK(a.run(on_lun(0x4000 | lun, read(0))) == "good");
    CHECK(a.run(on_lun(0x8000 | lun, read(0))) == "5/2500");
    CHECK(b.run(on_lun(lun, read(0))) == "5/2500");
}

TEST_CASE_METHOD(UnitHosts, "Every change is announced once on every path, a reset first") {
    ScsiLogin& second_path = fresh_login('a', other_iscsi_port);
    server.disk_resized(1);
    server.disk_cache_mode_changed(1);
    add_disk(2);
    server.map(1, 1, 2);
    CHECK(a.run(inquiry()) == "good");
    CHECK(a.run(write(0, filled('x'))) == "6/2a09");
    CHECK(disk().requests.empty());
    CHECK(a.attentions() == "6/3f03 6/3f0e");
    CHECK(second_path.attentions() == "6/2900 6/2a09 6/3f03 6/3f0e");
    CHECK(b.attentions() == "6/2a09 6/3f03");

    server.unmap(1, 1, [] {});
    CHECK(a.run(report_luns()) == "good");
    CHECK(a.attentions().empty());
    CHECK(number_at(second_path.send({hex("03 00 0000 ff"), "", 255}).in, 12, 2) == 0x3f0e);
    CHECK(second_path.attentions().empty());
}

TEST_CASE_METHOD(UnitHosts,
                 "Modes are shared, announced to the others, and put back by a reset unless saved") {
    const bool save = GENERATE(false, true);
    CHECK(a.run(select_control(false, true, save)) == "good");
    CHECK(a.attentions() + "," + b.attentions() == ",6/2a01");
    CHECK(number_at(b.send(mode_sense(0x3f)).in, 2, 1) == 0x90);
    for (const ScsiRequest& request : {write(0, filled('x')), unmap({{0, 1}}), write_same(0, 1, filled('x')),
                                       extended_copy({uid_of(1)}, {{0, 0, 1, 0, 1}})})
        CHECK(b.run(request) == "7/2702");
    CHECK(b.run(read(0)) == "good");
    b.manage(Function::lun_reset);
    b.attentions();
    CHECK(b.run(write(0, filled('x'))) == (save ? "7/2702" : "good"));
}

TEST_CASE_METHOD(UnitHosts, "MODE SELECT changes the bits that are reported as changeable, and no others") {
    const uint8_t code = GENERATE(0x01, 0x08, 0x0a, 0x1c);
    const std::string current = a.send(mode_sense(code)).in;
    const std::string changeable = a.send(mode_sense(0x40 | code)).in;
    for (size_t bit = 6 * 8; bit < current.size() * 8; ++bit) {
        CAPTURE(bit);
        std::string list = current;
        list[bit / 8] = static_cast<char>(list[bit / 8] ^ 1 << bit % 8);
        const bool may_change = (changeable[bit / 8] >> bit % 8 & 1) != 0;
        const std::string select = hex("15 10 0000 {:02x}", list.size());
        CHECK(a.run({select, list}) == (may_change ? "good" : "5/2600"));
        CHECK(a.send(mode_sense(code)).in.substr(4) == (may_change ? list : current).substr(4));
        REQUIRE(a.run({select, current}) == "good");
    }
}

TEST_CASE_METHOD(UnitHosts, "An offline disk is not ready, and still says what it is") {
    disk().is_online = false;
    CHECK(a.run(test_unit_ready()) == "2/0403");
    CHECK(a.run(read(0)) == "2/0403");
    CHECK(a.run(vpd_page(0x83)) == "good");
    disk().is_online = true;
    CHECK(a.run(read(0)) == "good");
}

}  // namespace
}  // namespace svc::test::requests
