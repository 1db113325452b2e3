#include "drivers/fabric/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include "core/error.h"

namespace svc::fabric {
namespace {

constexpr size_t read_ahead_bytes = 64 << 10;

void require(bool succeeded) {
    if (succeeded) return;
    const char* reason = ERR_reason_error_string(ERR_get_error());
    throw Error("cannot set up TLS 1.3 for partner systems: {}; check OpenSSL's configuration",
                reason ? reason : "OpenSSL gives no reason");
}

void add_certificate(SSL_CTX* context) {
    const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
        EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
    const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
    require(
        key && certificate && X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0) &&
        X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 0) &&
        X509_set_pubkey(certificate.get(), key.get()) && X509_sign(certificate.get(), key.get(), nullptr) &&
        SSL_CTX_use_certificate(context, certificate.get()) && SSL_CTX_use_PrivateKey(context, key.get()));
}

}  // namespace

void FreeTls::operator()(SSL_CTX* context) const { SSL_CTX_free(context); }

void FreeTls::operator()(SSL* session) const { SSL_free(session); }

TlsContext::TlsContext() : context_(SSL_CTX_new(TLS_method())) {
    SSL_CTX* context = context_.get();
    require(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
            SSL_CTX_set_ciphersuites(context, "TLS_AES_256_GCM_SHA384") &&
            SSL_CTX_set1_groups_list(context, "X25519") && SSL_CTX_set_num_tickets(context, 0));
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, read_ahead_bytes);
    add_certificate(context);
    rehearse();
}

TlsSession TlsContext::open_session(bool dialled) {
    TlsSession session(SSL_new(context_.get()));
    require(session != nullptr);
    dialled ? SSL_set_connect_state(session.get()) : SSL_set_accept_state(session.get());
    return session;
}

// OpenSSL takes milliseconds over its first handshake, which a shard that serves should not wait for.
void TlsContext::rehearse() {
    const TlsSession dialer = open_session(true);
    const TlsSession listener = open_session(false);
    BIO* near = nullptr;
    BIO* far = nullptr;
    require(BIO_new_bio_pair(&near, 0, &far, 0));
    SSL_set_bio(dialer.get(), near, near);
    SSL_set_bio(listener.get(), far, far);
    SSL_do_handshake(dialer.get());
    SSL_do_handshake(listener.get());
    require(SSL_do_handshake(dialer.get()) == 1 && SSL_do_handshake(listener.get()) == 1);
}

}  // namespace svc::fabric
