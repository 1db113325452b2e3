#include "core/bridge.h"

#include <catch2/catch.hpp>

#include "tests/support/fake_mesh.h"

namespace svc {
namespace {

// Keeps what it is given, for the test to answer.
struct FarDevice final : BlockDevice {
    void submit(BlockIo& io) override { given.push_back(&io); }
    uint64_t sectors() const override { return size; }
    bool online() const override { return reachable; }
    bool is_sparse() const override { return sparse; }
    uint32_t max_atomic_sectors() const override { return atomic_sectors; }

    std::vector<BlockIo*> given;
    uint64_t size = 1000;
    bool reachable = true;
    bool sparse = false;
    uint32_t atomic_sectors = 0;
};

struct BridgeRig {
    test::TestShard far;
    test::TestShard near;
    test::FakeMesh mesh{{&far, &near}};
    Causeway causeway{mesh, 1, 0};
    FarDevice device;
    Bridge bridge{causeway, device};
};

TEST_CASE_METHOD(BridgeRig, "Requests cross a bridge whole and in order, and end on their own side",
                 "[bridge]") {
    std::vector<Operation> ended;
    BlockIo write;
    BlockIo query;
    write.prepare(Operation::write, 8, 16, zero_span(16 * sector_bytes),
                  [&] { ended.push_back(write.operation); });
    write.fua = true;
    write.owner = 7;
    write.weight = 300;
    query.prepare(Operation::query, 100, 50, {}, [&] { ended.push_back(query.operation); });
    bridge.submit(write);
    bridge.submit(query);
    CHECK(device.given.empty());
    mesh.settle();

    REQUIRE(device.given.size() == 2);
    const auto fields = [](const BlockIo& io) {
        return std::tuple(io.operation, io.sector, io.sectors, io.data.pages, io.data.size, io.fua, io.owner,
                          io.weight);
    };
    CHECK((fields(*device.given[0]) == fields(write)));
    CHECK((fields(*device.given[1]) == fields(query)));

    device.given[1]->sectors = 20;
    device.given[1]->mapped = true;
    device.given[1]->complete(far.run_queue(), Status::ok);
    device.given[0]->complete(far.run_queue(), Status::medium_error);
    far.settle();
    CHECK(ended.empty());
    mesh.settle();
    CHECK(ended == std::vector{Operation::query, Operation::write});
    CHECK(write.status == Status::medium_error);
    CHECK((query.status == Status::ok && query.sectors == 20 && query.mapped));
}

TEST_CASE_METHOD(BridgeRig, "A bridge answers for its device as of the last refresh", "[bridge]") {
    device.size = 2000;
    device.reachable = false;
    CHECK((bridge.sectors() == 1000 && bridge.online()));
    bridge.refresh();
    CHECK((bridge.sectors() == 2000 && !bridge.online()));
}

TEST_CASE_METHOD(BridgeRig, "A device is spared what the near side asked on an old answer", "[bridge]") {
    CHECK(bridge.reserve(0, 8, {}) == Reserved::unneeded);
    device.sparse = true;
    device.atomic_sectors = 8;
    bridge.refresh();
    CHECK((bridge.is_sparse() && bridge.max_atomic_sectors() == 8));
    CHECK(bridge.reserve(0, 8, {}) == Reserved::must_wait);

    const bool changed = GENERATE(false, true);
    std::vector<Status> ended;
    BlockIo reserve;
    BlockIo atomic;
    reserve.prepare(Operation::reserve, 0, 8, {}, [&] { ended.push_back(reserve.status); });
    atomic.prepare(Operation::write_atomic, 0, 8, zero_span(8 * sector_bytes),
                   [&] { ended.push_back(atomic.status); });
    bridge.submit(reserve);
    bridge.submit(atomic);
    device.sparse = !changed;
    device.atomic_sectors = changed ? 4 : 8;
    mesh.settle();
    CHECK(device.given.size() == (changed ? 0 : 2));
    CHECK(ended == (changed ? std::vector{Status::ok, Status::failed} : std::vector<Status>{}));
}

}  // namespace
}  // namespace svc
