#include "mgmt/rest/certificate.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/random.h"
#include "mgmt/addresses.h"
#include "mgmt/files.h"
#include "mgmt/settings.h"

namespace svc::mgmt::rest {
namespace {

template <auto release>
struct Releaser {
    void operator()(auto* object) const { release(object); }
};
using Bio = std::unique_ptr<BIO, Releaser<BIO_free>>;
using PrivateKey = std::unique_ptr<EVP_PKEY, Releaser<EVP_PKEY_free>>;
using Certificate = std::unique_ptr<X509, Releaser<X509_free>>;
using Extension = std::unique_ptr<X509_EXTENSION, Releaser<X509_EXTENSION_free>>;

std::string pem_path(const Settings& settings) { return settings.state_dir + "/rest.pem"; }

void check_tls(bool worked, std::string_view failure) {
    if (worked) return;
    const char* reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    throw Error("{} ({})", failure, reason != nullptr ? reason : "OpenSSL gives no reason");
}

Bio reader_of(const std::string& text) {
    return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

template <class Print>
std::string printed(Print print) {
    const Bio memory(BIO_new(BIO_s_mem()));
    print(memory.get());
    char* text = nullptr;
    const auto size = static_cast<size_t>(BIO_get_mem_data(memory.get(), &text));
    return {text, size};
}

// Or OpenSSL would ask on the terminal.
int give_no_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

std::vector<Certificate> chain_in(const std::string& pem) {
    std::vector<Certificate> chain;
    const Bio reader = reader_of(pem);
    ERR_clear_error();
    while (X509* each = PEM_read_bio_X509(reader.get(), nullptr, give_no_passphrase, nullptr))
        chain.emplace_back(each);
    check_tls(ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE, "A certificate is damaged");
    if (chain.empty()) throw Error("There is no certificate in PEM, which starts with BEGIN CERTIFICATE");
    return chain;
}

std::shared_ptr<SSL_CTX> context_for(const std::string& pem) {
    const std::vector<Certificate> chain = chain_in(pem);
    const PrivateKey key(PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, give_no_passphrase, nullptr));
    if (!key)
        throw Error("There is no private key in PEM without a passphrase; give the certificate's key too");
    if (X509_check_private_key(chain.front().get(), key.get()) != 1)
        throw Error("The key is not that of the first certificate; put the issuers' certificates after it");
    std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
    check_tls(context != nullptr, "TLS cannot be set up");
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
    SSL_CTX_set_security_level(context.get(), 2);
    SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
    bool usable = SSL_CTX_set_cipher_list(context.get(), "ECDHE+AESGCM:ECDHE+CHACHA20") == 1 &&
                  SSL_CTX_use_certificate(context.get(), chain.front().get()) == 1 &&
                  SSL_CTX_use_PrivateKey(context.get(), key.get()) == 1;
    for (size_t i = 1; usable && i < chain.size(); ++i)
        usable = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
    check_tls(usable, "TLS cannot use the certificate");
    return context;
}

std::string host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    ::gethostname(name.data(), name.size() - 1);
    return name.data();
}

bool is_dns_name(const std::string& lower) {
    return !lower.empty() && lower.size() <= 253 &&
           lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_*") == std::string::npos;
}

// As OpenSSL writes it. SVC's clients may give the prefix themselves.
std::string alternative_name(const std::string& typed) {
    std::string name = lower_case(typed);
    if (name.starts_with("dns:") || name.starts_with("ip:")) name.erase(0, name.find(':') + 1);
    in6_addr address{};
    if (inet_pton(AF_INET, name.c_str(), &address) == 1 || inet_pton(AF_INET6, name.c_str(), &address) == 1)
        return "IP:" + name;
    if (!is_dns_name(name)) throw Error("\"{}\" is neither a host's name nor an IP address", typed);
    return "DNS:" + name;
}

std::string alternative_names(const Settings& settings, std::vector<std::string> names) {
    if (is_dns_name(lower_case(host_name()))) names.push_back(host_name());
    names.emplace_back("localhost");
    if (settings.rest) {
        std::vector<SocketAddress> addresses = reachable_addresses(*settings.rest);
        // A listener on [::] takes IPv4 too.
        if (settings.rest->is_wildcard()) {
            for (const SocketAddress& each : reachable_addresses(SocketAddress::parse("0.0.0.0:1")))
                addresses.push_back(each);
            names.insert(names.end(), {"127.0.0.1", "::1"});
        }
        for (const SocketAddress& address : addresses)
            names.push_back(address.host().substr(0, address.host().find('%')));
    }
    std::set<std::string> distinct;
    for (const std::string& name : names) distinct.insert(alternative_name(name));
    return fmt::to_string(fmt::join(distinct, ","));
}

bool add_extension(X509& certificate, int kind, const std::string& value) {
    X509V3_CTX context{};
    X509V3_set_ctx(&context, &certificate, &certificate, nullptr, nullptr, 0);
    const Extension extension(X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()));
    return extension && X509_add_ext(&certificate, extension.get(), -1) == 1;
}

std::vector<Certificate> stored_chain(const Settings& settings) {
    if (::access(pem_path(settings).c_str(), F_OK) != 0)
        throw Error("This node has no certificate; it makes one when it starts with listen.rest");
    return chain_in(read_small_file(pem_path(settings), "a certificate"));
}

