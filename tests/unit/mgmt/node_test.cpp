// The store, the event log, and a whole node at its limits.
#include <catch2/catch.hpp>

#include "tests/unit/mgmt/test_node.h"

using namespace svc;
using namespace svc::mgmt;
using Catch::Contains;

namespace {

constexpr EventKind trouble{1901, true, "Trouble"};
constexpr EventKind news{1902, false, "News"};

}  // namespace

TEST_CASE("Records come back as they were stored, whatever bytes they hold", "[store]") {
    const Scratch scratch;
    const Host host{{7, 3, "h"}, {{scsi::Protocol::srp, "00ff"}}, {"\xff'\";--", "\xc3\xa9"}, UINT64_MAX};
    open_sqlite_store(scratch.path + "/db")->commit({put(host), put(Host{{8, 4, "gone"}}), {Host::kind, 8}});
    const std::vector<Host> hosts = load_all<Host>(*open_sqlite_store(scratch.path + "/db"));
    REQUIRE(hosts.size() == 1);
    CHECK((hosts[0].ports == host.ports && hosts[0].cluster == host.cluster && hosts[0].id == 3));
    CHECK((hosts[0].chap.host == host.chap.host && hosts[0].chap.target == host.chap.target));
}

TEST_CASE("Records from before clusters keep their cache and belong to node 1", "[store]") {
    const Scratch scratch;
    const auto store = open_sqlite_store(scratch.path + "/db");
    store->commit({{System::kind, 0, R"({"id":5,"next_serial":9,"changes":3,"srp_ports":["192.0.2.1:5555"],
                        "dirty_cache":77,"cache_path":"/dev/shm/c","cache_had_ups":true})"},
                   {Vdisk::kind, 8, R"({"serial":8,"id":0,"name":"v","pool":4,"image_mdisk":2,"cached":true,
                        "uid":[0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0],"weight":100,"corrupt":false,"stamp":0,
                        "block_bytes":512,"sectors":8,"extents":[],"map_chunks":[]})"}});
    const LocalFacts facts = load_local_facts(*store);
    CHECK((facts.dirty_cache == 77 && facts.cache_had_ups && facts.srp_ports.size() == 1));
    const Vdisk vdisk = Configuration(*store).vdisks.at(8);
    CHECK((vdisk.node == 1 && vdisk.tenure == 8 && vdisk.moving_to == 0));
}

TEST_CASE("A commit that fails part of the way leaves nothing", "[store]") {
    const Scratch scratch;
    const auto store = open_sqlite_store(scratch.path + "/db");
    const StoreChange without_kind{std::string_view(), 2, "{}"};
    CHECK_THROWS_AS(store->commit({{"a", 1, "{}"}, without_kind}), Error);
    store->commit({{"a", 3, "[]"}});
    CHECK(store->load("a") == std::vector<std::string>{"[]"});
}

TEST_CASE("The event log is bounded, keeps unfixed alerts, and outlasts a restart", "[events]") {
    const Scratch scratch;
    const auto store = open_sqlite_store(scratch.path + "/db");
    {
        EventLog log(*store);
        log.name_object({5, 0, "v"});
        for (const char* detail : {"first", "again"})
            log.raise(trouble, {EventObject::Type::vdisk, 5}, detail);
        log.raise(trouble, {EventObject::Type::vdisk, 6}, "");
        log.clear(trouble, {EventObject::Type::vdisk, 6});
        for (size_t i = 0; i < 2 * EventLog::capacity; ++i) log.raise(news, {}, std::to_string(i / 2));
        CHECK(log.oldest_first().front().unfixed());
    }
    EventLog log(*store);
    const std::vector<Event> events = log.oldest_first();
    REQUIRE(events.size() == EventLog::capacity + 1);
    CHECK((events[0].object.name == "v" && events[0].count == 2 && events[0].expired));
    CHECK(events[0].description == "Trouble: again");
    CHECK((events[1].description == "News: 0" && events[1].count == 2));
    log.raise(news, {}, "after the restart");
    CHECK(log.oldest_first().size() == EventLog::capacity);
}

