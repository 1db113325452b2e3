// How partners prove the cluster's secret. It all travels as connection data, because the tcp provider trusts
// what arrives on an open connection: one wrong header there crashes it. So it takes two connections:
//
//     dialer                    listener
//     ask (nonce)         ->
//                         <-    challenge (nonce)      and this connection is closed, unread
//     prove (same nonce)  ->
//                         <-    welcome (same nonce)   and this one is the pairing
//
// The listener keeps nothing for a caller. It has one challenge for all, and draws another after each
// welcome, so no proof is good twice.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>

#include "core/endian.h"
#include "core/link.h"

namespace svc::fabric {

using Nonce = std::array<std::byte, 16>;

// Every later version must begin with the same two fields.
struct Greeting {
    enum class Step : uint8_t { ask, challenge, prove, welcome };
    static constexpr uint32_t our_magic = 0x4c435653;  // "SVCL"

    Le32 magic;
    Le32 version;
    Le64 system;
    Le32 cluster;  // The name's CRC, only to tell why a caller is refused.
    Step step;
    uint8_t node;
    uint8_t partner;  // 0 until the node knows it.
    Nonce nonce;
    // HMAC-SHA-256, cut short, of all the above, the other side's nonce and the cluster's name.
    std::array<std::byte, 16> proof;
};
static_assert(sizeof(Greeting) <= 55, "the most that the verbs provider sends with a request");

struct Refusal {
    enum class Kind : uint8_t { garbage, version, cluster, secret, node, not_ready };
    static constexpr size_t kinds = 6;

    Kind kind;
    std::string reason;
};

struct Credentials {
    std::string cluster;
    uint64_t system_id = 0;
    std::array<std::byte, 32> secret{};
    uint32_t node = 0;
    uint32_t partner = 0;
    uint32_t version = Link::protocol_version;

    // An `ask` answers no nonce, and has zeros for `theirs`.
    Greeting greet(Greeting::Step step, const Nonce& ours, const Nonce& theirs) const;
    std::optional<Refusal> judge(const Greeting& greeting, Greeting::Step expected, const Nonce& ours) const;
};

// What is missing reads as zeros, so that another version's greeting can be told from garbage.
Greeting read_greeting(std::span<const std::byte> bytes);

}  // namespace svc::fabric
