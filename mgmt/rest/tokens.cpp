#include "mgmt/rest/tokens.h"

#include <fmt/format.h>
#include <sodium.h>

#include <array>

#include "core/random.h"

namespace svc::mgmt::rest {
namespace {

// The time that a search for this takes tells nothing of the tokens.
std::string digest_of(const std::string& token) {
    std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
    crypto_hash_sha256(digest.data(), reinterpret_cast<const unsigned char*>(token.data()), token.size());
    return {digest.begin(), digest.end()};
}

}  // namespace

std::string Tokens::issue(const Holder& holder) {
    std::array<uint8_t, 32> bytes{};
    SystemRandom().fill(std::as_writable_bytes(std::span(bytes)));
    std::string token = fmt::format("{:02x}", fmt::join(bytes, ""));

    const std::lock_guard lock(mutex_);
    const Nanos now = clock_.now();
    std::erase_if(entries_, [&](const auto& each) { return has_expired(each.second, now); });
    size_t held = 0;
    auto stalest = entries_.end();
    for (auto each = entries_.begin(); each != entries_.end(); ++each) {
        if (each->second.holder.user != holder.user) continue;
        if (held++ == 0 || each->second.used < stalest->second.used) stalest = each;
    }
    if (held == max_tokens_per_user) entries_.erase(stalest);
    entries_[digest_of(token)] = {holder, now, now};
    return token;
}

std::optional<Tokens::Holder> Tokens::holder_of(const std::string& token) {
    const std::lock_guard lock(mutex_);
    const Nanos now = clock_.now();
    const auto found = entries_.find(digest_of(token));
    if (found == entries_.end() || has_expired(found->second, now)) return std::nullopt;
    found->second.used = now;
    return found->second.holder;
}

bool Tokens::revoke(const std::string& token) {
    const std::lock_guard lock(mutex_);
    return entries_.erase(digest_of(token)) > 0;
}

}  // namespace svc::mgmt::rest
