// How vdisks' layers, and their marks, pass from node to node.
#include <catch2/catch.hpp>

#include "tests/unit/group/rig.h"

namespace svc::test {
namespace {

using Saved = std::shared_ptr<std::optional<bool>>;

// They are no valid reservations.
std::vector<std::byte> some_marks() { return std::vector(5000, std::byte{7}); }
constexpr uint64_t key_for(uint64_t serial) { return group::marks_key(Member::tenure_for(serial)); }

Saved save_marks(Member& node, uint64_t serial) {
    Saved saved = std::make_shared<Saved::element_type>();
    node->save_marks(serial, some_marks(), [result = saved.get()](bool kept) { *result = kept; });
    return saved;
}

TEST_CASE_METHOD(Group, "A family changes hands as one, and goes where its oldest member belongs") {
    relate({1, 2});
    prefer(2, 2);
    pass();
    CHECK(a.calls.empty());

    a.write(2);
    pass(10 * millisecond);
    a[2].disk.stalled = a[1].lingers = true;
    prefer(1, 2);
    pass();
    CHECK(a.calls.empty());
    a[2].disk.stalled = false;
    pass();
    CHECK(a.calls == "deactivate1 deactivate2 ");
    CHECK(b.calls.empty());
    a[1].end_deactivation();
    pass();
    CHECK(a.calls == "deactivate1 deactivate2 yield1 yield2 ");
    CHECK(b.calls == "claim1 claim2 activate1 activate2 ");
}

TEST_CASE_METHOD(Group, "A family that is formed across the nodes comes together") {
    relate({2, 3});
    pass();
    CHECK(a.calls == "claim3 activate3 ");
    CHECK(b.calls == "deactivate3 yield3 ");
}

TEST_CASE_METHOD(Group, "A member that cannot drain keeps its whole family where it is") {
    relate({1, 2});
    a.write(2);
    pass(10 * millisecond);
    a[2].disk.fault = [](const BlockIo&) { return Status::failed; };
    prefer(1, 2);
    pass(3 * second);
    CHECK(a.calls.empty());
    a.write(1);
    pass(10 * millisecond);
    a[2].disk.fault = {};
    pass(3 * second);
    CHECK(b.calls == "claim1 claim2 activate1 activate2 ");
}

TEST_CASE_METHOD(Group, "A node with an older plan is not given the vdisk until it has caught up") {
    relate({1, 2});
    a[2].plan = 5;
    prefer(1, 2);
    pass();
    b[2].plan = 4;
    pass();
    CHECK(a.calls.empty());
    b[2].plan = 5;
    pass();
    CHECK((b[1].active && b[2].active));
}

TEST_CASE_METHOD(Group, "A handover is undone at its last step if the plan changes or the partner dies") {
    relate({1, 2});
    a[2].lingers = true;
    prefer(1, 2);
    pass();
    const bool dies = GENERATE(false, true);
    dies ? kill(b) : void(++a[1].plan);
    pass();
    CHECK(!a[1].active);
    a[2].end_deactivation();
    pass();
    CHECK(a.calls == std::string("deactivate1 deactivate2 ") + (dies ? "claim3 activate3 " : "") +
                         "activate1 activate2 ");
    CHECK(b.calls.empty());
    a.write(1);
    pass(10 * millisecond);
}

TEST_CASE_METHOD(Group, "Marks are confirmed once the partner has them, and it takes over with them") {
    b.link.set_stalled(true);
    const Saved saved = save_marks(a, 1);
    pass(20 * millisecond);
    CHECK(!saved->has_value());
    b.link.set_stalled(false);
    pass(20 * millisecond);
    CHECK(*saved == true);
    CHECK(b.stored == group::States{{key_for(1), some_marks()}});

    kill(a);
    pass();
    CHECK(b.calls == "claim1 claim2 activate1 activate2 ");
    CHECK((b[1].marks == some_marks() && b[2].marks.empty()));
    CHECK(etcd.states == b.stored);
}

TEST_CASE_METHOD(Group, "Marks that are saved during a handover go with it") {
    a[1].lingers = true;
    prefer(1, 2);
    pass();
    const Saved saved = save_marks(a, 1);
    pass();
    REQUIRE(*saved == true);
    a[1].end_deactivation();
    pass();
    CHECK(b[1].marks == some_marks());
}

TEST_CASE_METHOD(Group, "A lone node's marks wait for the arbiter, but a removal does not") {
    kill(b);
    pass();
    const Saved first = save_marks(a, 1);
    pass();
    CHECK((*first == true && etcd.states.contains(key_for(1))));

    etcd.reachable = false;
    const Saved second = save_marks(a, 2);
    pass();
    CHECK(!second->has_value());
    a.calls = "";
    int removed = 0;
    for (const uint64_t serial : {1, 2}) a->remove_vdisk(serial, [&removed] { ++removed; });
    pass();
    CHECK((removed == 2 && *second == false));
    CHECK(a.calls == "deactivate1 deactivate2 yield1 yield2 ");
    etcd.reachable = true;
    pass();
    CHECK((a.stored.empty() && etcd.states.empty()));
}

TEST_CASE_METHOD(Group, "A retired vdisk is released only once no relative can read through it") {
    relate({1, 2});
    a->retire_vdisk(1, false);
    pass();
    CHECK(a.calls == "deactivate1 ");
    relate({1});
    relate({2});
    pass();
    CHECK(a.calls == "deactivate1 yield1 released1 ");
}

TEST_CASE_METHOD(Group, "A node that stops lets go of its layers, whether it has a partner or not") {
    relate({1, 2});
    std::optional<bool> spare;
    a->hand_over([&] { a->leave([&](bool result) { spare = result; }); });
    pass();
    CHECK(spare == true);
    CHECK(a.calls == "deactivate1 deactivate2 yield1 yield2 ");

    b.calls = "";
    spare.reset();
    b[3].lingers = GENERATE(false, true);
    b->leave([&](bool result) { spare = result; });
    pass();
    CHECK(spare.has_value() != b[3].lingers);
    CHECK((!b[1].claimed && !b[2].claimed && b[3].claimed == b[3].lingers));
    pass(2 * second);
    CHECK(spare == true);
}

}  // namespace
}  // namespace svc::test
