// Any stream of PDUs on a TCP session, cut anywhere, while its tasks wait, are reset and time out. The rig
// checks the digests and numbers of what comes back, the rules of transport.h, and that nothing is left over.
#include "tests/fuzz/iscsi_script.h"

using namespace svc::iscsi;
using namespace svc::iscsi::testing;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
    Script script(bytes, size);
    Rig rig;
    Host host(rig, script.keys());
    Header last_request{};
    std::string unsent;
    for (int step = 0; step < 64 && !script.ended(); ++step) {
        const uint8_t action = script.byte() % 8;
        if (action == 0) {
            script.disturb(rig);
        } else if (action == 1) {
            while (const auto pdu = host.poll())
                if (pdu->is(Opcode::ready_to_transfer)) last_request = pdu->header;
        } else if (action == 2) {
            unsent += script.bytes();
        } else {
            const Pdu pdu = script.pdu(last_request);
            if (action == 4) host.command_sn += script.byte() % 5 - 2;
            unsent += host.encode(pdu.header, pdu.data, action == 3 ? script.bytes() : "");
        }
        // What is kept back leaves a PDU cut short, or lets the next one arrive in the same batch.
        const size_t kept = script.yes() ? std::min<size_t>(script.byte(), unsent.size()) : 0;
        host.send_bytes(std::string_view(unsent).substr(0, unsent.size() - kept));
        unsent.erase(0, unsent.size() - kept);
    }
    ASSERT(Host(rig, {}, 3).answers_ping());
    return 0;
}
