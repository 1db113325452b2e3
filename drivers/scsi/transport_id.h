// How SPC names ports on the wire (7.6.4).
#pragma once

#include "drivers/scsi/transport.h"
#include "drivers/scsi/wire.h"

namespace svc::scsi {

inline constexpr size_t srp_name_digits = 32;

struct TransportId {
    InitiatorPort port;
    bool names_one_port;  // An iSCSI name may come without an ISID.
};

// Takes one from the front of `bytes`. Nothing if it is malformed, or of another protocol.
std::optional<TransportId> take_transport_id(Bytes& bytes);
void add_transport_id(Composer& out, const InitiatorPort& port);

// The 16 bytes that an SRP port's 32 hex digits stand for.
void add_srp_port(Composer& out, std::string_view name);
// With a terminator, and padded to a multiple of four bytes.
void add_padded_name(Composer& out, std::string_view name);

}  // namespace svc::scsi
