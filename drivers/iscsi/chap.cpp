#include "drivers/iscsi/chap.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>

namespace svc::iscsi {
namespace {

struct Algorithm {
    uint32_t number;
    const char* digest_name;
    size_t digest_bytes;
};
constexpr auto algorithms_known =
    std::to_array<Algorithm>({{5, "MD5", 16}, {6, "SHA1", 20}, {7, "SHA256", 32}, {8, "SHA3-256", 32}});

unsigned char* raw(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string encode(std::string bytes) {
    std::string hex(2 * bytes.size() + 1, '\0');
    OPENSSL_buf2hexstr_ex(hex.data(), hex.size(), nullptr, raw(bytes), bytes.size(), '\0');
    hex.pop_back();
    return "0x" + lower_case(hex);
}

// Hex after 0x or base64 after 0b. Empty if it is neither.
std::string decode(std::string_view value) {
    const std::string prefix = lower_case(value.substr(0, 2));
    std::string digits(value.substr(prefix.size()));
    std::string bytes(value.size(), '\0');
    size_t size = 0;
    if (prefix == "0x") {
        digits.insert(0, digits.size() % 2, '0');
        if (OPENSSL_hexstr2buf_ex(raw(bytes), bytes.size(), &size, digits.c_str(), '\0') != 1) return {};
    } else if (prefix == "0b") {
        const int padded_size = EVP_DecodeBlock(raw(bytes), raw(digits), static_cast<int>(digits.size()));
        size = std::max<ptrdiff_t>(padded_size - std::ranges::count(digits, '='), 0);
    }
    bytes.resize(size);
    return bytes;
}

// Empty if OpenSSL withholds the algorithm, as it does MD5 in FIPS mode.
std::string response_to(const char* digest_name, uint8_t identifier, std::string_view secret,
                        std::string_view challenge) {
    const std::string input = std::string(1, static_cast<char>(identifier)).append(secret).append(challenge);
    std::string digest(EVP_MAX_MD_SIZE, '\0');
    size_t size = 0;
    if (EVP_Q_digest(nullptr, digest_name, nullptr, input.data(), input.size(), raw(digest), &size) != 1)
        return {};
    digest.resize(size);
    return digest;
}

}  // namespace

Chap::Failure Chap::challenge(std::string_view algorithms, Random& random, std::string& reply) {
    for (const std::string_view offer : split(algorithms, ',')) {
        const auto* known =
            std::ranges::find(algorithms_known, parse_number(offer).value_or(0), &Algorithm::number);
        if (known == algorithms_known.end()) continue;
        digest_name_ = known->digest_name;
        identifier_ = static_cast<uint8_t>(random.next());
        challenge_.resize(known->digest_bytes);
        random.fill(std::as_writable_bytes(std::span(challenge_)));
        append_key(reply, "CHAP_A", std::to_string(known->number));
        append_key(reply, "CHAP_I", std::to_string(identifier_));
        append_key(reply, "CHAP_C", encode(challenge_));
        return std::nullopt;
    }
    return "it offers none of the CHAP algorithms MD5, SHA1, SHA256 and SHA3-256";
}

Chap::Failure Chap::verify(const TextKeys& keys, std::string_view host_name, std::string_view secret) const {
    if (lower_case(keys.find("CHAP_N").value_or("")) != host_name)
        return "its CHAP user name must be its initiator name";
    const std::string expected = response_to(digest_name_, identifier_, secret, challenge_);
    if (expected.empty()) return "OpenSSL does not allow the CHAP algorithm that it prefers";
    const std::string given = decode(keys.find("CHAP_R").value_or(""));
    if (given.size() != expected.size() || CRYPTO_memcmp(given.data(), expected.data(), given.size()) != 0)
        return "its CHAP secret is not the one set for its host";
    return std::nullopt;
}

Chap::Failure Chap::prove(const TextKeys& keys, std::string_view target_name,
                          const scsi::ChapSecrets& secrets, std::string& reply) const {
    if (!keys.find("CHAP_I") && !keys.find("CHAP_C")) return std::nullopt;
    if (secrets.target.empty()) return "it asks for mutual CHAP, but its host has no target secret";
    if (secrets.target == secrets.host) return "mutual CHAP needs a different secret in each direction";
    const auto identifier = parse_number(keys.find("CHAP_I").value_or(""));
    const std::string challenge = decode(keys.find("CHAP_C").value_or(""));
    if (!identifier || *identifier > UINT8_MAX || challenge.empty()) return "its CHAP challenge is malformed";
    if (challenge == challenge_) return "it sent our own CHAP challenge back";
    append_key(reply, "CHAP_N", target_name);
    append_key(
        reply, "CHAP_R",
        encode(response_to(digest_name_, static_cast<uint8_t>(*identifier), secrets.target, challenge)));
    return std::nullopt;
}

}  // namespace svc::iscsi
