// How a command ended, sorted by what must be done about it.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace svc::backend {

enum class Severity : uint8_t {
    ok,
    // Send it again.
    busy,
    queue_full,  // With fewer at once.
    attention,   // Something changed: check that the path still leads to this disk, and in what state.
    conflict,    // The same, and our registration may be gone.
    hardware,    // Another path may do better; if not, it is the disk's fault.
    lost,        // The path has failed, and a write may yet land.
    lapsed,      // It was not sent, as the node's lease has run out.
    // The disk's own answer, which fails no path.
    medium,
    no_space,
    unsupported,
    failed,
};

struct Outcome {
    Severity severity = Severity::ok;
    const char* what = "";  // Lasts as long as the path.
    int error_number = 0;
    uint8_t sense_key = 0;
    uint8_t asc = 0;
    uint8_t ascq = 0;

    bool ok() const { return severity == Severity::ok; }
    bool is(Severity other) const { return severity == other; }
    // NOT READY, because of the port's ALUA state.
    bool is_port_state() const { return is(Severity::attention) && asc == 0x04; }
    // A reset or another initiator has ended this login's commands.
    bool tells_of_abort() const { return is(Severity::attention) && (asc == 0x29 || asc == 0x2f); }
    // Asking again is all that it takes.
    bool is_passing() const {
        return is(Severity::busy) || is(Severity::queue_full) ||
               (is(Severity::attention) && !is_port_state());
    }
    // The disk's own answer, which another try or another path would not change.
    bool is_final() const { return severity >= Severity::medium; }
    std::string text() const;
};

// From a SCSI status, and the sense data in either format.
Outcome scsi_outcome(uint8_t status, std::span<const uint8_t> sense);
// From the errno of a system call on a file or block device.
Outcome errno_outcome(const char* what, int error_number);

}  // namespace svc::backend
