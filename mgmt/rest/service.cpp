#include "mgmt/rest/service.h"

#include "mgmt/node.h"
#include "mgmt/rest/command_line.h"
#include "mgmt/rest/openapi.h"
#include "mgmt/rest/passwords.h"
#include "mgmt/web_files.h"

namespace svc::mgmt::rest {
namespace {

// With the logins that may wait, these leave some connections free.
constexpr size_t max_running_commands = 48;
constexpr size_t max_running_commands_a_user = 16;

void require_method(const Request& request, const std::string& method) {
    if (request.method == method) return;
    Response response = Response::refusal(405, fmt::format("This path takes {}", method));
    response.headers["Allow"] = method;
    throw response;
}

// A client takes the word after the last colon for the code, so the text must have none.
Response command_refusal(int status, std::string_view text) {
    std::string body = "error code: 1, error text: ";
    for (size_t i = 0; i < text.size(); ++i)
        body += text[i] != ':' ? text.substr(i, 1) : text.substr(i).starts_with(": ") ? " -" : "\\x3a";
    return Response::refusal(status, body);
}

Response page_file(const Request& request) {
    const std::optional<WebFile> file = web_file("/" + joined(request.segments, "/"));
    if (!file) return Response::refusal(404, "There is no such page; commands are under /rest/");
    require_method(request, "GET");
    return {200, std::string(file->body), std::string(file->content_type)};
}

}  // namespace

Service::Service(Node& node, const Settings& settings)
    : node_(node),
      openapi_(openapi_description()),
      doorkeeper_(node, settings),
      commands_(max_running_commands, max_running_commands_a_user),
      tls_(settings),
      server_({"listen.rest", settings.rest.value(), settings.request_timeout, &tls_},
              [this](const Request& request) { return answer(request); }) {}

Response Service::answer(const Request& request) {
    std::span<const std::string> path = request.segments;
    if (path.empty() || path.front() != "rest") return page_file(request);
    const bool is_v1 = path.size() > 1 && path[1] == "v1";
    path = path.subspan(is_v1 ? 2 : 1);
    if (path.empty()) return Response::refusal(404, "No command was given; /rest/openapi.json lists them");
    if (path.front() == "openapi.json") {
        require_method(request, "GET");
        return {200, openapi_};
    }
    require_method(request, "POST");
    if (path.front() == "auth") return {200, fmt::format(R"({{"token":"{}"}})", doorkeeper_.log_in(request))};
    return call(request, path, is_v1 ? 409 : 500);
}

Response Service::call(const Request& request, std::span<const std::string> path, int refused_status) {
    const auto [caller, must_change_password] = doorkeeper_.admit(request);
    if (path.front() == "logout") {
        doorkeeper_.log_out(request);
        return {200, R"("")"};
    }
    try {
        const Command& command = find_command(path.front());
        if (must_change_password && command.role != Role::any_user && command.name != "lscurrentuser")
            return Response::refusal(403, "This user must first set a new password, with chcurrentuser");
        const std::vector<std::string> words = command_line(command, path.subspan(1), request.body);
        const Quota::Place place = commands_.take(caller.name);
        if (!place)
            return Response::refusal(
                429, fmt::format("At most {} commands may be under way, and {} of one user; try again",
                                 max_running_commands, max_running_commands_a_user));
        if (command.name == "chcurrentuser") {
            // The token ends before the guess, so a stolen one is good for only one, with or without etcd.
            const Arguments arguments(words);
            check_password_change(arguments.text("oldpassword"), arguments.text("password"));
            doorkeeper_.log_out(request);
        }
        return execute(words, caller, refused_status);
    } catch (const Refusal& refusal) {
        // Ansible's info module asks for the listings of every release, and does not survive a 404.
        const bool is_not_found = refusal.code == Code::unknown_command && !path.front().starts_with("ls");
        return command_refusal(is_not_found ? 404 : refused_status, refusal.what());
    }
}

Response Service::execute(const std::vector<std::string>& words, const Caller& caller, int refused_status) {
    Answer answer = node_.execute(words, caller);
    if (answer.refused) return command_refusal(refused_status, answer.text);
    answer.text.pop_back();  // The line end, as clients compare the whole body.
    return {200, std::move(answer.text)};
}

}  // namespace svc::mgmt::rest
