#include "drivers/backend/iscsi_url.h"

#include <iscsi/iscsi.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "core/error.h"

namespace svc::backend {
namespace {

constexpr std::string_view scheme = "iscsi://";
constexpr int max_lun = 16383;

// In a URL that is wrong a secret may be anywhere, so only the target and LUN at its end are ever shown.
[[noreturn]] void refuse(const std::string& text, std::string_view why) {
    const std::string plain = text.substr(0, text.find('?'));
    const size_t target = plain.rfind("/iqn.");
    const bool safe = target != std::string::npos && text.find('@', target) == std::string::npos;
    throw Error("the URL{} {}; write iscsi://[user%secret@]host[:port]/target/lun",
                safe ? " for " + plain.substr(target + 1) : "", why);
}

}  // namespace

IscsiUrl IscsiUrl::parse(const std::string& text) {
    if (strncasecmp(text.c_str(), scheme.data(), scheme.size()) != 0) refuse(text, "is not an iSCSI one");
    if (text.size() - scheme.size() > MAX_STRING_SIZE) refuse(text, "is longer than 255 characters");
    if (std::ranges::count(text.substr(0, text.find('?')), '@') > 1) refuse(text, "has an @ in its secret");
    // libiscsi reports through a context, and reads through a null pointer if this option has no value.
    const bool digest = text.find("header_digest=crc32c") != std::string::npos;
    if (text.ends_with("header_digest") || text.find("header_digest&") != std::string::npos)
        refuse(text, "needs header_digest=crc32c or header_digest=none");
    const std::unique_ptr<iscsi_context, decltype(&iscsi_destroy_context)> context(
        iscsi_create_context("parser"), iscsi_destroy_context);
    const std::string lowered = std::string(scheme) + text.substr(scheme.size());
    const std::unique_ptr<iscsi_url, decltype(&iscsi_destroy_url)> parsed(
        iscsi_parse_full_url(context.get(), lowered.c_str()), iscsi_destroy_url);
    if (!parsed) refuse(text, "lacks a target or a LUN, or has a wrong option");
    if (parsed->lun < 0 || parsed->lun > max_lun) refuse(text, "has a LUN outside 0 to 16383");

    IscsiUrl url{parsed->portal, "3260",         parsed->target,      parsed->lun,
                 parsed->user,   parsed->passwd, parsed->target_user, parsed->target_passwd,
                 digest};
    const size_t colon = url.host.rfind(':');
    if (colon != std::string::npos && url.host.find(']', colon) == std::string::npos) {
        url.port = url.host.substr(colon + 1);
        url.host.resize(colon);
    }
    if (url.host.starts_with('[') && url.host.ends_with(']'))
        url.host = url.host.substr(1, url.host.size() - 2);
    else if (url.host.find_first_of(":%") != std::string::npos)
        refuse(text, "needs brackets around an IPv6 address, and an @ after a secret");
    uint16_t port = 0;
    const char* end = url.port.data() + url.port.size();
    if (std::from_chars(url.port.data(), end, port).ptr != end || port == 0 || url.host.empty())
        refuse(text, "lacks a host, or a port from 1 to 65535");
    url.port = std::to_string(port);
    std::ranges::transform(url.host, url.host.begin(),
                           [](unsigned char letter) { return std::tolower(letter); });
    return url;
}

std::string IscsiUrl::portal() const {
    return host.find(':') == std::string::npos ? host + ":" + port : "[" + host + "]:" + port;
}

std::string IscsiUrl::name() const { return fmt::format("{}{}/{}/{}", scheme, portal(), target, lun); }

}  // namespace svc::backend
