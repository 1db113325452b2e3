// Login and text requests with any text. Byte 0 says whether the host has secrets, and whether it knows its
// own. The rest is PDUs, each a flags byte, a byte that chooses login or text, and text up to the next byte
// of 0xff.
#include <fmt/format.h>
#include <openssl/evp.h>

#include <utility>

#include "tests/unit/iscsi/rig.h"

using namespace svc::iscsi;
using namespace svc::iscsi::testing;

namespace {

// Runs CHAP up to the host's response, and returns the keys of that.
std::string answer_challenge(Host& host, const std::string& secret) {
    host.ask(login_header(0), join(normal_login({"AuthMethod=CHAP"})));
    const Pdu challenge = host.ask(login_header(0), join({"CHAP_A=5"}));
    std::string input = static_cast<char>(std::stoi(challenge.value("CHAP_I"))) + secret;
    const std::string hex = challenge.value("CHAP_C");
    for (size_t at = 2; at < hex.size(); at += 2)
        input += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
    std::array<unsigned char, 16> digest{};
    EVP_Q_digest(nullptr, "MD5", nullptr, input.data(), input.size(), digest.data(), nullptr);
    return join({"CHAP_N=" + host_name, fmt::format("CHAP_R=0x{:02x}", fmt::join(digest, ""))});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
    if (size == 0) return 0;
    const bool is_impostor = bytes[0] % 3 == 1;
    const bool knows_secret = bytes[0] % 3 == 2;
    Rig rig;
    if (is_impostor || knows_secret) rig.target.hosts[host_name] = {"the host's", "the target's"};
    Host host(rig);
    std::string proof = knows_secret ? answer_challenge(host, rig.target.hosts[host_name].host) : "";
    uint32_t transfer_tag = no_tag;
    for (const std::string_view pdu : split({reinterpret_cast<const char*>(bytes + 1), size - 1}, '\xff')) {
        if (pdu.size() < 2) continue;
        const auto flags = static_cast<uint8_t>(pdu[0]);
        host.send(
            pdu[1] == 'T' ? request_header(Opcode::text_request, flags, transfer_tag) : login_header(flags),
            std::exchange(proof, {}).append(pdu.substr(2)));
        // No secret is ever guessed, so no way round authentication may be found.
        ASSERT(!is_impostor || rig.target.nexus_count() == 0);
        const auto reply = host.poll();
        if (!reply) break;
        ASSERT(reply->data.size() <= default_segment_bytes);
        if (reply->is(Opcode::text_response)) {
            ASSERT(!is_impostor ||
                   reply->data.find("TargetAddress=" + rig.address.text()) == std::string::npos);
            transfer_tag = reply->header.transfer_tag.get();
        }
        if (reply->data.find("=CRC32C") != std::string::npos) break;
    }
    return 0;
}
