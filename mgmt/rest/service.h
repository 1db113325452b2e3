// All that a node serves on `listen.rest`: its commands, as SVC's clients call them, and the web page.
#pragma once

#include <span>

#include "mgmt/rest/certificate.h"
#include "mgmt/rest/doorkeeper.h"
#include "mgmt/rest/http_server.h"

namespace svc::mgmt::rest {

class Service {
public:
    // For a node that has started, and has `listen.rest`. Throws Error. Its end waits for running commands.
    Service(Node& node, const Settings& settings);

private:
    Response answer(const Request& request);
    Response call(const Request& request, std::span<const std::string> path, int refused_status);
    Response execute(const std::vector<std::string>& words, const Caller& caller, int refused_status);

    Node& node_;
    const std::string openapi_;
    Doorkeeper doorkeeper_;
    Quota commands_;  // Under way, by user.
    TlsContexts tls_;
    HttpServer server_;
};

}  // namespace svc::mgmt::rest
