// The node's key and certificate chain. They are one PEM file in `state_dir`, so that they change together.
// Failures throw Error.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "mgmt/reply.h"

struct ssl_ctx_st;

namespace svc::mgmt {
struct Settings;
}

namespace svc::mgmt::rest {

inline constexpr uint32_t default_certificate_days = 3650;

// A new key, and its certificate for the host's name, the addresses of `listen.rest` and `other_names`.
std::string make_self_signed(const Settings& settings, std::vector<std::string> other_names, uint32_t days);
// `pem` has the key, and the certificate before its issuers'. Refuses what TLS could not use today.
void install_certificate(const Settings& settings, const std::string& pem);
// Without the key.
std::string export_certificate(const Settings& settings);
Row describe_certificate(const Settings& settings);

// Follows the file, so each connection gets the newest certificate. For any thread.
class TlsContexts {
public:
    // Makes a certificate if there is none. A bad one is only logged, as hosts must be served regardless.
    explicit TlsContexts(const Settings& settings);

    // Null if the file has never been usable.
    std::shared_ptr<ssl_ctx_st> current();

private:
    const std::string path_;
    std::mutex mutex_;
    std::string version_;  // Of the file, when it was last read.
    std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace svc::mgmt::rest
