#include "core/error.h"
#include "drivers/scsi/saved_state.h"
#include "tests/unit/scsi/common.h"

namespace svc::test::requests {
namespace {

constexpr uint8_t persist = 0x01, all_target_ports = 0x04, named_initiators = 0x08;

// a and b are registered, with the keys 0xa and 0xb; c is not.
struct Cluster : ScsiRig {
    Cluster() {
        REQUIRE(a.run(reserve_out(register_key, 0, 0, 0xa)) == "good");
        REQUIRE(b.run(reserve_out(register_key, 0, 0, 0xb)) == "good");
    }

    void reserve_as_a(uint8_t type) { REQUIRE(a.run(reserve_out(reserve, type, 0xa)) == "good"); }

    // As READ KEYS and READ RESERVATION have them: "a b" and "KEY/TYPE".
    std::string keys() {
        const std::string data = observer.send(reserve_in(0)).in;
        std::string all;
        for (size_t at = 8; at < 8 + number_at(data, 4, 4); at += 8)
            all += fmt::format("{}{:x}", all.empty() ? "" : " ", number_at(data, at, 8));
        return all;
    }
    std::string reservation() {
        const std::string data = observer.send(reserve_in(1)).in;
        if (number_at(data, 4, 4) == 0) return "none";
        return fmt::format("{:x}/{}", number_at(data, 8, 8), number_at(data, 21, 1));
    }
    uint64_t generation() { return number_at(observer.send(reserve_in(0)).in, 0, 4); }

