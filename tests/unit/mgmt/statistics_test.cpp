// Histograms, and the displays of -wait and top.
#include <fmt/core.h>

#include <catch2/catch.hpp>

#include "core/meter.h"
#include "mgmt/console/console.h"

using namespace svc;
using namespace svc::mgmt;
using Catch::Contains;

namespace {

// Gives these answers, and then the last one again.
struct Script {
    Console console(unsigned columns = 0, unsigned lines = 0) {
        return {[this](const auto&) { return answers[std::min(asked++, answers.size() - 1)]; },
                [this](const std::string& text) { shown += text; }, [](unsigned) {}, columns, lines};
    }

    std::vector<Answer> answers;
    size_t asked = 0;
    std::string shown;
};

std::string work(const char* status, uint64_t done_mib, const char* detail = "") {
    return fmt::format(R"({{"type": "migration", "object_name": "v", "status": "{}", "detail": "{}",
                            "done_capacity": "{}", "total_capacity": "{}"}})",
                       status, detail, done_mib << 20, 100 << 20);
}

Answer listed(const std::string& rows) { return {false, "[" + rows + "]"}; }

}  // namespace

TEST_CASE("A latency falls in the first bucket that is not too short for it", "[meter]") {
    Tally tally;
    for (const Nanos latency : {Nanos{0}, 16 * microsecond, 16 * microsecond + 1, 1000 * second})
        tally.add(1, latency);
    CHECK(tally.buckets[0] == 2);
    CHECK(tally.buckets[1] == 1);
    CHECK(tally.buckets.back() == 1);
}

TEST_CASE("Quantiles tell a slow tail from the rest", "[meter]") {
    Tally tally;
    CHECK(tally.quantile(0.99) == 0);
    for (int count = 0; count < 100; ++count) tally.add(1, count < 98 ? 100 * microsecond : 50 * millisecond);
    CHECK(tally.quantile(0.5) / microsecond == 96);
    CHECK(tally.quantile(0.99) / millisecond == 49);
}

TEST_CASE("A meter that was started afresh shows no negative traffic", "[meter]") {
    const Meter earlier{.others = 5, .errors = 2};
    CHECK(Meter{.others = 9, .errors = 2}.since(earlier).requests() == 4);
    CHECK(Meter{.others = 9}.since(earlier).requests() == 9);
}

TEST_CASE("-wait logs each change, and work that leaves the list counts as done", "[console]") {
    const Answer both = listed(work("running", 20) + "," + work("running", 30));
    Script script{{both, both, listed(work("paused", 50, "its rate is 0")), listed("")}};
    follow("migration/1", script.console());
    CHECK(script.shown ==
          " 25% 50.00MB of 200.00MB\n"
          " 75% 150.00MB of 200.00MB, paused: its rate is 0\n"
          "100% 200.00MB of 200.00MB\n");
}

TEST_CASE("On a terminal, -wait redraws one line that does not wrap", "[console]") {
    Script script{{listed(work("running", 50)), listed(work("done", 100))}};
    follow("migration/1", script.console(30, 24));
    CHECK(script.shown == "\r[#####-----]  50% 50.00MB of \x1b[K\r[##########] 100% 100.00MB of\x1b[K\n");
}

TEST_CASE("-wait fails with the work, or if the node stops answering", "[console]") {
    Script failing{{listed(work("failed", 1, "the pool is full"))}};
    CHECK_THROWS_WITH(follow("migration/1", failing.console()),
                      "The migration of v failed: the pool is full");
    Script refusing{{listed(work("running", 1)), {true, "it is stopping"}}};
    CHECK_THROWS_WITH(follow("migration/1", refusing.console()), Contains("took effect"));
}

TEST_CASE("top fits a terminal and goes on, but prints to a pipe once", "[console]") {
    const Answer table{false, "type name\nnode node1\nhost host0\n"};
    Script piped{{table}};
    show_top({"top"}, piped.console());
    CHECK(piped.shown == table.text);

    Script terminal{{table, table, {true, "gone"}}};
    CHECK_THROWS_WITH(show_top({"top"}, terminal.console(8, 3)), "gone");
    const std::string screen = "\x1b[H\x1b[1mtype na\x1b[m\x1b[K\nnode no\x1b[m\x1b[K\n\x1b[J";
    CHECK(terminal.shown == screen + screen);
}
