// Requests and responses, as the code above the HTTP library sees them.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace svc::mgmt::rest {

inline constexpr size_t max_head_bytes = size_t{16} << 10;
inline constexpr size_t max_body_bytes = size_t{256} << 10;

struct Request {
    std::string method;                 // HEAD arrives as GET.
    std::vector<std::string> segments;  // Of the path, each percent-decoded. None for "/".
    std::string user_name;              // These three are the X-Auth headers.
    std::string password;
    std::string token;
    std::string body;
    std::string address;
};

struct Response {
    // Its body is the reason, as a JSON string.
    static Response refusal(int status, std::string_view reason);

    int status = 200;
    std::string body;
    std::string content_type = "application/json";
    std::map<std::string, std::string> headers;
    std::shared_ptr<void> place;  // In a Quota. It is kept until the body has been sent, or given up.
};

// It may block, and may throw a Response.
using Handler = std::function<Response(const Request&)>;

}  // namespace svc::mgmt::rest
