// How two systems prove their secret, inside TLS:
//
//     dialer                                  listener
//     hello (proof, its id, whom it expects)  ->
//                                             <-  answer (verdict, proof, who it is)
//
// A proof is an HMAC of the connection's channel binding (RFC 9266), so it is good on no other connection and
// cannot be relayed. TLS's own pre-shared keys would show an eavesdropper a hash to try guesses against; here
// it sees none, and the listener proves nothing to a caller that has not.
#pragma once

#include "drivers/fabric/sites.h"
#include "drivers/fabric/tls_stream.h"

namespace svc::fabric {

using SiteProof = std::array<std::byte, 32>;

enum class Role : uint8_t { dialer, listener };

struct Hello {
    SiteProof proof;
    Le64 id;
    Le64 expected;  // 0 until the dialer has been given its partner's id.
};

enum class Verdict : uint8_t { no_partnership, wrong_secret, stopped, identifying, welcome };

constexpr bool comes_with_proof(Verdict verdict) { return verdict > Verdict::wrong_secret; }

// With a proof, the listener's identity follows.
struct Answer {
    SiteProof proof;
    Verdict verdict;
};

// What both proofs of a connection are about. The version is there because the preambles are not protected.
struct Challenge {
    Binding binding;
    uint32_t version;

    SiteProof prove(Role role, const Partnership& partnership) const;
    bool is_met(const SiteProof& proof, Role role, const Partnership& partnership) const;
};

struct Judgement {
    Verdict verdict;
    const Partnership* partnership = nullptr;  // Whose secret the caller proved.
};

Judgement judge(const Hello& hello, const Challenge& challenge, uint64_t own_id,
                std::span<const Partnership> partnerships);

std::vector<std::byte> encode(const SiteIdentity& identity);
std::optional<SiteIdentity> decode_identity(std::span<const std::byte> bytes);

}  // namespace svc::fabric
