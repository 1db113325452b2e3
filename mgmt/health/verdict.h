// svcctl's side of `health`: the answer as people and monitors read it.
#pragma once

#include <string>
#include <vector>

namespace svc::mgmt {

struct HealthVerdict {
    // The exit status, as Nagios and its heirs take it.
    enum Status : uint8_t { ok, warning, critical, unknown };

    Status status = unknown;
    std::string text;
    bool is_error = false;  // The text is for standard error.
};

bool asks_for_health(const std::vector<std::string>& words);
// Throws nothing: whatever goes wrong, a mistyped option too, leaves the health unknown.
HealthVerdict check_health(const std::string& socket_path, const std::vector<std::string>& words);
// From the node's answer in JSON.
HealthVerdict health_verdict(const std::string& json);

}  // namespace svc::mgmt
