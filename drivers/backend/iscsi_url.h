// iscsi://[user%secret@]host[:port]/target/lun, as libiscsi defines it.
#pragma once

#include <string>

namespace svc::backend {

struct IscsiUrl {
    // Throws Error, which holds no secret.
    static IscsiUrl parse(const std::string& text);
    // Without secrets, and the same however it was typed.
    std::string name() const;
    std::string portal() const;

    std::string host;  // Without brackets.
    std::string port;
    std::string target;
    int lun = 0;
    std::string user;
    std::string secret;
    std::string target_user;
    std::string target_secret;
    bool header_digest = false;
};

}  // namespace svc::backend
