// TLS 1.3 with X25519 and a certificate that is made at start and that nobody checks. It only gives a private
// channel: site_greeting.h says how each end proves who is on it.
#pragma once

#include <openssl/types.h>

#include <memory>

namespace svc::fabric {

struct FreeTls {
    void operator()(SSL_CTX* context) const;
    void operator()(SSL* session) const;
};

using TlsSession = std::unique_ptr<SSL, FreeTls>;

class TlsContext {
public:
    // Throws Error.
    TlsContext();

    // It has no BIO yet. Throws Error.
    TlsSession open_session(bool dialled);

private:
    void rehearse();

    std::unique_ptr<SSL_CTX, FreeTls> context_;
};

}  // namespace svc::fabric
