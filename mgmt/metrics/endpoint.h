// Serves /metrics on `listen.metrics`, to anybody who can reach that.
#pragma once

#include <mutex>

#include "mgmt/rest/http_server.h"
#include "mgmt/rest/quota.h"

namespace svc::mgmt {

class Node;
struct Settings;

class MetricsEndpoint {
public:
    // For a node that has started. Throws Error. Its end waits for the scrape that is running.
    MetricsEndpoint(Node& node, const Settings& settings);

private:
    rest::Response answer(const rest::Request& request);

    Node& node_;
    const std::chrono::nanoseconds patience_;
    std::timed_mutex one_at_a_time_;  // So that no flood takes more than a core.
    rest::Quota pages_;               // That are not yet read, by address. Each may be large.
    rest::HttpServer server_;
};

}  // namespace svc::mgmt