    ScsiLogin& a = login('a');
    ScsiLogin& b = login('b');
    ScsiLogin& c = login('c');
    ScsiLogin& observer = login('b', iscsi_port, 99);
};

std::string access_of(ScsiLogin& host) {
    std::string access;
    if (host.run(read(0)) != "conflict") access += "r";
    if (host.run(write(0, filled('x'))) != "conflict") access += "w";
    return access;
}

uint8_t any_type() { return GENERATE(1, 3, 5, 6, 7, 8); }
bool for_registrants(uint8_t type) { return type >= write_exclusive_registrants_only; }
bool held_by_all(uint8_t type) { return type >= write_exclusive_all_registrants; }

TEST_CASE_METHOD(Cluster, "Each type of reservation admits whom SPC says") {
    const auto [type, registrant, stranger] = GENERATE(table<uint8_t, std::string, std::string>({
        {write_exclusive, "r", "r"},
        {exclusive_access, "", ""},
        {write_exclusive_registrants_only, "rw", "r"},
        {exclusive_access_registrants_only, "rw", ""},
        {write_exclusive_all_registrants, "rw", "r"},
        {exclusive_access_all_registrants, "rw", ""},
    }));
    reserve_as_a(type);
    CHECK(reservation() == fmt::format("{}/{}", held_by_all(type) ? "0" : "a", type));
    CHECK(access_of(a) == "rw");
    CHECK(access_of(b) == registrant);
    CHECK(access_of(c) == stranger);
    // A nexus is an initiator port and a target port, logged in or not.
    CHECK(access_of(login('a', other_iscsi_port)) == stranger);
    CHECK(access_of(login('a', iscsi_port, 1)) == stranger);
    a.close();
    CHECK(access_of(login('a')) == "rw");
    b.manage(Function::target_cold_reset);
    c.attentions();
    CHECK(access_of(c) == stranger);
}

TEST_CASE_METHOD(Cluster, "No command changes a disk that its sender is fenced from") {
    const uint8_t type = GENERATE(write_exclusive, exclusive_access);
    reserve_as_a(type);
    const std::string data = filled('x');
    for (const ScsiRequest& request :
         {write(0, data), write_atomic(0, data), write_and_verify(0, data), or_write(0, data),
          compare_and_write(0, filled(0), data), write_same(0, 1, data), unmap({{0, 1}}), synchronize_cache(),
          extended_copy({uid_of(1)}, {{0, 0, 1, 0, 1}}), select_caching(false),
          ScsiRequest{hex("1b 00 0000 00")}})
        CHECK(c.run(request) == "conflict");
    CHECK(disk().requests.empty());
    for (const ScsiRequest& request :
         {test_unit_ready(), inquiry(), report_luns(), reserve_in(3), ScsiRequest{hex("25")}})
        CHECK(c.run(request) == "good");
    for (const ScsiRequest& request : {mode_sense(0x3f), get_lba_status(0)})
        CHECK(c.run(request) == (type == write_exclusive ? "good" : "conflict"));
}

TEST_CASE_METHOD(Cluster, "REGISTER needs the present key, and REGISTER AND IGNORE does not") {
    CHECK(c.run(reserve_out(register_key, 0, 0x1, 0xc)) == "conflict");
    CHECK(a.run(reserve_out(register_key, 0, 0xb, 0x1)) == "conflict");
    CHECK(generation() == 2);
    CHECK(a.run(reserve_out(register_key, 0, 0xa, 0xaa)) == "good");
    CHECK(b.run(reserve_out(register_and_ignore, 0, 0x1, 0xbb)) == "good");
    CHECK(c.run(reserve_out(register_key, 0, 0, 0)) == "good");
    CHECK(keys() == "aa bb");
    CHECK(a.run(reserve_out(register_key, 0, 0xaa, 0)) == "good");
    CHECK(keys() == "bb");
    CHECK(generation() == 6);
}

TEST_CASE_METHOD(Cluster, "Only a registrant with its own key may do more than register") {
    const ServiceAction action = GENERATE(reserve, release, clear, preempt, preempt_and_abort);
    CHECK(c.run(reserve_out(action, write_exclusive, 0, 0xb)) == "conflict");
    CHECK(c.run(reserve_out(action, write_exclusive, 0xa, 0xb)) == "conflict");
    CHECK(a.run(reserve_out(action, write_exclusive, 0xb, 0xb)) == "conflict");
    CHECK(keys() + " " + reservation() == "a b none");
}

TEST_CASE_METHOD(Cluster, "RESERVE may be repeated but not changed, and RELEASE must match") {
    const uint8_t type = any_type();
    const uint8_t other = type == write_exclusive ? exclusive_access : write_exclusive;
    for (const uint8_t invalid : {0x00, 0x02, 0x09, 0x11})
        CHECK(a.run(reserve_out(reserve, invalid, 0xa)) == "5/2400");
    reserve_as_a(type);
    reserve_as_a(type);
    CHECK(a.run(reserve_out(reserve, other, 0xa)) == "conflict");
    CHECK(b.run(reserve_out(reserve, type, 0xb)) == (held_by_all(type) ? "good" : "conflict"));
    CHECK(a.run(reserve_out(release, other, 0xa)) == "5/2604");
    if (!held_by_all(type)) CHECK(b.run(reserve_out(release, type, 0xb)) == "good");
    CHECK(reservation() != "none");
    CHECK(a.run(reserve_out(release, type, 0xa)) == "good");
    CHECK(keys() + " " + reservation() == "a b none");
    CHECK(b.attentions() == (for_registrants(type) ? "6/2a04" : ""));
    CHECK(a.attentions() + c.attentions() == "");
    CHECK(generation() == 2);
}

TEST_CASE_METHOD(Cluster, "A reservation ends when its last holder unregisters") {
    const uint8_t type = any_type();
    reserve_as_a(type);
    CHECK(a.run(reserve_out(register_key, 0, 0xa, 0)) == "good");
    CHECK((reservation() != "none") == held_by_all(type));
    CHECK(b.attentions() == (for_registrants(type) && !held_by_all(type) ? "6/2a04" : ""));
    CHECK(b.run(reserve_out(register_key, 0, 0xb, 0)) == "good");
    CHECK(reservation() == "none");
}

TEST_CASE_METHOD(Cluster, "CLEAR ends everything and tells the other registrants") {
    reserve_as_a(any_type());
    CHECK(b.run(reserve_out(clear, 0, 0xb)) == "good");
    CHECK(keys() + reservation() == "none");
    CHECK(a.attentions() == "6/2a03");
    CHECK(b.attentions() + c.attentions() == "");
}

TEST_CASE_METHOD(Cluster, "PREEMPT takes a reservation over") {
    const uint8_t type = any_type();
    REQUIRE(c.run(reserve_out(register_key, 0, 0, 0xc)) == "good");
    reserve_as_a(type);
    CHECK(b.run(reserve_out(preempt, exclusive_access, 0xb, 0xdead)) == "conflict");
    if (!held_by_all(type)) CHECK(b.run(reserve_out(preempt, exclusive_access, 0xb, 0)) == "5/2600");
    CHECK(b.run(reserve_out(preempt, exclusive_access, 0xb, held_by_all(type) ? 0 : 0xa)) == "good");
    CHECK(reservation() == "b/3");
    CHECK(keys() == (held_by_all(type) ? "b" : "c b"));
    CHECK(access_of(a).empty());
    CHECK(a.attentions() == "6/2a05");
    CHECK(c.attentions() == (held_by_all(type) ? "6/2a05" : type == exclusive_access ? "" : "6/2a04"));
    CHECK(b.attentions().empty());
}

TEST_CASE_METHOD(Cluster,
                 "PREEMPT of a key that does not hold the reservation removes all its registrations") {
    const uint8_t type = any_type();
    ScsiLogin& second_path = login('b', other_iscsi_port);
    REQUIRE(second_path.run(reserve_out(register_key, 0, 0, 0xb)) == "good");
    reserve_as_a(type);
    const std::string before = reservation();
    CHECK(a.run(reserve_out(preempt, 0, 0xa, 0xb)) == "good");
    CHECK(keys() == "a");
    CHECK(reservation() == before);
    CHECK(second_path.run(write(0, filled('x'))) == "conflict");
    CHECK(b.attentions() == "6/2a05");
}

TEST_CASE_METHOD(Cluster, "A holder changes the type by preempting itself") {
    reserve_as_a(write_exclusive);
    CHECK(a.run(reserve_out(preempt_and_abort, exclusive_access, 0xa, 0xa)) == "good");
    CHECK(keys() + " " + reservation() == "a b a/3");
}

TEST_CASE_METHOD(Cluster, "PREEMPT AND ABORT is answered once its victims can move no more data") {
    reserve_as_a(write_exclusive_registrants_only);
    const ScsiCommand& begun = b.send(stalled(write(0, filled('x', 2 * max_io_sectors)), 1));
    ScsiLogin& second_path = login('b', other_iscsi_port);
    REQUIRE(second_path.run(reserve_out(register_key, 0, 0, 0xb)) == "good");
    const ScsiCommand& stuck = second_path.send(stalled_in_adapter(write(9000, filled('x'))));
    const ScsiCommand& bystander = c.send(stalled(read(0, 2 * max_io_sectors)));
    const ScsiCommand& fence = a.send(reserve_out(preempt_and_abort, 0, 0xa, 0xb));
    CHECK(begun.outcome == "dropped");
    CHECK(fence.outcome == "pending");
    release_all();
    CHECK(fence.outcome == "good");
    CHECK(stuck.outcome == "dropped");
    CHECK(bystander.outcome == "good");
    CHECK(stored(max_io_sectors) + stored(9000) == filled(0, 2));
    CHECK(b.attentions() == "6/2f00 6/2a05");
}

TEST_CASE_METHOD(Cluster, "A dead host cannot hold up the host that fences it") {
    b.send(stalled_in_adapter(write(0, filled('x'))));
    const ScsiCommand& fence = a.send(reserve_out(preempt_and_abort, 0, 0xa, 0xb));
    CHECK(shard.run_until([&] { return fence.outcome == "good"; }, 6 * second));
    CHECK(b.evicted);
    CHECK(disk().requests.empty());
}

TEST_CASE_METHOD(Cluster, "A write whose data comes after its sender was fenced does not land") {
    reserve_as_a(write_exclusive_registrants_only);
    const ScsiCommand& late = b.send(stalled(write(0, filled('x'))));
    CHECK(a.run(reserve_out(preempt, 0, 0xa, 0xb)) == "good");
    release_all();
    CHECK(late.outcome == "conflict");
    CHECK(disk().requests.empty());
}

TEST_CASE_METHOD(Cluster, "REGISTER AND MOVE hands a reservation to another nexus") {
    const std::string srp_id = hex("04 00000000000000") + from_hex(port_of('c').name);
    const std::string own_id = iscsi_transport_id("iqn.2026-12.test:a,i,0x000000000000");
    CHECK(a.run(register_and_move(0xa, 0xc, srp_port, srp_id)) == "conflict");
    reserve_as_a(exclusive_access);
    CHECK(b.run(register_and_move(0xb, 0xc, srp_port, srp_id)) == "conflict");
    CHECK(a.run(register_and_move(0xa, 0, srp_port, srp_id)) == "5/2600");
    CHECK(a.run(register_and_move(0xa, 0xc, iscsi_port, srp_id)) == "5/2600");
    CHECK(a.run(register_and_move(0xa, 0xc, 9, srp_id)) == "5/2600");
    CHECK(a.run(register_and_move(0xa, 0xc, iscsi_port, own_id)) == "5/2600");
    CHECK(a.run(register_and_move(0xa, 0xc, srp_port, srp_id)) == "good");
    CHECK(keys() + " " + reservation() == "c a b c/3");
    CHECK(access_of(a) + "," + access_of(c) == ",rw");
    constexpr uint8_t unregister = 0x02;
    CHECK(c.run(register_and_move(0xc, 0xa, iscsi_port, own_id, unregister)) == "good");
    CHECK(keys() + " " + reservation() == "a b a/3");
}

TEST_CASE_METHOD(Cluster, "One REGISTER can cover every target port, and other initiator ports") {
    reserve_as_a(exclusive_access_all_registrants);
    ScsiLogin& sender = login('a', iscsi_port, 1);
    for (const char* name : {"iqn.2026-12.test:b,i,0x0", "iqn.\x1b[2J,i,0x1", "iqn.2026-12.test:b,i,0xg",
                             "iqn.2026-12.test:unknown"})
        CHECK(sender.run(reserve_out(register_key, 0, 0, 0x1, named_initiators, iscsi_transport_id(name))) ==
              "5/2600");
    CHECK(keys() == "a b");
    CHECK(sender.run(reserve_out(register_key, 0, 0, 0x1, all_target_ports | named_initiators,
                                 iscsi_transport_id("IQN.2026-12.TEST:B,i,0x00000000002A"))) == "good");
    CHECK(keys() == "a 1 1 b 1 1");
    CHECK(access_of(login('a', other_iscsi_port, 1)) == "rw");
    CHECK(access_of(login('b', other_iscsi_port, 0x2a)) == "rw");
}

TEST_CASE_METHOD(Cluster, "READ FULL STATUS and REPORT CAPABILITIES describe every registrant") {
    REQUIRE(c.run(reserve_out(register_key, 0, 0, 0xc, persist)) == "good");
    REQUIRE(b.run(reserve_out(register_key, 0, 0xb, 0, persist)) == "good");
    reserve_as_a(write_exclusive);
    const std::string a_id = iscsi_transport_id("iqn.2026-12.test:a,i,0x000000000000");
    const std::string descriptors =
        hex("000000000000000c 00000000 00 00 00000000 0003 00000018 04 00000000000000") +
        from_hex(port_of('c').name) +
        hex("000000000000000a 00000000 01 01 00000000 0001 {:08x}", a_id.size()) + a_id;
    CHECK(c.send(reserve_in(3)).in == hex("00000004 {:08x}", descriptors.size()) + descriptors);
    CHECK(c.send(reserve_in(2)).in == hex("0008 1d b1 ea01 0000"));
}

TEST_CASE_METHOD(Cluster, "Registrations stop at their limit") {
    for (uint64_t isid = 1; isid <= 2046; isid += 93) {
        std::string ids;
        for (uint64_t i = 1; i < 93; ++i) ids += iscsi_transport_id(fmt::format("iqn.x,i,0x{:x}", isid + i));
        REQUIRE(login('a', iscsi_port, isid).run(reserve_out(register_key, 0, 0, 1, named_initiators, ids)) ==
                "good");
    }
    CHECK(c.run(reserve_out(register_key, 0, 0, 0xc)) == "5/5504");
    CHECK(server.reservations(1).registrants.size() == 2048);
}

TEST_CASE_METHOD(Cluster, "A change has neither effect nor status until it is durable") {
    store.hold();
    const ScsiCommand& first = a.send(reserve_out(reserve, exclusive_access, 0xa));
    const ScsiCommand& rival = b.send(reserve_out(reserve, exclusive_access, 0xb));
    CHECK(first.outcome == "pending");
    CHECK(reservation() == "none");
    store.fails = GENERATE(false, true);
    release_all();
    CHECK(first.outcome == (store.fails ? "4/4400" : "good"));
    CHECK(rival.outcome == (store.fails ? "4/4400" : "conflict"));
    CHECK(access_of(b) == (store.fails ? "rw" : ""));
}

TEST_CASE_METHOD(Cluster, "Reservations and saved modes come back from the store") {
    reserve_as_a(any_type());
    REQUIRE(a.run(select_control(true, false, true)) == "good");
    REQUIRE(a.run(select_caching(false)) == "good");
    ScsiRig restarted(512, default_sectors, store.durable.at(1));
    ScsiLogin& again = restarted.login('a');
    CHECK(again.send(reserve_in(3)).in == a.send(reserve_in(3)).in);
    CHECK(again.send(mode_sense(0x3f)).in == a.send(mode_sense(0xff)).in);
    CHECK(again.send(mode_sense(0x3f)).in != a.send(mode_sense(0x3f)).in);
    CHECK(restarted.login('c').run(write(0, filled('x'))) == "conflict");
}

TEST_CASE_METHOD(Cluster, "A saved state that is damaged or from a newer version is refused") {
    reserve_as_a(write_exclusive);
    const std::vector<std::byte> intact = store.durable.at(1);
    const auto add = [&](const std::vector<std::byte>& state) {
        server.add_disk({.serial = 2, .device = &disk(), .buffers = &buffers, .saved_state = state});
    };
    for (size_t i = 0; i < intact.size(); ++i) {
        std::vector<std::byte> damaged = intact;
        damaged[i] ^= std::byte{0x01};
        CHECK_THROWS_AS(add(damaged), Error);
        if (i > 0) CHECK_THROWS_AS(add({intact.begin(), intact.begin() + i}), Error);
    }
    // With a good checksum, but against the rules.
    const scsi::NexusId nexus{.name = "iqn.x"}, misnamed{.protocol = scsi::Protocol::srp, .name = "c"};
    for (const scsi::Reservations& impossible : std::initializer_list<scsi::Reservations>{
             {.keys = {{misnamed, 1}}},
             {.keys = {{nexus, 1}}, .holder = nexus},
             {.keys = {{nexus, 1}}, .type = scsi::ReservationType::exclusive_access},
             {.type = scsi::ReservationType::exclusive_access_all_registrants}})
        CHECK_THROWS_AS(add(scsi::serialize({impossible})), Error);
    std::vector<std::byte> newer = intact;
    newer[1] = std::byte{2};
    CHECK_THROWS_WITH(add(newer), Catch::Contains("format 2") && Catch::Contains("newer svcnode"));
    add_disk(2, 512, default_sectors, intact);
    CHECK(server.reservations(2).type == "write_exclusive");
}

TEST_CASE_METHOD(Cluster, "An admin sees the holder and can clear it") {
    reserve_as_a(exclusive_access);
    const scsi::ReservationView view = server.reservations(1);
    CHECK(view.type == "exclusive_access");
    CHECK((view.registrants.at(0).holder && !view.registrants.at(1).holder));
    store.fails = GENERATE(false, true);
    std::optional<bool> cleared;
    server.clear_reservations(1, [&cleared](bool done) { cleared = done; });
    shard.settle();
    CHECK(cleared == !store.fails);
    CHECK(access_of(c) == (store.fails ? "" : "rw"));
    CHECK(a.attentions() == (store.fails ? "" : "6/2a03"));
}

TEST_CASE_METHOD(Cluster, "RESERVE and RELEASE yield to registrations") {
    CHECK(a.run({hex("16")}) == "conflict");
    reserve_as_a(write_exclusive);
    CHECK(a.run({hex("16")}) == "good");
    CHECK(b.run({hex("17")}) == "conflict");
    CHECK(access_of(b) == "r");
}

TEST_CASE_METHOD(ScsiRig, "RESERVE lasts until its RELEASE, its logout, a reset or an admin") {
    ScsiLogin& a = login('a');
    ScsiLogin& b = login('b');
    REQUIRE(a.run({GENERATE(hex("16"), hex("56"))}) == "good");
    CHECK(b.run({hex("16")}) == "conflict");
    CHECK(b.run({hex("17")}) == "good");
    CHECK(access_of(a) + "," + access_of(b) == "rw,");
    CHECK(b.run(inquiry()) == "good");
    CHECK(a.run(reserve_in(0)) == "conflict");
    CHECK(a.run(reserve_out(register_key, 0, 0, 0xa)) == "conflict");
    CHECK(server.reservations(1).type == "reserve");

    SECTION("release") { a.run({hex("57")}); }
    SECTION("logout") { a.close(); }
    SECTION("nexus reset") { a.manage(Function::nexus_reset); }
    SECTION("LUN reset") { b.manage(Function::lun_reset); }
    SECTION("unmap") {
        server.unmap(1, 0, [] {});
    }
    SECTION("admin") {
        server.clear_reservations(1, [](bool) {});
        shard.settle();
        CHECK(a.attentions() == "6/2a03");
    }
    b.attentions();
    CHECK(access_of(b) == "rw");
}

}  // namespace
}  // namespace svc::test::requests
