#include "drivers/iscsi/negotiation.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/page_span.h"
#include "drivers/iscsi/text.h"

namespace svc::iscsi {
namespace {

constexpr const char* rejected = "Reject";
constexpr uint32_t least_length = 512;
constexpr uint32_t greatest_length = 0xffffff;

std::optional<uint32_t> parse_within(std::string_view offer, uint32_t least, uint32_t greatest) {
    const auto number = parse_number(offer);
    return number && *number >= least && *number <= greatest ? number : std::nullopt;
}

std::string lesser(std::string_view offer, uint32_t least, uint32_t ours) {
    const auto number = parse_within(offer, least, greatest_length);
    return number ? std::to_string(std::min(*number, ours)) : rejected;
}

std::string agree_length(std::string_view offer, uint32_t ours, uint32_t& agreed) {
    std::string answer = lesser(offer, least_length, ours);
    agreed = parse_number(answer).value_or(agreed);
    return answer;
}

std::string agree_boolean(std::string_view offer, bool possible, bool& agreed) {
    if (offer != "Yes" && offer != "No") return rejected;
    agreed = possible && offer == "Yes";
    return agreed ? "Yes" : "No";
}

std::string agree_digest(std::string_view offer, bool possible, bool& agreed) {
    for (const std::string_view choice : split(offer, ',')) {
        if (choice != "None" && (choice != "CRC32C" || !possible)) continue;
        agreed = choice != "None";
        return std::string(choice);
    }
    return rejected;
}

// Keys for which we have one way only.
std::string fixed_answer(std::string_view key, std::string_view offer) {
    if (key == "MaxConnections" || key == "MaxOutstandingR2T") return lesser(offer, 1, 1);
    if (key == "ErrorRecoveryLevel" || key == "DefaultTime2Retain") return lesser(offer, 0, 0);
    if (key == "DefaultTime2Wait") return lesser(offer, 0, 3600);
    if (key == "iSCSIProtocolLevel") return lesser(offer, 0, 1);
    if (key == "DataPDUInOrder" || key == "DataSequenceInOrder") return "Yes";
    if (key == "IFMarker" || key == "OFMarker") return "No";
    if (key == "IFMarkInt" || key == "OFMarkInt") return rejected;
    if (key == "TaskReporting") return list_has(offer, "RFC3720") ? "RFC3720" : rejected;
    return "NotUnderstood";
}

std::string answer(Transport transport, std::string_view key, std::string_view offer, Parameters& agreed) {
    const bool tcp = transport == Transport::tcp;
    if (key == "HeaderDigest") return agree_digest(offer, tcp, agreed.header_digest);
    if (key == "DataDigest") return agree_digest(offer, tcp, agreed.data_digest);
    if (key == "InitialR2T") return agree_boolean(offer, true, agreed.initial_r2t);
    if (key == "ImmediateData") return agree_boolean(offer, true, agreed.immediate_data);
    if (key == "RDMAExtensions") return agree_boolean(offer, !tcp, agreed.rdma_extensions);
    if (key == "MaxBurstLength") return agree_length(offer, max_io_bytes, agreed.max_burst_bytes);
    if (key == "FirstBurstLength")
        return agree_length(offer, max_first_burst_bytes(transport), agreed.first_burst_bytes);
    if (key == "TargetRecvDataSegmentLength")
        return tcp ? "Irrelevant" : lesser(offer, least_length, default_segment_bytes);
    if (key == "InitiatorRecvDataSegmentLength")
        return tcp ? "Irrelevant" : agree_length(offer, default_segment_bytes, agreed.send_segment_bytes);
    return fixed_answer(key, offer);
}

bool needs_no_answer(std::string_view key, std::string_view offer) {
    constexpr auto declarations = std::to_array<std::string_view>(
        {"InitiatorName", "InitiatorAlias", "TargetName", "SessionType", "MaxOutstandingUnexpectedPDUs"});
    return std::ranges::count(declarations, key) > 0 || offer == "NotUnderstood" || offer == "Irrelevant" ||
           offer == rejected;
}

}  // namespace

void negotiate(Transport transport, std::string_view key, std::string_view offer, Parameters& agreed,
               std::string& reply) {
    if (needs_no_answer(key, offer)) return;
    if (key != "MaxRecvDataSegmentLength")
        append_key(reply, key, answer(transport, key, offer, agreed));
    else if (const auto declared = parse_within(offer, least_length, greatest_length))
        agreed.send_segment_bytes = *declared;
    else
        append_key(reply, key, rejected);
}

}  // namespace svc::iscsi
