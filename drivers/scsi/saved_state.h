// What a disk remembers across restarts, and the bytes in which the store keeps it.
#pragma once

#include "drivers/scsi/reservations.h"
#include "drivers/scsi/wire.h"

namespace svc::scsi {

// The mode page bits that a host may change. All initiators share them.
struct Modes {
    bool write_through = false;
    bool descriptor_sense = false;
    bool write_protect = false;

    bool operator==(const Modes&) const = default;
};

struct SavedState {
    Reservations reservations;
    Modes modes;

    bool operator==(const SavedState&) const = default;
};

std::vector<std::byte> serialize(const SavedState& state);
// No bytes are a new disk's state. Throws `Error` if they are damaged or from a newer version.
SavedState parse_saved_state(Bytes bytes);

}  // namespace svc::scsi
