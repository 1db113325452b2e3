#include <sys/eventfd.h>

#include <catch2/catch.hpp>
#include <thread>

#include "core/crc32c.h"
#include "core/error.h"
#include "core/page_buffer.h"
#include "core/reactor.h"
#include "core/socket_address.h"
#include "tests/support/test_shard.h"

namespace svc {
namespace {

TEST_CASE("CRC-32C gives the standard's check value, in one piece or two", "[crc]") {
    const auto digits = std::as_bytes(std::span("123456789", 9));
    CHECK(crc32c(digits) == 0xe3069283);
    CHECK(crc32c(digits.subspan(4), crc32c(digits.first(4))) == 0xe3069283);
}

TEST_CASE("A span's runs join adjacent pages and no others", "[page_span]") {
    const PageBuffer buffer(4);
    std::byte* base = buffer.bytes().data();
    std::array pages{base + size_t{2} * page_bytes, base + size_t{3} * page_bytes, base};
    std::vector<std::pair<ptrdiff_t, size_t>> runs;
    PageSpan{pages.data(), 512, 8000}.for_each_run(
        [&](std::span<std::byte> run) { runs.emplace_back(run.data() - base, run.size()); });
    CHECK(runs == decltype(runs){{8704, 7680}, {0, 320}});
}

TEST_CASE("Addresses print as they parse, and mistakes are named", "[address]") {
    CHECK(SocketAddress::parse("127.0.0.1:3260").text() == "127.0.0.1:3260");
    CHECK(SocketAddress::parse("[2001:DB8:0::1]", 5).text() == "[2001:db8::1]:5");
    CHECK(SocketAddress::parse("[::ffff:127.0.0.1]:1").text() == "127.0.0.1:1");
    CHECK(SocketAddress::parse("[::]:1").is_wildcard());
    CHECK_THROWS_WITH(SocketAddress::parse("::1:3260"), Catch::Contains("brackets"));
    CHECK_THROWS_WITH(SocketAddress::parse("127.0.0.1:65536"), Catch::Contains("1 to 65535"));
    CHECK_THROWS_WITH(SocketAddress::parse("127.0.0.1"), Catch::Contains("needs a port"));
    CHECK_THROWS_WITH(SocketAddress::parse("example:1"), Catch::Contains("numeric"));
}

struct RealShard {
    SystemClock clock;
    SystemRandom random;
    test::RecordedEvents events;
    Shard shard{clock, random, events};
    Reactor reactor{shard};
};

TEST_CASE_METHOD(RealShard, "Another thread can run work on a shard, and gets its errors", "[reactor]") {
    Timer timer(shard);
    std::thread thread([this] { reactor.run(); });
    std::thread::id ran_on;
    reactor.call_and_wait([&](Callback done) {
        ran_on = std::this_thread::get_id();
        timer.start(millisecond, done);
    });
    CHECK(ran_on == thread.get_id());
    CHECK_THROWS_WITH(reactor.call([] { throw Error("no {}", "way"); }), "no way");
    reactor.stop();
    thread.join();
}

TEST_CASE_METHOD(RealShard, "A watch that is destroyed in a turn is not reported in it", "[reactor]") {
    const std::array descriptors{FileDescriptor(eventfd(1, 0)), FileDescriptor(eventfd(1, 0))};
    std::vector<std::unique_ptr<Watch>> watches;
    int calls = 0;
    watches.reserve(descriptors.size());
    for (const FileDescriptor& descriptor : descriptors)
        watches.push_back(std::make_unique<Watch>(reactor, descriptor.get(), EPOLLIN, [&](uint32_t) {
            ++calls;
            watches.clear();
        }));
    CHECK(reactor.turn());
    CHECK(calls == 1);
}

struct TwoWatches {
    TwoWatches() {
        watch->allow_guessing();
        eventfd_write(socket.get(), 1);
        REQUIRE(reactor.turn());
        shard.fake_clock.time += second;
        reactor.turn();
        reports = 0;
    }

    static void count(const FileDescriptor& descriptor, int& calls) {
        eventfd_t value = 0;
        eventfd_read(descriptor.get(), &value);
        ++calls;
    }

    test::TestShard shard;
    Reactor reactor{shard};
    int reports = 0;
    int other_reports = 0;
    FileDescriptor socket{eventfd(0, EFD_NONBLOCK)};
    FileDescriptor other{eventfd(0, EFD_NONBLOCK)};
    std::unique_ptr<Watch> watch =
        std::make_unique<Watch>(reactor, socket.get(), EPOLLIN, [this](uint32_t) { count(socket, reports); });
    Watch other_watch{reactor, other.get(), EPOLLIN, [this](uint32_t) { count(other, other_reports); }};
};

TEST_CASE_METHOD(TwoWatches, "The only busy descriptor is guessed at, until another stirs", "[reactor]") {
    CHECK_FALSE(reactor.busy_turn());  // A guess is not work, or the shard would never sleep.
    CHECK(reports == 1);

    eventfd_write(other.get(), 1);
    shard.fake_clock.time += 20 * microsecond;
    for (int turn = 0; turn < 2; ++turn) reactor.busy_turn();
    CHECK(other_reports == 1);

    reports = 0;
    eventfd_write(other.get(), 1);
    CHECK(reactor.busy_turn());
    CHECK(other_reports == 2);
    CHECK(reports == 0);
}

TEST_CASE_METHOD(TwoWatches, "No guess reaches a watch that is gone or has stopped reading", "[reactor]") {
    if (GENERATE(false, true))
        watch.reset();
    else
        watch->set_events(0);
    shard.fake_clock.time += second;
    for (int turn = 0; turn < 4; ++turn) reactor.busy_turn();
    CHECK(reports == 0);
}

}  // namespace
}  // namespace svc
