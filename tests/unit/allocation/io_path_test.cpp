// The whole way from a host to a file: transport, SCSI disk, cache, managed vdisk, mdisk queue and path. All
// shards and the host turn on the test's thread, so its count covers them all.
#include <fcntl.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <filesystem>
#include <future>

#include "drivers/backend/backend.h"
#include "drivers/iscsi/server.h"
#include "tests/bench/in_process/rig.h"
#include "tests/bench/in_process/srp_initiator.h"
#include "tests/unit/allocation/counter.h"
#include "tests/unit/allocation/iscsi_initiators.h"
#include "vdisk/allocator.h"
#include "vdisk/managed_disk.h"

namespace svc::test {
namespace {

using Direction = bench::Workload::Direction;
enum class Transport : uint8_t { srp, iser, tcp };

constexpr uint64_t slice_bytes = cache::CacheMemory::min_bytes;
constexpr uint64_t vdisk_bytes = 2 * slice_bytes;
constexpr uint64_t extent_bytes = 16 << 20;
constexpr uint32_t depth = 8;

// It moves as it is read, so a pause of the whole test times nothing out.
struct SlowClock final : Clock {
    Nanos now() const override { return time += 10; }
    mutable std::atomic<Nanos> time = second;
};

struct ArrayFile {
    ArrayFile() {
        const FileDescriptor file(mkstemp(path.data()));
        ASSERT(ftruncate(file.get(), 4 * extent_bytes) == 0);
    }
    ~ArrayFile() { unlink(path.c_str()); }

    std::string path = "/dev/shm/svcnode-test-XXXXXX";
};

// The host logs in on the first shard, and uses the vdisk that is at home on the last.
class Node {
public:
    Node(Transport transport, uint32_t shards, uint32_t command_bytes)
        : rig_(clock_, shards, shards * slice_bytes),
          workload_({{shards - 1}, vdisk_bytes, command_bytes, depth}) {
        add_vdisks(shards);
        connect(transport);
        if (shards > 1) stretch_queues_between_shards();
    }

    ~Node() {
        rig_.drain();
        int running = 2;
        iscsi_.stop([&running] { --running; });
        backend_.stop([&running] { --running; });
        rig_.turn_until([&running] { return running == 0; });
        rig_.stop();
    }

    void visit_every_block(Direction direction) {
        workload_.visit_every_block(direction);
        rig_.turn_until([this] { return workload_.idle(); });
    }
    void visit_at_random(Direction direction, uint64_t commands) {
        workload_.visit_at_random(direction, commands);
        rig_.turn_until([this] { return workload_.idle(); });
    }

    const cache::Volume& volume() const { return *volume_; }
    uint64_t array_commands() const { return backend_.status(1).commands; }

private:
    // Management's calls block while the reactor turns.
    template <class Call>
    auto as_management(Call call) {
        auto result = std::async(std::launch::async, call);
        rig_.turn_until([&result] {
            return result.wait_for(std::chrono::microseconds(50)) == std::future_status::ready;
        });
        return result.get();
    }

    void add_vdisks(uint32_t count) {
        backend::MdiskRecord record = as_management([this] { return backend_.rescan(); }).at(0);
        record.serial = 1;
        BlockDevice& mdisk = backend_.add(record);
        as_management([this] { return backend_.manage(1, extent_bytes); });
        rig_.turn_until([&mdisk] { return mdisk.online(); });
        const auto layout = vdisk::MdiskLayout::plan(record.sectors, extent_bytes / sector_bytes);
        vdisk::Allocator allocator(extent_bytes / sector_bytes);
        allocator.add_mdisk(1, layout);
        pool_.add_mdisk(1, mdisk, layout);
        for (uint64_t serial = 1; serial <= count; ++serial) {
            const vdisk::Placement placement = allocator.plan({.stamp = serial}, vdisk_bytes / sector_bytes);
            allocator.claim(placement);
            volume_ = &rig_.add_disk(vdisks_.emplace_back(pool_, serial, placement).device());
        }
    }

    void connect(Transport transport) {
        rig_.add_host({scsi::Protocol::srp, bench::SrpInitiator::name_of(1)});
        rig_.add_host({scsi::Protocol::iscsi, IscsiInitiator::name});
        if (transport == Transport::srp) {
            host_ = std::make_unique<bench::SrpInitiator>(first_.reactor, first_.fabric, 1, workload_);
        } else if (transport == Transport::iser) {
            const SocketAddress portal = SocketAddress::parse("192.0.2.1:3260");
            iscsi_.listen_iser(first_.adapters, portal);
            host_ = std::make_unique<IserInitiator>(first_.reactor, first_.fabric, portal.port(), workload_);
        } else {
            const SocketAddress portal = iscsi_.listen_tcp(SocketAddress::parse("127.0.0.1:1").with_port(0));
            host_ = std::make_unique<TcpInitiator>(first_.reactor, portal, workload_);
        }
    }

    // They grow to the most that they have ever held, which would otherwise depend on the disk's timing.
    void stretch_queues_between_shards() {
        std::deque<BlockIo> queries(2048);
        size_t pending = 2 * queries.size();
        for (BlockIo& io : queries) {
            io.prepare(Operation::query, 0, 1, {}, [&pending] { --pending; });
            rig_.last_bridge()->submit(io);
            rig_.mesh()->courier(0, 1).send([&pending] { --pending; });
        }
        rig_.turn_until([&pending] { return pending == 0; });
    }

    SlowClock clock_;
    ArrayFile file_;
    bench::Rig rig_;
    bench::Rig::Core& first_ = rig_.core(0);
    backend::Backend backend_{first_.reactor, {.system_id = 7, .node_id = 8, .paths = {file_.path}}};
    vdisk::MdiskGroup pool_{first_.shard, extent_bytes / sector_bytes};
    std::deque<vdisk::ManagedDisk> vdisks_;
    cache::Volume* volume_ = nullptr;
    iscsi::Server iscsi_{first_.reactor, rig_.target(0), IscsiInitiator::target_name, 1};
    bench::Workload workload_;
    std::unique_ptr<Poller> host_;
};

TEST_CASE("The count sees every way to allocate") {
    struct alignas(page_bytes) Aligned {};
    const size_t before = allocations();
    delete new int;
    delete new Aligned;
    std::free(strdup("in a C library"));
    CHECK(allocations() - before == 3);
}

TEST_CASE("Steady I/O allocates nothing, from the transport to the back end") {
    const Transport transport = GENERATE(Transport::srp, Transport::iser, Transport::tcp);
    const uint32_t shards = GENERATE(1U, 2U);
    const uint32_t command_bytes = GENERATE(4U << 10, 128U << 10);
    CAPTURE(transport, shards, command_bytes);
    Node node(transport, shards, command_bytes);
    // These leave most grains unwritten.
    node.visit_at_random(Direction::read, 4 * depth);
    node.visit_at_random(Direction::write, depth);

    const uint64_t array_commands = node.array_commands();
    const uint64_t hits = node.volume().read_hits();
    const uint64_t misses = node.volume().read_misses();
    const size_t before = allocations();
    node.visit_every_block(Direction::write);
    node.visit_every_block(Direction::read);
    for (const Direction direction : {Direction::write, Direction::read})
        node.visit_at_random(direction, vdisk_bytes / command_bytes);
    const size_t allocated = allocations() - before;

    CHECK(allocated == 0);
    CHECK(node.volume().read_hits() > hits);
    CHECK(node.volume().read_misses() > misses);
    CHECK(node.array_commands() > array_commands);
}

}  // namespace
}  // namespace svc::test
