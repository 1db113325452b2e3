// Turns passwords into tokens, and tokens into callers. For any thread. A refusal is thrown as a Response.
#pragma once

#include <set>

#include "mgmt/rest/guess_limiter.h"
#include "mgmt/rest/http.h"
#include "mgmt/rest/tokens.h"
#include "mgmt/role.h"

namespace svc::mgmt {
class Node;
struct Settings;
}  // namespace svc::mgmt

namespace svc::mgmt::rest {

class Doorkeeper {
public:
    struct Visitor {
        Caller caller;
        bool must_change_password = false;
    };

    Doorkeeper(Node& node, const Settings& settings);

    // Returns a token.
    std::string log_in(const Request& request);
    void log_out(const Request& request) { tokens_.revoke(request.token); }
    // As the user is now, and not as at the login.
    Visitor admit(const Request& request);

private:
    class Place;

    void refuse_guesser(const Request& request);

    Node& node_;
    const SystemClock clock_{};
    Tokens tokens_;
    GuessLimiter guesses_{clock_};
    std::mutex queue_mutex_;
    std::multiset<std::string> queue_;  // The addresses of the logins under way.
    std::mutex turn_mutex_;             // So that guesses sent together are counted one by one.
};

}  // namespace svc::mgmt::rest
