#include "drivers/fabric/handshake.h"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <vector>

#include "core/assert.h"
#include "core/crc32c.h"

namespace svc::fabric {
namespace {

using Proof = decltype(Greeting::proof);

std::span<const std::byte> name_of(const Credentials& credentials) {
    return std::as_bytes(std::span(credentials.cluster));
}

Proof proof_of(const Credentials& credentials, const Greeting& greeting, const Nonce& answered) {
    std::vector<std::byte> text;
    for (const std::span<const std::byte> part : {bytes_of(greeting).first(offsetof(Greeting, proof)),
                                                  std::span<const std::byte>(answered), name_of(credentials)})
        text.insert(text.end(), part.begin(), part.end());
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    ASSERT(HMAC(EVP_sha256(), credentials.secret.data(), static_cast<int>(credentials.secret.size()),
                reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(), nullptr));
    Proof proof;
    std::memcpy(proof.data(), digest.data(), proof.size());
    return proof;
}

}  // namespace

Greeting Credentials::greet(Greeting::Step step, const Nonce& ours, const Nonce& theirs) const {
    Greeting greeting{.step = step,
                      .node = static_cast<uint8_t>(node),
                      .partner = static_cast<uint8_t>(partner),
                      .nonce = ours};
    greeting.magic.set(Greeting::our_magic);
    greeting.version.set(version);
    greeting.system.set(system_id);
    greeting.cluster.set(crc32c(name_of(*this)));
    greeting.proof = proof_of(*this, greeting, theirs);
    return greeting;
}

std::optional<Refusal> Credentials::judge(const Greeting& greeting, Greeting::Step expected,
                                          const Nonce& ours) const {
    using Kind = Refusal::Kind;
    if (greeting.magic.get() != Greeting::our_magic) return Refusal{Kind::garbage, "it is not an svcnode"};
    if (greeting.version.get() != version)
        return Refusal{
            Kind::version,
            fmt::format("it speaks protocol version {} and this node version {}; upgrade the older",
                        greeting.version.get(), version)};
    if (greeting.system.get() != system_id || greeting.cluster.get() != crc32c(name_of(*this)))
        return Refusal{Kind::cluster,
                       fmt::format("it belongs to another cluster (system {:016x}) than \"{}\" (system "
                                   "{:016x}); check both nodes' cluster and fabric settings",
                                   greeting.system.get(), cluster, system_id)};
    const Proof proof = proof_of(*this, greeting, ours);
    if (CRYPTO_memcmp(proof.data(), greeting.proof.data(), proof.size()) != 0)
        return Refusal{Kind::secret,
                       "it has another secret than this node; check that both use the same etcd"};
    if (partner == 0 || greeting.partner == 0)
        return Refusal{Kind::not_ready, "one of the nodes does not know its partner yet"};
    if (greeting.node != partner || greeting.partner != node)
        return Refusal{Kind::node,
                       fmt::format("it is node {} and expects node {}, but this is node {} and expects node "
                                   "{}; check the nodes' fabric addresses",
                                   greeting.node, greeting.partner, node, partner)};
    if (greeting.step != expected) return Refusal{Kind::not_ready, "the handshake is out of step"};
    return std::nullopt;
}

Greeting read_greeting(std::span<const std::byte> bytes) {
    Greeting greeting{};
    if (!bytes.empty()) std::memcpy(&greeting, bytes.data(), std::min(bytes.size(), sizeof greeting));
    return greeting;
}

}  // namespace svc::fabric
