// The SCSI layer alone, with rarer commands and in a pair. The rig's own parts allocate freely, so this test
// has lean ones.
#include "drivers/scsi/router.h"
#include "tests/unit/allocation/counter.h"
#include "tests/unit/scsi/common.h"

namespace svc::test::requests {
namespace {

struct LeanDisk final : BlockDevice, BufferSource {
    explicit LeanDisk(RunQueue& queue) : run_queue(queue) {}

    void submit(BlockIo& io) override { io.complete(run_queue, Status::ok); }
    uint64_t sectors() const override { return 1 << 20; }
    bool online() const override { return true; }
    uint32_t unmap_granularity_sectors() const override { return 8; }

    bool acquire(PageLease& lease, PageLease::Purpose, uint64_t, uint32_t bytes, Callback) override {
        lease.size = bytes;
        lease.pages.fill(zeros.data());
        return true;
    }
    void release(PageLease&) override {}
    uint32_t capacity_pages() const override { return 1 << 16; }

    RunQueue& run_queue;
    std::array<std::byte, page_bytes> zeros{};
};

struct LeanTask final : scsi::Task {
    explicit LeanTask(RunQueue& queue) : run_queue(queue) {}

    void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) override { send(offset, data, done); }
    void send(uint32_t, PageSpan, CallbackOf<bool> done) override {
        moved = done;
        run_queue.sched_async(turn, [this] { moved(true); });
    }
    void respond(const scsi::Response& response) override { good += response.status == 0; }
    void cancel_transfer() override {}
    void drop() override {}

    RunQueue& run_queue;
    WaitEntry turn;
    CallbackOf<bool> moved;
    int good = 0;
};

TEST_CASE_METHOD(ScsiRig, "Commands that move blocks allocate nothing") {
    LeanDisk lean(shard.run_queue());
    server.add_disk({.serial = 2, .device = &lean, .buffers = &lean});
    server.map(1, 1, 2);
    if (GENERATE(false, true)) server.throttle_disk(2, {std::make_shared<scsi::Throttle>(1, 10, 0, false)});
    scsi::Nexus& nexus = *server.open_nexus({scsi::Protocol::iscsi, port_of('a').name}, port(iscsi_port), {});
    LeanTask task(shard.run_queue());
    task.lun = uint64_t{1} << 48;
    const auto allocations_of = [&](const ScsiRequest& request) {
        task.cdb = {};
        std::ranges::copy(request.cdb, task.cdb.begin());
        task.in_bytes = request.in_bytes;
        task.out_bytes = static_cast<uint32_t>(request.out.size());
        const size_t before = allocations();
        nexus.submit(task);
        shard.settle();
        if (const auto due = shard.next_deadline()) shard.advance(*due - shard.now());
        nexus.retire(task);
        return allocations() - before;
    };
    const size_t at_start = allocations();
    allocations_of(test_unit_ready());  // The login's attention.
    for (const ScsiRequest& request :
         {read(0, 8), write(0, filled(0, 8)), write(0, filled(0, 8), fua), read(0, 3 * max_io_sectors),
          write(0, filled(0, 3 * max_io_sectors)), or_write(0, filled(0)),
          write_same(0, 8, "", unmap_bit | 0x01), synchronize_cache()})
        CHECK(allocations_of(request) == 0);
    CHECK(task.good == 8);
    CHECK(allocations() > at_start);  // The count works.
    nexus.close([] {});
    server.remove_disk(2, [] {});
    shard.settle();
}

// Keeps what is sent until `deliver`.
struct LeanLink final : Link {
    explicit LeanLink(RunQueue& queue) : space(queue, max_data_bytes) {
        bytes.reserve(size_t{4} * max_data_bytes);
        sizes.reserve(64);
    }

    void set_receiver(Receiver&) override {}
    WaitChannel& room() override { return space; }
    void disconnect() override {}
    void send(Topic, std::span<const std::byte> header, PageSpan data) override {
        bytes.insert(bytes.end(), header.begin(), header.end());
        bytes.resize(bytes.size() + data.size);
        sizes.push_back(header.size() + data.size);
        owed += data.size;
    }

    bool deliver(scsi::Router& router) {
        const bool any = !sizes.empty();
        size_t offset = 0;
        for (const size_t size : sizes) {
            const bool understood = router.on_message(std::span(bytes).subspan(offset, size));
            ASSERT(understood);
            offset += size;
        }
        bytes.clear();
        sizes.clear();
        space.sched_signal_n(std::exchange(owed, 0));
        return any;
    }

    WaitChannel space;
    std::vector<std::byte> bytes;
    std::vector<size_t> sizes;
    uint32_t owed = 0;
};

TEST_CASE_METHOD(ScsiRig, "A pair's commands allocate nothing, forwarded or not", "[pair]") {
    LeanDisk lean(shard.run_queue());
    Lease lease(shard);
    LeanLink to_two(shard.run_queue());
    LeanLink to_one(shard.run_queue());
    scsi::Server one(shard, lean, store, "node1");
    scsi::Server two(shard, lean, store, "node1");
    scsi::Router owner(shard, one, to_two, lease, lean, {1, 2, second});
    scsi::Router partner(shard, two, to_one, lease, lean, {2, 1, second});
    for (scsi::Server* const each : {&one, &two}) {
        each->add_disk({.serial = 1, .device = &lean, .buffers = &lean});
        each->set_host({.serial = 1, .ports = {port_of('a')}});
        each->map(1, 0, 1);
    }
    owner.set_route(1, scsi::Router::Route::local);
    partner.set_route(1, scsi::Router::Route::partner);
    owner.open_session();
    partner.open_session();
    const bool forwarded = GENERATE(true, false);
    scsi::Nexus& nexus = *(forwarded ? partner : owner)
                              .open_nexus({scsi::Protocol::iscsi, port_of('a').name},
                                          port(scsi::first_relative_port(forwarded ? 2 : 1)), {});
    LeanTask task(shard.run_queue());
    const auto exchange = [&] {
        do {
            shard.settle();
        } while (to_one.deliver(owner) || to_two.deliver(partner));
    };
    const auto allocations_of = [&](const ScsiRequest& request) {
        std::ranges::copy(request.cdb, task.cdb.begin());
        task.in_bytes = request.in_bytes;
        task.out_bytes = static_cast<uint32_t>(request.out.size());
        const size_t before = allocations();
        nexus.submit(task);
        exchange();
        nexus.retire(task);
        exchange();
        return allocations() - before;
    };
    allocations_of(test_unit_ready());
    for (const ScsiRequest& request : {read(0, 8), write(0, filled(0, 8)), read(0, 3 * max_io_sectors),
                                       write(0, filled(0, 3 * max_io_sectors))})
        CHECK(allocations_of(request) == 0);
    CHECK(task.good == 4);
}

}  // namespace
}  // namespace svc::test::requests
