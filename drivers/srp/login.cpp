#include "drivers/srp/login.h"

#include <fmt/core.h>

namespace svc::srp {
namespace {

template <class Layout>
std::optional<Login> parse_layout(std::span<const std::byte> private_data) {
    const auto request = read_struct<Layout>(private_data);
    if (!request || request->type != Type::login_request) return std::nullopt;
    Login login{.tag = request->tag.get(),
                .initiator = port_name(request->initiator[0].get(), request->initiator[1].get()),
                .target = port_name(request->target[0].get(), request->target[1].get()),
                .request_bytes = request->request_bytes.get(),
                .formats = request->formats.get(),
                .action = static_cast<uint8_t>(request->flags & login_flag::action_mask),
                .wants_immediate = (request->flags & login_flag::immediate_data) != 0};
    // Linux ignores a smaller grant than it asked for, but does without immediate data if that is declined.
    const uint16_t offset = request->immediate_offset.get();
    if (login.wants_immediate && login.request_bytes <= max_request_bytes &&
        offset >= sizeof(Command) + sizeof(Be32) && offset < max_request_bytes)
        login.immediate_offset = offset;
    return login;
}

}  // namespace

std::string port_name(uint64_t high, uint64_t low) { return fmt::format("{:016x}{:016x}", high, low); }

std::optional<Login> Login::parse(std::span<const std::byte> private_data, bool native) {
    return native ? parse_layout<NativeLoginRequest>(private_data)
                  : parse_layout<IpLoginRequest>(private_data);
}

std::optional<Refusal> Login::check(const std::string& port_name) const {
    using enum RejectReason;
    if (target != port_name)
        return Refusal{
            unknown_target_port,
            fmt::format("it asked for id_ext={},ioc_guid={}, but this port is id_ext={},ioc_guid={}",
                        target.substr(0, 16), target.substr(16), port_name.substr(0, 16),
                        port_name.substr(16))};
    if (request_bytes > max_request_bytes && !wants_immediate)
        return Refusal{request_too_long, fmt::format("it wants requests of {} bytes, and the limit is {}",
                                                     request_bytes, max_request_bytes)};
    if (formats & ~supported_formats)
        return Refusal{descriptor_format,
                       fmt::format("it needs unknown descriptor formats ({:04x})", formats)};
    if (action > login_flag::multichannel)
        return Refusal{no_multichannel, "its multichannel action is unknown"};
    return std::nullopt;
}

LoginResponse Login::response(uint32_t credits, OlderChannels older) const {
    LoginResponse response{.header = make_header(Type::login_response, credits, tag),
                           .flags = static_cast<uint8_t>(older)};
    response.request_bytes.set(max_request_bytes);
    response.response_bytes.set(max_response_bytes);
    response.formats.set(supported_formats);
    if (immediate_offset != 0) response.flags |= login_flag::immediate_data;
    return response;
}

LoginReject Login::reject(RejectReason reason) const {
    LoginReject reject{.header = make_header(Type::login_reject, static_cast<uint32_t>(reason), tag)};
    reject.formats.set(supported_formats);
    return reject;
}

}  // namespace svc::srp
