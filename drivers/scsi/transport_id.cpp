#include "drivers/scsi/transport_id.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace svc::scsi {

namespace {

constexpr uint8_t with_isid = 0x40;
constexpr std::string_view isid_separator = ",i,0x";
constexpr size_t isid_digits = 12;
constexpr size_t max_iscsi_name = 223;
constexpr size_t min_transport_id_bytes = 24;

struct IdHeader {
    uint8_t format_and_protocol, reserved;
    Be16 length;  // iSCSI only.
};

struct SrpId {
    IdHeader header;
    Be32 reserved;
    Be64 extension;
    Be64 guid;
};
static_assert(sizeof(SrpId) == min_transport_id_bytes);

std::optional<uint64_t> parse_hex(std::string_view digits) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, 16);
    return error == std::errc() && end == digits.end() ? std::optional(value) : std::nullopt;
}

std::optional<TransportId> parse_iscsi_id(std::string_view padded, bool has_isid) {
    std::string text(padded.substr(0, padded.find('\0')));
    for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    std::optional<uint64_t> isid = 0;
    if (has_isid) {
        const size_t separator = text.find(isid_separator);
        if (separator == std::string::npos) return std::nullopt;
        const std::string_view digits = std::string_view(text).substr(separator + isid_separator.size());
        isid = digits.size() <= isid_digits ? parse_hex(digits) : std::nullopt;
        text.resize(separator);
    }
    // The name is stored, and shown on an admin's terminal.
    const bool printable = std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
    if (!isid || text.empty() || text.size() > max_iscsi_name || !printable) return std::nullopt;
    return TransportId{{Protocol::iscsi, std::move(text), *isid}, has_isid};
}

}  // namespace

std::optional<TransportId> take_transport_id(Bytes& bytes) {
    const std::optional<SrpId> id = read_struct<SrpId>(bytes);
    if (!id) return std::nullopt;
    const uint8_t kind = id->header.format_and_protocol;
    if (kind == static_cast<uint8_t>(Protocol::srp)) {
        bytes = bytes.subspan(sizeof(SrpId));
        return TransportId{
            {Protocol::srp, fmt::format("{:016x}{:016x}", id->extension.get(), id->guid.get())}, true};
    }
    const size_t length = id->header.length.get();
    if ((kind & ~with_isid) != static_cast<uint8_t>(Protocol::iscsi) ||
        sizeof(IdHeader) + length > bytes.size())
        return std::nullopt;
    const std::string_view text = text_of(bytes.subspan(sizeof(IdHeader), length));
    bytes = bytes.subspan(sizeof(IdHeader) + length);
    return parse_iscsi_id(text, (kind & with_isid) != 0);
}

void add_transport_id(Composer& out, const InitiatorPort& port) {
    const size_t start = out.size();
    const bool is_iscsi = port.protocol == Protocol::iscsi;
    out.add(
        IdHeader{static_cast<uint8_t>(static_cast<uint8_t>(port.protocol) | flag_if(is_iscsi, with_isid))});
    if (!is_iscsi) {
        out.add(Be32{});
        return add_srp_port(out, port.name);
    }
    add_padded_name(out, fmt::format("{}{}{:012x}", port.name, isid_separator, port.isid));
    out.set_length<Be16>(start + offsetof(IdHeader, length));
}

void add_srp_port(Composer& out, std::string_view name) {
    ASSERT(name.size() == srp_name_digits);
    for (const std::string_view half : {name.substr(0, 16), name.substr(16)})
        out.add(be64(parse_hex(half).value_or(0)));
}

void add_padded_name(Composer& out, std::string_view name) {
    out.add_text(name);
    out.add_zeros(4 - name.size() % 4);
}

}  // namespace svc::scsi
