#include "mgmt/rest/doorkeeper.h"

#include "core/log.h"
#include "mgmt/node.h"
#include "mgmt/rest/passwords.h"

namespace svc::mgmt::rest {
namespace {

// Well below the number of connections, which logins must not fill.
constexpr size_t max_waiting_logins = 64;
constexpr size_t max_waiting_logins_an_address = 32;

Response try_later(std::string_view reason, Nanos wait) {
    const Nanos seconds = (wait + second - 1) / second;
    Response response = Response::refusal(429, fmt::format("{}; try again in {} s", reason, seconds));
    response.headers["Retry-After"] = std::to_string(seconds);
    return response;
}

Response bad_token() {
    return Response::refusal(403, "X-Auth-Token is missing, wrong or has expired; get one from /rest/auth");
}

}  // namespace

Doorkeeper::Doorkeeper(Node& node, const Settings& settings)
    : node_(node),
      tokens_(clock_, settings.token_lifetime, settings.token_idle_timeout),
      logins_(max_waiting_logins, max_waiting_logins_an_address) {}

void Doorkeeper::refuse_guesser(const Request& request) {
    if (const Nanos wait = guesses_.wait(request.address, request.user_name); wait > 0)
        throw try_later("Too many logins have failed", wait);
}

std::string Doorkeeper::log_in(const Request& request) {
    if (request.user_name.empty())
        throw Response::refusal(403, "Give the headers X-Auth-Username and X-Auth-Password");
    refuse_guesser(request);
    const Quota::Place place = logins_.take(request.address);
    if (!place) throw try_later("Too many logins are under way", second);
    const std::lock_guard turn(turn_mutex_);
    refuse_guesser(request);

    User user;
    node_.inspect([&](const Configuration& config) {
        for (const auto& [id, each] : config.users.by_id())
            if (each.name == request.user_name) user = each;
    });
    if (!password_matches(user.password_hash, request.password) || user.locked) {
        guesses_.note_failure(request.address, request.user_name);
        // A name that nobody has may be a password in the wrong field.
        log::warning("refused a login from {} as {}", request.address,
                     user.name.empty() ? "an unknown user" : user.name);
        throw Response::refusal(403,
                                "The name or the password is wrong, or the user is locked. A new system has "
                                "no password until svcctl chuser -password SECRET superuser");
    }
    guesses_.note_success(request.address, request.user_name);
    return tokens_.issue({user.serial, user.generation});
}

void Doorkeeper::log_out(const Request& request) {
    if (!tokens_.revoke(request.token)) throw bad_token();
}

Doorkeeper::Visitor Doorkeeper::admit(const Request& request) {
    std::optional<Visitor> visitor;
    if (const auto holder = tokens_.holder_of(request.token))
        node_.inspect([&](const Configuration& config) {
            const User* user = config.users.find(holder->user);
            if (user == nullptr || user->generation != holder->generation) return;
            visitor = {{config.user_groups.at(user->group).role, user->serial, user->name, request.address,
                        user->generation},
                       user->must_change_password};
        });
    if (!visitor) throw bad_token();
    return *visitor;
}

}  // namespace svc::mgmt::rest
