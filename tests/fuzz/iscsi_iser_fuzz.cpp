// Any iSER messages, with any keys and addresses, while the adapter stalls and fails. The rigs check the
// rules of the verbs and of transport.h, and that nothing is left over.
#include "tests/fuzz/iscsi_script.h"
#include "tests/unit/iscsi/iser_rig.h"

using namespace svc::iscsi;
using namespace svc::iscsi::testing;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
    Script script(bytes, size);
    IserRig rig;
    const uint8_t greeting = script.byte();
    IserHost host(rig, script.keys(), 1, greeting);
    IserHeader offer = host.offer(IserHeader::read_key_valid, 1, std::string(1 << 16, 'm'));
    offer.write = offer.read;
    for (int step = 0; step < 64 && !script.ended(); ++step) {
        const uint8_t action = script.byte() % 16;
        if (action == 0) {
            script.disturb(rig);
        } else if (action == 1) {
            host.stalled = !host.stalled;
        } else if (action == 2) {
            script.yes() ? host.disconnect() : host.break_queue_pair();
        } else if (action == 3) {
            host.send_bytes(script.bytes());
        } else {
            const Pdu pdu = script.pdu({});
            std::string message = host.encode(pdu.header, pdu.data, script.damaged(offer));
            if (action == 4) message.resize(script.byte());
            host.send_bytes(message);
        }
        while (const auto pdu = host.poll()) ASSERT(pdu->data.size() <= 128);
    }
    ASSERT(IserHost(rig, {}, 3).answers_ping());
    return 0;
}
