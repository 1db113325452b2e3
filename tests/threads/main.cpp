#include <fmt/core.h>

#include <array>

#include "tests/threads/tests.h"

int main() {
    using namespace svc::test;
    constexpr std::array tests{rings_keep_their_order_as_they_grow_and_wrap, a_job_wakes_a_sleeping_shard,
                               hosts_on_every_shard_read_what_they_wrote};
    for (const auto test : tests) test();
    fmt::print("{} passed\n", tests.size());
}
