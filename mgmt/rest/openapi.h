#pragma once

#include <string>

namespace svc::mgmt::rest {

// The command table as an OpenAPI 3.0 document, in JSON.
std::string openapi_description();

}  // namespace svc::mgmt::rest
