// The displays that svcctl keeps up by asking a node again and again.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "mgmt/control_socket.h"

namespace svc::mgmt {

// All that they need of the world.
struct Console {
    std::function<Answer(const std::vector<std::string>& words)> ask;
    std::function<void(const std::string& text)> print;
    std::function<void(unsigned milliseconds)> pause;
    unsigned columns = 0;  // 0 if it is not a terminal.
    unsigned lines = 0;
};

// For -wait: shows the progress of an answer's `work` until it has ended. Throws Error if any of it fails, or
// the node stops answering.
void follow(const std::string& work, const Console& console);

// Runs that command line again and again. Throws Error.
void show_top(const std::vector<std::string>& words, const Console& console);

}  // namespace svc::mgmt
