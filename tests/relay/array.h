// What the relay adds to the real array behind it: ALUA, transfer limits, actuators and injected answers.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "tests/relay/pdu.h"
#include "tests/relay/timing.h"

namespace svc::relay {

// A SCSI status, with its sense data if it is CHECK CONDITION.
struct Answer {
    static constexpr uint8_t good = 0x00, check_condition = 0x02;
    uint8_t status, sense_key;
    uint16_t sense_code;  // ASC and ASCQ.
};

// The sectors that a READ or WRITE moves.
struct Transfer {
    bool write;
    uint64_t lba, sectors;
};
std::optional<Transfer> transfer_of(const Cdb& cdb);

// Commands that get an answer from the relay and never reach the array.
struct Fault {
    Answer answer;
    uint64_t remaining, every;  // Of the commands that match, every `every`th is answered.
    uint64_t first_lba, last_lba;
    std::set<uint8_t> opcodes;
    uint64_t matched = 0;

    bool strikes(const Cdb& cdb);
};

// Shared by all cables that lead to one server.
struct Array {
    std::map<uint16_t, uint8_t> alua_states;  // By target port group; each cable is a group of one port.
    uint64_t alua_announcements = 0;
    bool explicit_alua = false;
    uint64_t max_transfer_sectors = 0, max_unmap_sectors = 0;  // 0: whatever the server says.
    std::map<uint8_t, Disk> disks;                             // By LUN.

    // Why the array would not run this command, arriving at this group.
    std::optional<Answer> refusal(const Pdu& command, uint16_t group) const;
    // Runs the command if it is a SET TARGET PORT GROUPS that the array takes. Its data must be immediate.
    bool set_port_groups(const Pdu& command);
    // Data for a command that the server does not know.
    std::optional<Bytes> own_data(const Header& command) const;
    // Adds what is modelled here to the server's whole answer to an INQUIRY.
    void amend_inquiry(const Header& command, uint16_t group, Bytes& data) const;
};

namespace op {
inline constexpr uint8_t inquiry = 0x12, unmap = 0x42, report_luns = 0xa0, maintenance_in = 0xa3,
                         maintenance_out = 0xa4;
}

}  // namespace svc::relay
