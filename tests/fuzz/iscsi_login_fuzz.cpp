// Login and text requests with any text. Byte 0 says whether the host has secrets; the rest is PDUs, each a
// flags byte, a byte that chooses login or text, and text up to the next byte of 0xff.
#include "tests/unit/iscsi/rig.h"

using namespace svc::iscsi;
using namespace svc::iscsi::testing;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
    if (size == 0) return 0;
    const bool has_secrets = bytes[0] % 2 == 1;
    Rig rig;
    if (has_secrets) rig.target.hosts[host_name] = {"the host's", "the target's"};
    Host host(rig);
    uint32_t transfer_tag = no_tag;
    for (const std::string_view pdu : split({reinterpret_cast<const char*>(bytes + 1), size - 1}, '\xff')) {
        if (pdu.size() < 2) continue;
        const auto flags = static_cast<uint8_t>(pdu[0]);
        host.send(
            pdu[1] == 'T' ? request_header(Opcode::text_request, flags, transfer_tag) : login_header(flags),
            std::string(pdu.substr(2)));
        // No secret is ever guessed, so no way round authentication may be found.
        ASSERT(!has_secrets || rig.target.nexus_count() == 0);
        const auto reply = host.poll();
        if (!reply) break;
        ASSERT(reply->data.size() <= default_segment_bytes);
        if (reply->is(Opcode::text_response)) {
            ASSERT(!has_secrets ||
                   reply->data.find("TargetAddress=" + rig.address.text()) == std::string::npos);
            transfer_tag = reply->header.transfer_tag.get();
        }
        if (reply->data.find("=CRC32C") != std::string::npos) break;
    }
    return 0;
}
