// Turns passwords into tokens, and tokens into callers. For any thread. A refusal is thrown as a Response.
#pragma once

#include "mgmt/rest/guess_limiter.h"
#include "mgmt/rest/http.h"
#include "mgmt/rest/quota.h"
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
    // Of the requests that end one token together, all but one are refused.
    void log_out(const Request& request);
    // As the user is now, and not as at the login.
    Visitor admit(const Request& request);

private:
    void refuse_guesser(const Request& request);

    Node& node_;
    const SystemClock clock_{};
    Tokens tokens_;
    GuessLimiter guesses_{clock_};
    Quota logins_;           // Under way, by address.
    std::mutex turn_mutex_;  // So that guesses sent together are counted one by one.
};

}  // namespace svc::mgmt::rest