std::string time_text(const ASN1_TIME* time) {
    std::tm parts{};
    ASN1_TIME_to_tm(time, &parts);
    return timestamp_text(timegm(&parts));
}

std::string distinguished_name(const X509_NAME* name) {
    return printed([&](BIO* text) { X509_NAME_print_ex(text, name, 0, XN_FLAG_RFC2253); });
}

}  // namespace

std::string make_self_signed(const Settings& settings, std::vector<std::string> other_names, uint32_t days) {
    const std::string names = alternative_names(settings, std::move(other_names));
    const PrivateKey key(EVP_EC_gen("P-256"));
    const Certificate owner(X509_new());
    check_tls(key && owner, "A key cannot be made");
    X509& certificate = *owner;
    X509_NAME* subject = X509_get_subject_name(&certificate);
    const uint64_t serial = (SystemRandom().next() >> 1) + 1;
    const auto add_to_subject = [subject](const char* field, const std::string& text) {
        const auto* bytes = reinterpret_cast<const unsigned char*>(text.c_str());
        return X509_NAME_add_entry_by_txt(subject, field, MBSTRING_UTF8, bytes, -1, -1, 0) == 1;
    };
    // Clients find an issuer by its subject, so two nodes' must differ.
    const bool made =
        add_to_subject("O", fmt::format("svcnode {:016x}", serial)) && add_to_subject("CN", settings.name) &&
        X509_set_issuer_name(&certificate, subject) == 1 &&
        X509_set_version(&certificate, X509_VERSION_3) == 1 &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(&certificate), serial) == 1 &&
        // A client's clock may be behind.
        X509_time_adj_ex(X509_getm_notBefore(&certificate), -1, 0, nullptr) != nullptr &&
        X509_time_adj_ex(X509_getm_notAfter(&certificate), static_cast<int>(days), 0, nullptr) != nullptr &&
        X509_set_pubkey(&certificate, key.get()) == 1 &&
        add_extension(certificate, NID_basic_constraints, "critical,CA:FALSE") &&
        add_extension(certificate, NID_ext_key_usage, "serverAuth") &&
        add_extension(certificate, NID_subject_key_identifier, "hash") &&
        add_extension(certificate, NID_subject_alt_name, names) &&
        X509_sign(&certificate, key.get(), EVP_sha256()) > 0;
    check_tls(made, "A certificate cannot be made");
    return printed([&](BIO* pem) {
        PEM_write_bio_X509(pem, &certificate);
        PEM_write_bio_PrivateKey(pem, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
    });
}

void install_certificate(const Settings& settings, const std::string& pem) {
    const std::shared_ptr<SSL_CTX> context = context_for(pem);
    const X509* certificate = SSL_CTX_get0_certificate(context.get());
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) <= 0 ||
        X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        throw Error("The certificate has expired or is not yet valid; check its dates and this node's clock");
    replace_private_file(pem_path(settings), pem);
}

std::string export_certificate(const Settings& settings) {
    const std::vector<Certificate> chain = stored_chain(settings);
    return printed([&](BIO* pem) {
        for (const Certificate& each : chain) PEM_write_bio_X509(pem, each.get());
    });
}

Row describe_certificate(const Settings& settings) {
    const Certificate owner = std::move(stored_chain(settings).front());
    X509* certificate = owner.get();
    X509_EXTENSION* names =
        X509_get_ext(certificate, X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1));
    std::array<unsigned char, 32> digest{};
    X509_digest(certificate, EVP_sha256(), digest.data(), nullptr);
    Row row;
    row.add("subject", distinguished_name(X509_get_subject_name(certificate)))
        .add("issuer", distinguished_name(X509_get_issuer_name(certificate)))
        .add("subject_alternative_names",
             names == nullptr ? "" : printed([&](BIO* text) { X509V3_EXT_print(text, names, 0, 0); }))
        .add("valid_from", time_text(X509_get0_notBefore(certificate)))
        .add("valid_until", time_text(X509_get0_notAfter(certificate)))
        .add("sha256_fingerprint", fmt::format("{:02X}", fmt::join(digest, ":")));
    return row;
}

TlsContexts::TlsContexts(const Settings& settings) : path_(pem_path(settings)) {
    try {
        if (::access(path_.c_str(), F_OK) != 0)
            install_certificate(settings, make_self_signed(settings, {}, default_certificate_days));
    } catch (const Error& error) {
        log::warning("cannot make a certificate for HTTPS: {}", error.what());
    }
    current();
}

std::shared_ptr<SSL_CTX> TlsContexts::current() {
    const std::lock_guard lock(mutex_);
    struct stat file {};
    ::stat(path_.c_str(), &file);
    const std::string version =
        fmt::format("{} {} {}.{}", file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    if (version == std::exchange(version_, version)) return context_;
    try {
        context_ = context_for(read_small_file(path_, "a certificate"));
    } catch (const Error& error) {
        log::warning("HTTPS cannot use {}: {}; replace it with chsystemcert", path_, error.what());
    }
    return context_;
}

}  // namespace svc::mgmt::rest
