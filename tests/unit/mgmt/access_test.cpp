// Tokens and the slowing of guesses, on a clock that the test moves.
#include <catch2/catch.hpp>

#include "mgmt/rest/guess_limiter.h"
#include "mgmt/rest/tokens.h"

namespace svc::mgmt::rest {
namespace {

struct MovedClock final : Clock {
    Nanos now() const override { return time; }
    Nanos time = 0;
};

}  // namespace

TEST_CASE("Use keeps a token from lying idle, but not from growing old", "[access]") {
    MovedClock clock;
    Tokens tokens(clock, 100, 30);
    const std::string used = tokens.issue({.user = 1});
    const std::string idle = tokens.issue({.user = 1});
    for (clock.time = 0; clock.time < 100; clock.time += 25) CHECK(tokens.holder_of(used));
    clock.time = 99;
    CHECK_FALSE(tokens.holder_of(idle));
    clock.time = 100;
    CHECK_FALSE(tokens.holder_of(used));
}

TEST_CASE("A user's logins push out only that user's stalest token", "[access]") {
    MovedClock clock;
    Tokens tokens(clock, second, second);
    const std::string others = tokens.issue({.user = 2});
    std::vector<std::string> own;
    for (; own.size() < max_tokens_per_user; ++clock.time) own.push_back(tokens.issue({.user = 1}));
    CHECK(tokens.holder_of(own[0]));
    tokens.issue({.user = 1});
    CHECK_FALSE(tokens.holder_of(own[1]));
    for (const std::string& kept : {own[0], own[2], others}) CHECK(tokens.holder_of(kept));
}

TEST_CASE("The wait after wrong passwords doubles up to a minute, and is forgotten", "[access]") {
    MovedClock clock;
    GuessLimiter guesses(clock);
    for (const Nanos seconds : {0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60}) {
        guesses.note_failure("a", "ann");
        CHECK(guesses.wait("a", "ann") == seconds * second);
        CHECK(guesses.wait("b", "ann") == 0);
        clock.time += seconds * second;
    }
    clock.time += 15 * 60 * second;
    guesses.note_failure("a", "ann");
    CHECK(guesses.wait("a", "ann") == 0);
}

TEST_CASE("Guessing from many addresses or at many names is slowed, but not a known user", "[access]") {
    MovedClock clock;
    GuessLimiter guesses(clock);
    guesses.note_success("desk", "ann");
    for (int number = 0; number < 60; ++number) {
        guesses.note_failure(std::to_string(number), "ann");
        guesses.note_failure("desk", std::to_string(number));
    }
    CHECK(guesses.wait("new", "ann") == 60 * second);
    CHECK(guesses.wait("desk", "bob") == 60 * second);
    CHECK(guesses.wait("desk", "ann") == 0);
    CHECK(guesses.wait("new", "bob") == 0);
}

}  // namespace svc::mgmt::rest
