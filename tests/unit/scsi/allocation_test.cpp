// The rig's own parts allocate freely, so this test has lean ones.
#include <cstdlib>

#include "tests/unit/scsi/common.h"

namespace {
size_t allocations = 0;
}

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SVC_HAS_ALLOCATION_HOOK
#endif
#endif

#ifdef SVC_HAS_ALLOCATION_HOOK
extern "C" void __sanitizer_malloc_hook(const volatile void*, size_t) { ++allocations; }
#else
void* operator new(size_t bytes) {
    ++allocations;
    return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
#endif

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
    scsi::Nexus& nexus = *server.open_nexus({scsi::Protocol::iscsi, port_of('a').name}, port(iscsi_port), {});
    LeanTask task(shard.run_queue());
    task.lun = uint64_t{1} << 48;
    const auto allocations_of = [&](const ScsiRequest& request) {
        task.cdb = {};
        std::ranges::copy(request.cdb, task.cdb.begin());
        task.in_bytes = request.in_bytes;
        task.out_bytes = static_cast<uint32_t>(request.out.size());
        const size_t before = allocations;
        nexus.submit(task);
        shard.settle();
        nexus.retire(task);
        return allocations - before;
    };
    const size_t at_start = allocations;
    allocations_of(test_unit_ready());  // The login's attention.
    for (const ScsiRequest& request :
         {read(0, 8), write(0, filled(0, 8)), write(0, filled(0, 8), fua), read(0, 3 * max_io_sectors),
          write(0, filled(0, 3 * max_io_sectors)), or_write(0, filled(0)),
          write_same(0, 8, "", unmap_bit | 0x01), synchronize_cache()})
        CHECK(allocations_of(request) == 0);
    CHECK(task.good == 8);
    CHECK(allocations > at_start);  // The count works.
    nexus.close([] {});
    server.remove_disk(2, [] {});
    shard.settle();
}

}  // namespace
}  // namespace svc::test::requests
