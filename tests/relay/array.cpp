#include "tests/relay/array.h"

namespace svc::relay {
namespace {

constexpr uint8_t not_ready = 0x02, illegal_request = 0x05;
constexpr uint8_t supported_pages = 0x00, identification = 0x83, block_limits = 0xb0,
                  positioning_ranges = 0xb9;

std::optional<uint8_t> vpd_page_of(const Cdb& cdb) {
    if (cdb[0] != op::inquiry || (cdb[1] & 1) == 0) return std::nullopt;
    return cdb[2];
}

std::optional<Answer> alua_refusal(uint8_t state) {
    switch (state) {
        case 0x2: return Answer{Answer::check_condition, not_ready, 0x040b};  // Standby.
        case 0x3: return Answer{Answer::check_condition, not_ready, 0x040c};  // Unavailable.
        case 0xf: return Answer{Answer::check_condition, not_ready, 0x040a};  // Transitioning.
        default: return std::nullopt;
    }
}

// SPC-4 5.16.2.4: what a port that is not active must still answer.
bool works_when_inactive(uint8_t opcode, uint8_t state) {
    const std::set<uint8_t> always{0x03, op::inquiry, op::report_luns, op::maintenance_in};
    const std::set<uint8_t> in_standby{0x15, 0x1a, 0x55, 0x5a, 0x5e, 0x5f};  // Modes and reservations.
    return always.contains(opcode) || (state == 0x2 && in_standby.contains(opcode));
}

uint64_t unmapped_sectors(const Bytes& parameters) {
    uint64_t sectors = 0;
    for (size_t at = 8; at + 16 <= parameters.size(); at += 16) sectors += get_field(parameters, at + 8, 4);
    return sectors;
}

Bytes target_port_groups(const std::map<uint16_t, uint8_t>& states, bool extended_header) {
    Bytes data(extended_header ? 8 : 4);
    if (extended_header) data[4] = 0x10;
    for (const auto& [group, state] : states) {
        const size_t at = data.size();
        data.resize(at + 12);
        data[at] = state;
        data[at + 1] = 0x8f;  // The states that are supported.
        set_field(data, at + 2, 2, group);
        data[at + 7] = 1;
        set_field(data, at + 10, 2, group);
    }
    set_field(data, 0, 4, data.size() - 4);
    return data;
}

Bytes positioning_ranges_page(const Disk& disk) {
    Bytes data(64 + 32 * disk.actuator_count());
    data[1] = positioning_ranges;
    set_field(data, 2, 2, data.size() - 4);
    for (uint64_t range = 0; range < disk.actuator_count(); ++range) {
        const size_t at = 64 + 32 * range;
        data[at] = static_cast<uint8_t>(range);
        data[at + 1] = 1;
        set_field(data, at + 8, 8, range * disk.sectors_per_actuator());
        set_field(data, at + 16, 8, disk.sectors_per_actuator());
    }
    return data;
}

void add_port_designator(Bytes& page, uint8_t type, uint16_t number) {
    const size_t at = page.size();
    page.resize(at + 8);
    page[at] = 0x01;             // Binary.
    page[at + 1] = 0x10 | type;  // Of the target port.
    page[at + 3] = 4;
    set_field(page, at + 6, 2, number);
}

}  // namespace

std::optional<Transfer> transfer_of(const Cdb& cdb) {
    const bool write = (cdb[0] & 0x02) != 0;
    switch (cdb[0] & ~0x02) {
        case 0x28: return Transfer{write, get_field(cdb, 2, 4), get_field(cdb, 7, 2)};
        case 0xa8: return Transfer{write, get_field(cdb, 2, 4), get_field(cdb, 6, 4)};
        case 0x88: return Transfer{write, get_field(cdb, 2, 8), get_field(cdb, 10, 4)};
        default: return std::nullopt;
    }
}

bool Fault::strikes(const Cdb& cdb) {
    if (remaining == 0 || !opcodes.contains(cdb[0])) return false;
    const auto transfer = transfer_of(cdb);
    if (transfer && (transfer->lba > last_lba || transfer->lba + transfer->sectors <= first_lba))
        return false;
    if (matched++ % every != 0) return false;
    --remaining;
    return true;
}

std::optional<Answer> Array::refusal(const Pdu& command, uint16_t group) const {
    const Cdb& cdb = command.header.cdb;
    if (const auto state = alua_states.find(group); state != alua_states.end()) {
        const auto answer = alua_refusal(state->second);
        if (answer && !works_when_inactive(cdb[0], state->second)) return answer;
    }
    const auto transfer = transfer_of(cdb);
    if (transfer && max_transfer_sectors != 0 && transfer->sectors > max_transfer_sectors)
        return Answer{Answer::check_condition, illegal_request, 0x2400};
    if (cdb[0] == op::unmap && max_unmap_sectors != 0 && unmapped_sectors(command.body) > max_unmap_sectors)
        return Answer{Answer::check_condition, illegal_request, 0x2600};
    return std::nullopt;
}

bool Array::set_port_groups(const Pdu& command) {
    const Cdb& cdb = command.header.cdb;
    if (!explicit_alua || cdb[0] != op::maintenance_out || (cdb[1] & 0x1f) != 0x0a) return false;
    for (size_t at = 4; at + 4 <= get_field(cdb, 6, 4); at += 4)
        alua_states.at(static_cast<uint16_t>(get_field(command.body, at + 2, 2))) =
            command.body.at(at) & 0x0f;
    return true;
}

std::optional<Bytes> Array::own_data(const Header& command) const {
    const Cdb& cdb = command.cdb;
    if (cdb[0] == op::maintenance_in && (cdb[1] & 0x1f) == 0x0a && !alua_states.empty())
        return target_port_groups(alua_states, cdb[1] >> 5 == 1);
    if (vpd_page_of(cdb) == positioning_ranges && disks.contains(command.lun))
        return positioning_ranges_page(disks.at(command.lun));
    return std::nullopt;
}

void Array::amend_inquiry(const Header& command, uint16_t group, Bytes& data) const {
    const auto page = vpd_page_of(command.cdb);
    const bool alua = alua_states.contains(group);
    if (!page) {
        if (alua) data.at(5) |= explicit_alua ? 0x30 : 0x10;  // TPGS.
        return;
    }
    data.resize(4 + get_field(data, 2, 2));
    if (page == supported_pages && disks.contains(command.lun)) data.push_back(positioning_ranges);
    if (page == identification && alua) {
        add_port_designator(data, 4, group);  // Relative target port.
        add_port_designator(data, 5, group);  // Target port group.
    }
    if (page == block_limits && max_transfer_sectors != 0) set_field(data, 8, 4, max_transfer_sectors);
    if (page == block_limits && max_unmap_sectors != 0) set_field(data, 20, 4, max_unmap_sectors);
    set_field(data, 2, 2, data.size() - 4);
}

}  // namespace svc::relay
