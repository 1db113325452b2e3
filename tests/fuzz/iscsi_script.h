// Reads a fuzzer's input as what a logged-in host does. Most PDUs are nearly right, so that they get deep.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include "tests/unit/iscsi/rig.h"

namespace svc::iscsi::testing {

class Script {
public:
    Script(const uint8_t* bytes, size_t size) : input_(bytes, size) {}

    bool ended() { return input_.remaining_bytes() == 0; }
    uint8_t byte() { return input_.ConsumeIntegral<uint8_t>(); }
    bool yes() { return input_.ConsumeBool(); }
    std::string bytes() { return input_.ConsumeBytesAsString(byte()); }

    Keys keys() {
        Keys chosen = {"FirstBurstLength=16384", "MaxBurstLength=16384"};
        for (const char* key :
             {"InitialR2T=No", "ImmediateData=No", "HeaderDigest=CRC32C", "DataDigest=CRC32C"})
            if (yes()) chosen.emplace_back(key);
        return chosen;
    }

    // `request` is the last R2T, if there has been one.
    Pdu pdu(const Header& request) {
        Pdu pdu = plausible_pdu(request);
        pdu.header = damaged(pdu.header);
        return pdu;
    }

    // With any number of its bytes changed, but mostly none.
    template <class Wire>
    Wire damaged(const Wire& whole) {
        auto raw = std::bit_cast<std::array<uint8_t, sizeof(Wire)>>(whole);
        while (byte() % 4 == 3) {
            const size_t at = byte() % raw.size();
            raw[at] = byte();
        }
        return std::bit_cast<Wire>(raw);
    }

    // Something that is not the host's doing.
    void disturb(Rig& rig) {
        switch (byte() % 4) {
            case 0: return rig.target.heal();
            case 1: return rig.pass_seconds(byte() % 16);
            case 2: return Host(rig, {}, ++last_isid_).send(request_header(Opcode::task_request, 0x85));
            default: return rig.target.evict_all();
        }
    }

private:
    uint32_t length() { return input_.PickValueInArray({0U, 1U, 512U, 4096U, 8192U, 8193U, 16384U, 40000U}); }
    uint32_t tag() { return byte() % 4; }

    Pdu plausible_pdu(const Header& request) {
        switch (byte() % 5) {
            case 0: {
                const Io io{
                    static_cast<uint8_t>(byte() % 4), length(), length(), length(), byte() % 2U, yes()};
                return {command_header(tag(), io), std::string(length(), 'i')};
            }
            case 1: return {data_out_header(tag(), no_tag, length(), byte() % 2, yes()), payload()};
            case 2:
                return {
                    data_out_header(request.task_tag.get(), request.transfer_tag.get(), request.offset.get()),
                    std::string(request.count.get(), 's')};
            case 3: return {request_header(Opcode::task_request, 0x80 | byte() % 14, tag()), {}};
            default: return {request_header(Opcode{static_cast<uint8_t>(byte() % 8)}, byte()), bytes()};
        }
    }

    std::string payload() { return std::string(length(), 'u'); }

    FuzzedDataProvider input_;
    uint64_t last_isid_ = 100;  // With an old one, a login would wait for the reset that it asked for.
};

}  // namespace svc::iscsi::testing
