#include "drivers/fabric/site_greeting.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <sstream>

#include "core/error.h"

namespace svc::fabric {
namespace {

constexpr size_t max_name_bytes = 255;
constexpr size_t max_nodes = 8;

std::string printable(std::string name) {
    name.resize(std::min(name.size(), max_name_bytes));
    std::ranges::replace_if(
        name, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
    return name;
}

}  // namespace

std::string stretch_secret(std::string_view secret) {
    // The same everywhere, because the two sides have nothing else in common yet.
    static constexpr std::string_view salt = "svcnode partnership";
    constexpr uint64_t cost = 1 << 14;
    constexpr uint64_t block_size = 8;
    std::array<unsigned char, 32> key{};
    if (!EVP_PBE_scrypt(secret.data(), secret.size(), reinterpret_cast<const unsigned char*>(salt.data()),
                        salt.size(), cost, block_size, 1, 0, key.data(), key.size()))
        throw Error("OpenSSL cannot run scrypt on the secret; it needs 16 MiB of memory");
    return fmt::format("{:02x}", fmt::join(key, ""));
}

SiteProof Challenge::prove(Role role, const Partnership& partnership) const {
    struct {
        Binding binding;
        Le32 version;
        Role role;
    } text{binding, {}, role};
    text.version.set(version);
    const std::string& key = partnership.stretched_secret;
    SiteProof proof;
    ASSERT(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                reinterpret_cast<const unsigned char*>(&text), sizeof text,
                reinterpret_cast<unsigned char*>(proof.data()), nullptr));
    return proof;
}

bool Challenge::is_met(const SiteProof& proof, Role role, const Partnership& partnership) const {
    return CRYPTO_memcmp(proof.data(), prove(role, partnership).data(), proof.size()) == 0;
}

Judgement judge(const Hello& hello, const Challenge& challenge, uint64_t own_id,
                std::span<const Partnership> partnerships) {
    const uint64_t caller = hello.id.get();
    Judgement best{Verdict::no_partnership};
    for (const Partnership& partnership : partnerships) {
        const bool is_known = partnership.partner != 0 && partnership.partner == caller && caller != own_id;
        // A call from ourselves is answered, so that the dialer can tell.
        if (!is_known && partnership.partner != 0 && caller != own_id) continue;
        if (!challenge.is_met(hello.proof, Role::dialer, partnership)) {
            best.verdict = std::max(best.verdict, Verdict::wrong_secret);
            continue;
        }
        best = {partnership.stopped ? Verdict::stopped : Verdict::identifying, &partnership};
        if (!is_known) continue;
        if (!partnership.stopped && hello.expected.get() == own_id) best.verdict = Verdict::welcome;
        break;
    }
    return best;
}

// A line each for the id, the name and every node.
std::vector<std::byte> encode(const SiteIdentity& identity) {
    std::string text = fmt::format("{}\n{}\n", identity.id, printable(identity.name));
    for (const SocketAddress& node : identity.nodes) text += node.text() + '\n';
    const auto bytes = std::as_bytes(std::span(text));
    return {bytes.begin(), bytes.end()};
}

std::optional<SiteIdentity> decode_identity(std::span<const std::byte> bytes) {
    std::istringstream lines(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
    SiteIdentity identity;
    if (!(lines >> identity.id).ignore() || identity.id == 0 || !std::getline(lines, identity.name))
        return std::nullopt;
    identity.name = printable(identity.name);
    try {
        for (std::string node; identity.nodes.size() < max_nodes && std::getline(lines, node);)
            identity.nodes.push_back(SocketAddress::parse(node));
    } catch (const Error&) {
        return std::nullopt;
    }
    return identity;
}

}  // namespace svc::fabric
