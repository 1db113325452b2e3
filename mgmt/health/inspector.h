// Keeps the alerts true where no layer can: it tells of nodes that are gone, and clears alerts whose cause
// ended out of their layer's sight, as when the vdisk passed to the partner.
#pragma once

#include <chrono>
#include <functional>
#include <map>

#include "mgmt/worker.h"

namespace svc::mgmt {

class Job;
struct Event;

class Inspector {
public:
    using WithJob = std::function<void(const std::function<void(Job&)>&)>;

    // It runs until it is stopped.
    explicit Inspector(const WithJob& with_job);
    void stop() { worker_.stop(); }

private:
    struct Absence {
        std::chrono::steady_clock::time_point since;
        bool is_reported = false;
    };

    void review_nodes(Job& job);

    std::map<uint64_t, Absence> absences_;  // By the serial in the alert.
    Worker worker_;
};

// The alert 1030 for each node that is offline now, whether the log has it yet or not.
std::vector<Event> absent_nodes(const Job& job);

}  // namespace svc::mgmt
