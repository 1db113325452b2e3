// The target's side of CHAP, one-way and mutual (RFC 7143, section 12.1.3; RFC 1994).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/random.h"
#include "drivers/iscsi/text.h"
#include "drivers/scsi/transport.h"

namespace svc::iscsi {

// Each step returns why authentication has failed, or nothing, and appends our keys to `reply`.
class Chap {
public:
    using Failure = std::optional<std::string_view>;

    bool challenged() const { return digest_name_ != nullptr; }

    // `algorithms` is the host's CHAP_A.
    Failure challenge(std::string_view algorithms, Random& random, std::string& reply);
    Failure verify(const TextKeys& keys, std::string_view host_name, std::string_view secret) const;
    // Answers the host's own challenge, if there is one. Only after `verify` has passed.
    Failure prove(const TextKeys& keys, std::string_view target_name, const scsi::ChapSecrets& secrets,
                  std::string& reply) const;

private:
    const char* digest_name_ = nullptr;
    uint8_t identifier_ = 0;
    std::string challenge_;
};

}  // namespace svc::iscsi
