// What is wrong with the whole system now, and whom that hurts.
#pragma once

#include <string>
#include <vector>

#include "mgmt/health/remedies.h"
#include "mgmt/records.h"

namespace svc::backend {
class Backend;
}

namespace svc {
class Reactor;
}

namespace svc::mgmt {

class EventLog;
class Job;
struct Report;

struct Problem {
    Event alert;  // Of the node that saw it first.
    Severity severity = Severity::warning;
    bool is_data_at_risk = false;
    std::vector<std::string> hosts;
    std::string remedy;
};

// The worst first, and then the oldest. Other commands run meanwhile.
std::vector<Problem> find_problems(Job& job);

// A node's answer to the question `alerts`. For any thread but a shard.
void add_alerts(Report& report, uint64_t from, const EventLog& events, Reactor& reactor,
                const backend::Backend& back_end);

}  // namespace svc::mgmt