TEST_CASE("10,000 vdisks, 2,048 hosts and 2,048 LUNs a host fit, and no more", "[limits]") {
    TestNode node;
    node.add_disk(200 * gib);
    node.start();
    node("mkmdiskgrp -ext 16 -mdisk mdisk0");
    for (size_t i = 0; i < max_vdisks; ++i) node("mkvdisk -mdiskgrp 0 -size 1");
    for (size_t i = 0; i < max_hosts; ++i) node(fmt::format("mkhost -iscsiname iqn.test:{}", i));
    for (size_t i = 0; i < max_luns_per_host; ++i) node(fmt::format("mkvdiskhostmap -host 0 {}", i));
    node.start();
    CHECK(node.count("lsvdisk") == max_vdisks);
    CHECK(node.count("lshostvdiskmap") == max_luns_per_host);
    CHECK_THROWS_WITH(node("mkvdisk -mdiskgrp 0 -size 1"), Contains("at most 10000 vdisks"));
    CHECK_THROWS_WITH(node("mkhost -iscsiname iqn.test:more"), Contains("at most 2048 hosts"));
    CHECK_THROWS_WITH(node("mkvdiskhostmap -host 0 9999"), Contains("at most 2048 LUNs"));
    node("mkhostcluster -host 1");
    node("mkvolumehostclustermap -hostcluster 0 -scsi 5000 9999");
    CHECK_THROWS_WITH(node("addhostclustermember -host 0 0"), Contains("more than 2048 LUNs"));
    node("rmvdisk 5000");
    CHECK_THAT(node("mkvdisk -mdiskgrp 0 -size 1"), Contains("[5000]"));
    node("rmmdiskgrp -force 0");
    CHECK(node.count("lsvdisk") == 0);
}

TEST_CASE("A vdisk may have 256 TiB and a system 4 Mi extents, and no more", "[limits]") {
    TestNode node;
    node.add_disk(257 * tib);
    node.add_disk(64 * tib);
    node.add_disk(tib);
    node.start();
    CHECK_THROWS_WITH(node("mkmdiskgrp -ext 16 -mdisk mdisk0"), Contains("at most 4194304 extents"));
    node("mkmdiskgrp -ext 8192 -mdisk mdisk0");
    node("mkvdisk -mdiskgrp 0 -size 256 -unit tb");
    CHECK_THROWS_WITH(node("expandvdisksize -size 512 -unit b 0"), Contains("at most 256 TiB"));
    node("mkmdiskgrp -ext 16 -mdisk mdisk1");
    node("mkvdisk -mdiskgrp 1 -size 63 -unit tb");
    CHECK_THROWS_WITH(node("addmdisk -mdisk mdisk2 1"), Contains("at most 4194304 extents"));
    node.start();
    CHECK_THAT(node("lsvdisk 0"), Contains("capacity 256.00TB"));
}

TEST_CASE("Disks past the 4,096th are left out, with an alert", "[limits]") {
    TestNode node;
    for (uint32_t i = 0; i <= backend::max_mdisks; ++i) node.add_disk(32 * mib);
    node.start();
    CHECK(node.count("lsmdisk -filtervalue status=online") == backend::max_mdisks);
    CHECK_THAT(node("lseventlog -message no"), Contains("1 more were found"));
}

TEST_CASE("1,024 pools, 512 host clusters and 32 ports a host fit, and no more", "[limits]") {
    TestNode node;
    node.start();
    for (size_t i = 0; i < max_pools; ++i) node("mkmdiskgrp -ext 16");
    for (size_t i = 0; i < max_host_clusters; ++i) node("mkhostcluster");
    node("mkhost -iscsiname iqn.test:0");
    for (size_t i = 1; i < max_ports_per_host; ++i) node(fmt::format("addhostport -srpid {:032x} 0", i));
    CHECK_THROWS_WITH(node("mkmdiskgrp -ext 16"), Contains("at most 1024 pools"));
    CHECK_THROWS_WITH(node("mkhostcluster"), Contains("at most 512 host clusters"));
    CHECK_THROWS_WITH(node("addhostport -iscsiname iqn.test:more 0"), Contains("at most 32 ports"));
}
