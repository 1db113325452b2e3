#include "mgmt/rest/protocol.h"

#include <fmt/format.h>
#include <httplib.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "core/log.h"
#include "mgmt/text.h"

namespace svc::mgmt::rest {
namespace {

constexpr size_t max_requests_a_connection = 1000;
constexpr size_t chunk_framing_bytes = 16 * kib;
constexpr std::chrono::seconds response_patience{60};
constexpr std::string_view line_end = "\r\n";

// The library acts on others by itself: it would unpack a body to any size, run a recursive regular
// expression over Range, and spend seconds on compressing a listing.
bool is_wanted_header(std::string_view line) {
    constexpr auto names =
        std::to_array<std::string_view>({"connection", "content-length", "transfer-encoding", "expect",
                                         "x-auth-username", "x-auth-password", "x-auth-token"});
    return std::ranges::count(names, lower_case(line.substr(0, line.find(':')))) > 0;
}

// Of a request's line and headers, each with its line end.
std::string screened(std::string_view head) {
    std::string kept;
    for (size_t start = 0, end = 0; start < head.size(); start = end) {
        end = head.find('\n', start) + 1;
        const std::string_view line = head.substr(start, end - start);
        if (start == 0) kept = line;
        if (start == 0 || !is_wanted_header(line)) continue;
        // The library percent-decodes values, and so would change a password.
        for (const char letter : line) kept += letter == '%' ? "%25" : std::string(1, letter);
    }
    return kept += line_end;
}

std::vector<std::string> segments_of(std::string_view target) {
    std::vector<std::string> segments = split(target.substr(0, target.find('?')), "/");
    for (std::string& segment : segments) segment = httplib::detail::decode_url(segment, false);
    return segments;
}

// What the library reads requests from. Once one has passed a bound, it has a refusal and gives no more.
class BoundedStream final : public httplib::Stream {
public:
    explicit BoundedStream(Connection& connection) : connection_(connection) {}

    // False if the peer has nothing more to ask.
    bool await_request() {
        input_.erase(0, std::exchange(taken_, 0));
        size_t end = 0;
        for (size_t searched = 0; (end = input_.find("\r\n\r\n", searched)) == std::string::npos;) {
            searched = input_.size() - std::min<size_t>(input_.size(), 3);
            if (input_.size() > max_head_bytes || !fill()) break;
        }
        if (input_.empty()) return false;
        if (std::min(end, input_.size()) > max_head_bytes)
            refuse(431,
                   fmt::format("A request's path and headers may have at most {} KiB", max_head_bytes / kib));
        if (end == std::string::npos) refuse_unfinished();
        // The library answers only what has a first line, and this is one that it refuses.
        const std::string head = refusal ? "?\r\n" : screened(std::string_view(input_).substr(0, end + 2));
        input_.replace(0, refusal ? input_.size() : end + 4, head);
        allowance_ = head.size() + (refusal ? 0 : max_body_bytes + chunk_framing_bytes);
        return true;
    }

    void refuse_body() {
        refuse(413, fmt::format("A request's body may have at most {} KiB", max_body_bytes / kib));
        allowance_ = 0;
    }

    ssize_t read(char* buffer, size_t size) override {
        if (allowance_ == 0) refuse_body();
        if (allowance_ > 0 && taken_ == input_.size() && !fill()) refuse_unfinished();
        const size_t count = input_.copy(buffer, std::min(size, allowance_), taken_);
        taken_ += count;
        allowance_ -= count;
        return count > 0 ? static_cast<ssize_t>(count) : -1;
    }

    ssize_t write(const char* bytes, size_t size) override {
        const size_t count = connection_.send({bytes, size});
        return count > 0 ? static_cast<ssize_t>(count) : -1;
    }

    bool is_readable() const override { return true; }
    bool is_writable() const override { return true; }
    void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
    void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
    // The library would refuse a descriptor from 1024 up, though it does not use it.
    socket_t socket() const override { return INVALID_SOCKET; }

    std::optional<Response> refusal;

private:
    bool fill() {
        std::array<char, 16 * kib> buffer;
        const size_t count = connection_.receive(buffer);
        input_.append(buffer.data(), count);
        return count > 0;
    }

    void refuse(int status, std::string_view reason) {
        if (!refusal) refusal = Response::refusal(status, reason);
    }

    void refuse_unfinished() {
        connection_.is_late() ? refuse(408, "The request did not arrive within access.request_timeout")
                              : refuse(400, "The request was cut short");
    }

