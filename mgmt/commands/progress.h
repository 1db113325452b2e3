// Work that goes on after the command that started it. To offer -wait, a command lists `wait_option` and ends
// with `reply.following(TYPE, serial)`, and a provider in progress.cpp reports on work of that type.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "mgmt/command.h"
#include "mgmt/records.h"

namespace svc::mgmt {

inline constexpr Option wait_option{"wait", "",
                                    "Show the progress until the work is done, and exit 1 if it fails."};

struct Progress {
    enum class State : uint8_t { running, paused, done, failed };

    static Progress at(const Object& object, uint32_t percent, uint64_t bytes) {
        return {.object = object, .done_bytes = divide_up(bytes * percent, 100), .total_bytes = bytes};
    }
    void pause(std::string why) {
        state = State::paused;
        detail = std::move(why);
    }
    void fail(std::string why) {
        state = State::failed;
        detail = std::move(why);
    }

    Object object;  // Its serial is what a reply follows. Several rows may have the same one.
    State state = State::running;
    uint64_t done_bytes = 0;
    uint64_t total_bytes = 0;
    std::string detail;  // Why it has failed or is paused, and the way out.
};

// The serials of the work that was asked for; none for a list of all.
using Followed = std::set<uint64_t>;

// Work that a provider no longer lists counts as done. So list it from the commit on, even while no node
// reports on it, and go on listing work that has failed for whoever follows it.
struct ProgressProvider {
    std::string_view type;
    std::vector<Progress> (*list)(Job& job, const Followed& followed);
};

}  // namespace svc::mgmt
