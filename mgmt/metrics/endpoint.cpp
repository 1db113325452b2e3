#include "mgmt/metrics/endpoint.h"

#include <malloc.h>

#include "mgmt/node.h"

namespace svc::mgmt {
namespace {

constexpr size_t max_unread_pages = 8;
constexpr size_t max_unread_pages_an_address = 4;

rest::Response plain_response(int status, std::string text) {
    return {status, std::move(text), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace

MetricsEndpoint::MetricsEndpoint(Node& node, const Settings& settings)
    : node_(node),
      patience_(settings.request_timeout),
      pages_(max_unread_pages, max_unread_pages_an_address),
      server_({"listen.metrics", settings.metrics.value(), settings.request_timeout},
              [this](const rest::Request& request) { return answer(request); }) {}

rest::Response MetricsEndpoint::answer(const rest::Request& request) {
    if (request.segments != std::vector<std::string>{"metrics"})
        return plain_response(404, "This port has only /metrics\n");
    if (request.method != "GET") {
        rest::Response refusal = plain_response(405, "/metrics takes only GET\n");
        refusal.headers["Allow"] = "GET, HEAD";
        return refusal;
    }
    const std::unique_lock turn(one_at_a_time_, patience_);
    if (!turn) return plain_response(503, "Too many scrapes are waiting; try again\n");
    rest::Quota::Place place = pages_.take(request.address);
    if (!place) return plain_response(503, "Too many scrapers have yet to read their pages; try again\n");
    Answer page = node_.execute({"metrics"}, {.role = Role::monitor});
    // Each connection's thread has a heap of its own, which would keep what a large page took.
    if (page.text.size() > 4 * mib) ::malloc_trim(0);
    rest::Response response = plain_response(page.refused ? 500 : 200, std::move(page.text));
    response.place = std::move(place);
    return response;
}

}  // namespace svc::mgmt
