// HTTP/1.1 on one connection. cpp-httplib parses and formats it; its own server bounds neither the time nor
// the size of a request, so it reads only what has passed the bounds here.
#pragma once

#include "mgmt/rest/connection.h"
#include "mgmt/rest/http.h"

namespace svc::mgmt::rest {

// Returns when the connection is to be closed. The first request is due by the connection's deadline, and
// each later one within `timeout`.
void serve_requests(Connection& connection, const Handler& handler, std::chrono::nanoseconds timeout);

}  // namespace svc::mgmt::rest