    Connection& connection_;
    std::string input_;
    size_t taken_ = 0;
    size_t allowance_ = 0;
};

class Conversation final : private httplib::Server {
public:
    Conversation(Connection& connection, const rest::Handler& handler, std::chrono::nanoseconds timeout)
        : connection_(connection), handler_(handler), timeout_(timeout), stream_(connection) {
        const auto route = [this](const httplib::Request& request, httplib::Response& response) {
            give(answer(request), response);
            is_answered_ = true;
        };
        Get("/", route)
            .Post("/", route)
            .Put("/", route)
            .Patch("/", route)
            .Delete("/", route)
            .Options("/", route);
        set_error_handler(HandlerWithResponse([this](const httplib::Request&, httplib::Response& response) {
            if (is_answered_) return HandlerResponse::Unhandled;
            give(stream_.refusal.value_or(rest::Response::refusal(
                     response.status, "The request is malformed, or its path is too long")),
                 response);
            return HandlerResponse::Handled;
        }));
        set_expect_100_continue_handler([this](const httplib::Request&, httplib::Response& response) {
            return stream_.refusal ? response.status = stream_.refusal->status : 100;
        });
        set_post_routing_handler([this](const httplib::Request&, httplib::Response& response) {
            if (is_answered_ && !is_last_) return;
            response.headers.erase("Keep-Alive");
            if (!response.has_header("Connection")) response.set_header("Connection", "close");
        });
        set_keep_alive_max_count(max_requests_a_connection);
        set_keep_alive_timeout(std::chrono::duration_cast<std::chrono::seconds>(timeout).count());
    }

    void run() {
        for (size_t count = 1; !is_last_ && stream_.await_request(); ++count) {
            // Requests that were sent ahead need no wait, which is where a stop is otherwise noticed.
            if (connection_.is_stopping()) return;
            is_answered_ = false;
            is_last_ = count == max_requests_a_connection;
            if (!process_request(stream_, false, is_last_,
                                 [this](httplib::Request& request) { prepare(request); }))
                return;
            place_.reset();
            if (!is_answered_) return;
            connection_.allow(timeout_);
        }
    }

private:
    void prepare(httplib::Request& request) {
        request.path = "/";  // The handler routes, by the target.
        const bool is_chunked = request.has_header("Transfer-Encoding");
        // Or the library would wait for the end of the connection.
        if (!request.has_header("Content-Length")) request.set_header("Content-Length", "0");
        const auto length = request.get_header_value<uint64_t>("Content-Length");
        if (length > max_body_bytes) stream_.refuse_body();
        // A body that is not read must not pass for the next request.
        if (request.method != "POST" && (is_chunked || length > 0)) is_last_ = true;
    }

    rest::Response answer(const httplib::Request& request) {
        if (request.body.size() > max_body_bytes) stream_.refuse_body();
        if (stream_.refusal || !connection_.begin_work()) {
            is_last_ = true;
            return stream_.refusal.value_or(rest::Response{503});
        }
        rest::Response response;
        try {
            response = handler_(
                {request.method == "HEAD" ? "GET" : request.method, segments_of(request.target),
                 request.get_header_value("X-Auth-Username"), request.get_header_value("X-Auth-Password"),
                 request.get_header_value("X-Auth-Token"), request.body, connection_.address()});
        } catch (rest::Response& thrown) {
            response = std::move(thrown);
        } catch (const std::exception& error) {
            log::error("cannot answer a request from {}: {}", connection_.address(), error.what());
            // Not 500, which SVC's clients take to mean that an object does not exist.
            response = rest::Response::refusal(503, "The node could not answer; see its log");
        }
        connection_.end_work();
        return response;
    }

    void give(rest::Response ours, httplib::Response& theirs) {
        connection_.allow(response_patience);
        place_ = std::move(ours.place);
        theirs.status = ours.status;
        theirs.body = std::move(ours.body);
        theirs.headers = {
            {"Content-Type", ours.content_type},
            {"Cache-Control", "no-store"},
            {"Content-Security-Policy",
             "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors "
             "'none'"},
            {"X-Content-Type-Options", "nosniff"},
            {"X-Frame-Options", "DENY"},
            {"Referrer-Policy", "no-referrer"},
        };
        theirs.headers.insert(ours.headers.begin(), ours.headers.end());
    }

    Connection& connection_;
    const rest::Handler& handler_;
    const std::chrono::nanoseconds timeout_;
    BoundedStream stream_;
    std::shared_ptr<void> place_;  // Of the response that is being sent.
    bool is_answered_ = false;     // By the handler, so all of the request has been read.
    bool is_last_ = false;
};

}  // namespace

Response Response::refusal(int status, std::string_view reason) {
    return {status, nlohmann::json(reason).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)};
}

void serve_requests(Connection& connection, const Handler& handler, std::chrono::nanoseconds timeout) {
    Conversation(connection, handler, timeout).run();
}

}  // namespace svc::mgmt::rest
