// The login phase as a dialogue (RFC 7143, section 6.3): each request gets one reply. It decides who the
// host is, whether it has proved that, and what was agreed; the session moves the PDUs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/random.h"
#include "drivers/iscsi/chap.h"
#include "drivers/iscsi/negotiation.h"
#include "drivers/iscsi/pdu.h"
#include "drivers/iscsi/portal.h"

namespace svc::iscsi {

enum class LoginStatus : uint16_t {
    initiator_error = 0x0200,
    authentication_failed = 0x0201,
    forbidden = 0x0202,
    no_such_target = 0x0203,
    unsupported_version = 0x0205,
    missing_parameter = 0x0207,
    unsupported_session_type = 0x0209,
    no_such_session = 0x020a,
    out_of_resources = 0x0302,
};

struct Refusal {
    LoginStatus status;
    std::string reason;  // For the log.
};

class Login {
public:
    Login(scsi::Target& target, Random& random, const Endpoints& endpoints)
        : target_(target), random_(random), endpoints_(endpoints) {}

    // Unless it refuses, `reply_text` is then what to say.
    std::optional<Refusal> take(const Header& request, std::string_view text);

    // These answer the last request, and lack the sequence numbers.
    Header reply_header(uint16_t session_handle) const;
    Header refusal_header(LoginStatus status) const;
    const std::string& reply_text() const { return reply_; }

    // The reply is the last one, and grants the full feature phase.
    bool complete() const { return stage_ == Stage::full_feature; }
    bool discovery() const { return discovery_; }
    bool recognized() const { return secrets_.has_value(); }
    const scsi::InitiatorPort& initiator() const { return initiator_; }
    const Parameters& parameters() const { return parameters_; }

private:
    enum class Stage : uint8_t { security = 0, operational = 1, full_feature = 3 };
    using Verdict = std::optional<Refusal>;

    Verdict check_header(bool first);
    Verdict answer(const TextKeys& keys);
    Verdict identify(const TextKeys& keys);
    Verdict authenticate(const TextKeys& keys);
    Verdict choose_method(std::string_view offer);
    Verdict change_stage();
    void declare_segment_length();
    bool trusted() const { return !secrets_ || secrets_->host.empty() || authenticated_; }

    scsi::Target& target_;
    Random& random_;
    const Endpoints& endpoints_;

    std::optional<LoginHeader> request_;
    std::string text_;  // Of a request that continues.
    std::string reply_;
    uint8_t reply_flags_ = 0;
    Stage stage_ = Stage::security;

    scsi::InitiatorPort initiator_{scsi::Protocol::iscsi};
    std::optional<scsi::ChapSecrets> secrets_;
    std::optional<Chap> chap_;
    Parameters parameters_;
    bool discovery_ = false;
    bool authenticated_ = false;
    bool declared_ = false;
};

}  // namespace svc::iscsi
