#include "drivers/iscsi/login.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace svc::iscsi {
namespace {

constexpr size_t max_name_bytes = 223;
constexpr uint8_t current_stage_bits = 0x0c;
constexpr uint8_t next_stage_bits = 0x03;

Refusal host_error(std::string reason) { return {LoginStatus::initiator_error, std::move(reason)}; }
Refusal not_authentic(std::string_view reason) {
    return {LoginStatus::authentication_failed, std::string(reason)};
}
Refusal needs_chap() { return not_authentic("its host has a CHAP secret, but it did not authenticate"); }

bool is_name(std::string_view name) {
    const auto is_blank = [](unsigned char letter) { return letter <= ' ' || letter == 0x7f; };
    return name.size() <= max_name_bytes && std::ranges::none_of(name, is_blank);
}

}  // namespace

std::optional<Refusal> Login::take(const Header& request, std::string_view text) {
    const bool first = !std::exchange(request_, std::bit_cast<LoginHeader>(request));
    reply_.clear();
    reply_flags_ = request.flags & current_stage_bits;
    if (Verdict refusal = check_header(first)) return refusal;
    if (text_.size() + text.size() > max_text_bytes)
        return host_error(fmt::format("its login text is longer than {} bytes", max_text_bytes));
    text_ += text;
    if (request.has(flag::continued)) return std::nullopt;

    const std::string whole_text = std::exchange(text_, {});
    const auto keys = TextKeys::parse(whole_text);
    if (!keys) return host_error("its login text is not a list of key=value");
    if (Verdict refusal = answer(*keys)) return refusal;
    if (reply_.size() > default_segment_bytes) return host_error("it offers too many unknown keys");
    return request.has(flag::transit) ? change_stage() : std::nullopt;
}

Login::Verdict Login::check_header(bool first) {
    const auto current = static_cast<Stage>((request_->flags & current_stage_bits) >> 2);
    if (first) {
        initiator_.isid = request_->isid.get();
        if (current == Stage::operational) stage_ = current;
    }
    if (request_->lowest_version != 0)
        return Refusal{LoginStatus::unsupported_version, "it does not speak iSCSI version 0"};
    if (request_->session_handle.get() != 0)
        return Refusal{LoginStatus::no_such_session, "it tried to join a session, which has one connection"};
    if (current != stage_ || request_->isid.get() != initiator_.isid)
        return host_error("its login request does not follow from the one before");
    if ((request_->flags & flag::transit) != 0 && (request_->flags & flag::continued) != 0)
        return host_error("it asked for the next login stage in the middle of its text");
    return std::nullopt;
}

Login::Verdict Login::answer(const TextKeys& keys) {
    if (initiator_.name.empty()) {
        if (Verdict refusal = identify(keys)) return refusal;
    } else if (lower_case(keys.find("InitiatorName").value_or(initiator_.name)) != initiator_.name) {
        return host_error("it changed its name during the login");
    }
    if (stage_ == Stage::security) {
        if (Verdict refusal = authenticate(keys)) return refusal;
    } else if (!trusted()) {
        return needs_chap();
    }
    for (const auto& [key, value] : keys.pairs) {
        if (key != "AuthMethod" && !key.starts_with("CHAP_"))
            negotiate(endpoints_.group.transport, key, value, parameters_, reply_);
    }
    if (stage_ == Stage::operational) declare_segment_length();
    return std::nullopt;
}

void Login::declare_segment_length() {
    // iSER has keys of its own for this, and the default is all that it can take.
    if (endpoints_.group.transport == Transport::iser || std::exchange(declared_, true)) return;
    append_key(reply_, "MaxRecvDataSegmentLength", std::to_string(max_receive_segment_bytes(Transport::tcp)));
}

Login::Verdict Login::identify(const TextKeys& keys) {
    const std::string_view name = keys.find("InitiatorName").value_or("");
    if (name.empty()) return Refusal{LoginStatus::missing_parameter, "it gave no InitiatorName"};
    if (!is_name(name)) return host_error("its InitiatorName is too long, or has blanks in it");
    initiator_.name = lower_case(name);

    const std::string_view type = keys.find("SessionType").value_or("Normal");
    discovery_ = type == "Discovery";
    if (!discovery_ && type != "Normal")
        return Refusal{LoginStatus::unsupported_session_type, "its SessionType is unknown"};
    secrets_ = target_.recognize(initiator_, endpoints_.peer.host());
    if (discovery_) return std::nullopt;

    const PortalGroup& group = endpoints_.group;
    const auto wanted = keys.find("TargetName");
    if (!secrets_) return Refusal{LoginStatus::forbidden, "no host has this name"};
    if (!wanted) return Refusal{LoginStatus::missing_parameter, "it gave no TargetName"};
    if (lower_case(*wanted) != group.target_name)
        return Refusal{LoginStatus::no_such_target,
                       fmt::format("it asked for target {}, but this is {}",
                                   wanted->substr(0, max_name_bytes), group.target_name)};
    append_key(reply_, "TargetPortalGroupTag", std::to_string(group.tag));
    return std::nullopt;
}

Login::Verdict Login::authenticate(const TextKeys& keys) {
    if (!chap_) {
        if (const auto offer = keys.find("AuthMethod")) return choose_method(*offer);
        return trusted() || (request_->flags & flag::transit) == 0 ? Verdict() : needs_chap();
    }
    if (authenticated_) return std::nullopt;
    Chap::Failure failure;
    if (!chap_->challenged()) {
        failure = chap_->challenge(keys.find("CHAP_A").value_or(""), random_, reply_);
    } else {
        failure = chap_->verify(keys, initiator_.name, secrets_->host);
        if (!failure) failure = chap_->prove(keys, endpoints_.group.target_name, *secrets_, reply_);
        authenticated_ = !failure;
    }
    return failure ? not_authentic(*failure) : Verdict();
}

Login::Verdict Login::choose_method(std::string_view offer) {
    const std::string_view method = trusted() ? "None" : "CHAP";
    if (!list_has(offer, method))
        return trusted() ? not_authentic("it insists on authentication, but no CHAP secret is set for it")
                         : needs_chap();
    if (!trusted()) chap_.emplace();
    append_key(reply_, "AuthMethod", method);
    return std::nullopt;
}

Login::Verdict Login::change_stage() {
    const auto next = static_cast<Stage>(request_->flags & next_stage_bits);
    if (next <= stage_ || (next != Stage::operational && next != Stage::full_feature))
        return host_error("it asked for a login stage that cannot come next");
    if (!trusted()) return std::nullopt;  // It stays until CHAP has ended.
    if (next == Stage::full_feature && endpoints_.group.transport == Transport::iser && !discovery_ &&
        !parameters_.rdma_extensions)
        return host_error("it came over RDMA without RDMAExtensions=Yes");
    stage_ = next;
    reply_flags_ |= flag::transit | static_cast<uint8_t>(next);
    return std::nullopt;
}

Header Login::reply_header(uint16_t session_handle) const {
    LoginHeader reply{.code = static_cast<uint8_t>(Opcode::login_response),
                      .flags = reply_flags_,
                      .isid = request_->isid,
                      .task_tag = request_->task_tag};
    reply.session_handle.set(session_handle);
    return std::bit_cast<Header>(reply);
}

Header Login::refusal_header(LoginStatus status) const {
    auto reply = std::bit_cast<LoginHeader>(reply_header(0));
    reply.flags = 0;
    reply.status.set(static_cast<uint16_t>(status));
    return std::bit_cast<Header>(reply);
}

}  // namespace svc::iscsi
