// The one table of commands. It decides what runs, and is what REPORT SUPPORTED OPERATION CODES reports.
#include "drivers/scsi/commands.h"
#include "drivers/scsi/it_nexus.h"

namespace svc::scsi {

namespace {

enum class Needs : uint8_t {
    disk,
    nothing,  // Also runs where there is no LUN, and neither reports nor waits for an attention.
    unmapping,
    atomic_writes,
};

struct Command {
    // `usage` is the CDB usage data in hex: the opcode, then the bits that have a meaning. A "/" after the
    // opcode says that the next byte holds the service action.
    constexpr Command(std::string_view hex, Step first, Access required, uint8_t refused = 0,
                      Needs need = Needs::disk)
        : start(first), access(required), refused_flags(refused), needs(need), has_actions(hex[2] == '/') {
        const auto digit = [](char c) { return c <= '9' ? c - '0' : c - 'a' + 10; };
        size_t count = 0;
        for (size_t i = 0; i < hex.size(); i += 2) {
            if (hex[i] == ' ' || hex[i] == '/') ++i;
            usage.bytes[count++] = static_cast<uint8_t>(digit(hex[i]) << 4 | digit(hex[i + 1]));
        }
        ASSERT(count == Cdb::size_for(opcode()));
    }

    constexpr uint8_t opcode() const { return usage.bytes[0]; }

    bool runs_on(const Disk& disk) const {
        if (needs == Needs::unmapping) return disk.can_unmap();
        return needs != Needs::atomic_writes || disk.max_atomic_blocks() > 0;
    }

    Step start;
    Access access;
    uint8_t refused_flags;  // Bits of byte 1 that ask for something that we cannot do.
    Needs needs;
    bool has_actions;
    Cdb usage{};
};

constexpr uint8_t protection = 0xe0;
constexpr uint8_t third_party_or_extent = 0x13;

// In order of opcode.
constexpr auto commands = std::to_array<Command>({
    {"00 00000000 00", test_unit_ready, Access::status},
    {"03 01 0000 ff 00", request_sense, Access::identify, 0, Needs::nothing},
    {"08 1fffff ff 00", read, Access::read},
    {"0a 1fffff ff 00", write, Access::write},
    {"12 01 ff ffff 00", inquiry, Access::identify, 0x02, Needs::nothing},
    {"15 11 0000 ff 00", mode_select, Access::control, 0x02},
    {"16 00000000 00", reserve, Access::identify, third_party_or_extent},
    {"17 00000000 00", release, Access::identify, third_party_or_extent},
    {"1a 08 ff ff ff 00", mode_sense, Access::read},
    {"1b 01 00 0f f5 00", start_stop_unit, Access::status},
    {"1d 04 00 0000 00", send_diagnostic, Access::control, 0xe0},
    {"1e 000000 03 00", prevent_allow_removal, Access::identify},
    {"25 00 00000000 0000 00 00", read_capacity_10, Access::identify},
    {"28 18 ffffffff 00 ffff 00", read, Access::read, protection},
    {"2a 18 ffffffff 00 ffff 00", write, Access::write, protection},
    {"2e 12 ffffffff 00 ffff 00", write_and_verify, Access::write, protection | 0x04},
    {"2f 16 ffffffff 00 ffff 00", verify, Access::read, protection},
    {"34 02 ffffffff 00 ffff 00", prefetch, Access::read},
    {"35 02 ffffffff 00 ffff 00", synchronize_cache, Access::control},
    {"37 00 1f 00000000 ffff 00", read_defect_data, Access::read},
    {"41 08 ffffffff 00 ffff 00", write_same, Access::write, protection | 0x17},
    {"42 00 00000000 00 ffff 00", unmap, Access::write, 0x01, Needs::unmapping},
    {"55 11 0000000000 ffff 00", mode_select, Access::control, 0x02},
    {"56 00 00000000000000 00", reserve, Access::identify, third_party_or_extent},
    {"57 00 00000000000000 00", release, Access::identify, third_party_or_extent},
    {"5a 18 ff ff 000000 ffff 00", mode_sense, Access::read},
    {"5e/00 0000000000 ffff 00", persistent_reserve_in, Access::status},
    {"5e/01 0000000000 ffff 00", persistent_reserve_in, Access::status},
    {"5e/02 0000000000 ffff 00", persistent_reserve_in, Access::status},
    {"5e/03 0000000000 ffff 00", persistent_reserve_in, Access::status},
    {"5f/00 00 0000 ffffffff 00", persistent_reserve_out, Access::status},
    {"5f/01 ff 0000 ffffffff 00", persistent_reserve_out, Access::status},
    {"5f/02 ff 0000 ffffffff 00", persistent_reserve_out, Access::status},
    {"5f/03 00 0000 ffffffff 00", persistent_reserve_out, Access::status},
    {"5f/04 ff 0000 ffffffff 00", persistent_reserve_out, Access::status},
    {"5f/05 ff 0000 ffffffff 00", persistent_reserve_out, Access::status},
    {"5f/06 00 0000 ffffffff 00", persistent_reserve_out, Access::status},
    {"5f/07 00 0000 ffffffff 00", persistent_reserve_out, Access::status},
    {"83/00 0000000000000000 ffffffff 00 00", extended_copy, Access::control},
    {"84/00 ff 00000000000000 ffffffff 00 00", receive_copy_status, Access::read},
    {"84/03 00 00000000000000 ffffffff 00 00", receive_copy_parameters, Access::read},
    {"88 18 ffffffffffffffff ffffffff 00 00", read, Access::read, protection},
    {"89 18 ffffffffffffffff 000000ff 00 00", compare_and_write, Access::write, protection},
    {"8a 18 ffffffffffffffff ffffffff 00 00", write, Access::write, protection},
    {"8b 18 ffffffffffffffff ffffffff 00 00", or_write, Access::write, protection},
    {"8e 12 ffffffffffffffff ffffffff 00 00", write_and_verify, Access::write, protection | 0x04},
    {"8f 16 ffffffffffffffff ffffffff 00 00", verify, Access::read, protection},
    {"90 02 ffffffffffffffff ffffffff 00 00", prefetch, Access::read},
    {"91 02 ffffffffffffffff ffffffff 00 00", synchronize_cache, Access::control},
    {"93 09 ffffffffffffffff ffffffff 00 00", write_same, Access::write, protection | 0x16},
    {"9c 18 ffffffffffffffff 0000ffff 00 00", write_atomic, Access::write, protection, Needs::atomic_writes},
    {"9e/10 0000000000000000 ffffffff 00 00", read_capacity_16, Access::identify},
    {"9e/12 ffffffffffffffff ffffffff 00 00", get_lba_status, Access::read},
    {"a0 00 ff 000000 ffffffff 00 00", report_luns, Access::identify, 0, Needs::nothing},
    {"a3/2a 00000000 ffffffff 00 00", report_target_port_groups, Access::identify, 0xc0},
    {"a3/0c 87 ff ffff ffffffff 00 00", report_supported_opcodes, Access::read},
    {"a3/0d 80 000000 ffffffff 00 00", report_task_management_functions, Access::read},
    {"a8 18 ffffffff ffffffff 00 00", read, Access::read, protection},
    {"aa 18 ffffffff ffffffff 00 00", write, Access::write, protection},
    {"ae 12 ffffffff ffffffff 00 00", write_and_verify, Access::write, protection | 0x04},
    {"af 16 ffffffff ffffffff 00 00", verify, Access::read, protection},
    {"b7 1f 00000000 ffffffff 00 00", read_defect_data, Access::read},
});
static_assert(std::ranges::is_sorted(commands, {}, &Command::opcode));

// The rows of one opcode: one, or one for each service action, or none.
std::span<const Command> rows_of(uint8_t opcode) {
    static constexpr auto first_row = [] {
        std::array<uint8_t, 257> first{};
        for (const Command& row : commands)
            for (size_t later = row.opcode() + 1; later < first.size(); ++later) ++first[later];
        return first;
    }();
    return {commands.data() + first_row[opcode], commands.data() + first_row[opcode + 1]};
}

const Command* find(uint8_t opcode, uint16_t service_action) {
    for (const Command& row : rows_of(opcode))
        if (!row.has_actions || row.usage.service_action() == service_action) return &row;
    return nullptr;
}

// In SAM's order of precedence: a reset, a conflict, any other attention.
bool admit(Execution& command, const Command* row) {
    Path* const path = command.path();
    if (path == nullptr) {
        command.fail(sense::lun_not_supported);
        return false;
    }
    const bool conflicts = row != nullptr && path->access < row->access;
    if (path->nexus.has_attention(*path) && (!conflicts || path->attentions.has_reset()))
        command.fail(command.take_attention());
    else if (conflicts)
        command.conflict();
    else if (row == nullptr && !rows_of(command.cdb[0]).empty())
        command.fail(sense::invalid_field_in_cdb(1));
    else if (row == nullptr || !row->runs_on(path->disk))
        command.fail(sense::invalid_opcode);
    else if (row->access == Access::write && path->disk.modes.write_protect)
        command.fail(sense::software_write_protected);
    else
        return true;
    return false;
}

enum ReportingOption : uint8_t { all_commands, by_opcode, by_service_action, by_either };

struct CommandDescriptor {
    uint8_t opcode, reserved_1;
    Be16 service_action;
    uint8_t reserved_4, flags;
    Be16 cdb_bytes;
};
static_assert(sizeof(CommandDescriptor) == 8);

struct OneCommandHeader {
    uint8_t reserved, support;
    Be16 cdb_bytes;
};

// Zeros say that no timeout is recommended.
struct Timeouts {
    Be16 length = be16(10);
    std::array<uint8_t, 10> unspecified{};
};

bool wants_timeouts(const Cdb& cdb) { return cdb.has(2, 0x80); }

void report_all_commands(const Execution& command, Composer& out) {
    const bool timeouts = wants_timeouts(command.cdb);
    out.add(Be32{});
    for (const Command& row : commands) {
        if (!row.runs_on(command.disk())) continue;
        out.add(CommandDescriptor{.opcode = row.opcode(),
                                  .service_action = be16(row.has_actions ? row.usage.service_action() : 0),
                                  .flags = static_cast<uint8_t>(flag_if(timeouts, 2) | row.has_actions),
                                  .cdb_bytes = be16(row.usage.size())});
        if (timeouts) out.add(Timeouts{});
    }
    out.set_length<Be32>(0);
}

void report_one_command(const Execution& command, Composer& out) {
    constexpr uint8_t unsupported = 1;
    constexpr uint8_t supported = 3;
    const uint16_t service_action = command.cdb.u16(4);
    const Command* const row = find(command.cdb[3], service_action);
    const bool stray_action =
        row != nullptr && !row->has_actions && service_action != 0 && (command.cdb[2] & 7) == by_either;
    if (row == nullptr || stray_action || !row->runs_on(command.disk()))
        return out.add(OneCommandHeader{.support = unsupported});
    const bool timeouts = wants_timeouts(command.cdb);
    out.add(OneCommandHeader{.support = static_cast<uint8_t>(supported | flag_if(timeouts, 0x80)),
                             .cdb_bytes = be16(row->usage.size())});
    out.add_bytes(bytes_of(row->usage).first(row->usage.size()));
    if (timeouts) out.add(Timeouts{});
}

}  // namespace

void dispatch(Execution& command) {
    constexpr uint8_t naca_or_link = 0x05;
    const Cdb& cdb = command.cdb;
    if (command.attribute() == TaskAttribute::aca) return command.fail(sense::invalid_message);
    const Command* const row = find(cdb[0], cdb.service_action());
    if ((row == nullptr || row->needs != Needs::nothing) && !admit(command, row)) return;
    if (cdb.has(1, row->refused_flags)) return command.fail(sense::invalid_field_in_cdb(1));
    const auto control = static_cast<uint32_t>(cdb.size() - 1);
    if (cdb.has(control, naca_or_link)) return command.fail(sense::invalid_field_in_cdb(control));
    row->start(command);
}

bool is_about_identity(const Cdb& cdb) {
    const Command* const row = find(cdb[0], cdb.service_action());
    return row != nullptr && (row->start == inquiry || row->start == report_luns);
}

// Linux asks these once, when it finds the path. With no answer it would take the disk for one of no size, or
// for one that needs no flushes, for as long as the path lasts.
bool runs_without_owner(const Cdb& cdb) {
    constexpr auto steps = std::to_array<Step>({request_sense, read_capacity_10, read_capacity_16, mode_sense,
                                                report_target_port_groups, report_supported_opcodes});
    const Command* const row = find(cdb[0], cdb.service_action());
    return row != nullptr && std::ranges::find(steps, row->start) != steps.end();
}

bool writes_blocks(const Cdb& cdb) {
    const Command* const row = find(cdb[0], cdb.service_action());
    return row != nullptr && row->access == Access::write;
}

void report_supported_opcodes(Execution& command) {
    const uint8_t option = command.cdb[2] & 7;
    const std::span<const Command> rows = rows_of(command.cdb[3]);
    const bool misfit = !rows.empty() && option == (rows[0].has_actions ? by_opcode : by_service_action);
    if (option > by_either || misfit) return command.fail(sense::invalid_field_in_cdb(2));
    command.reply(command.cdb.u32(6), option == all_commands ? report_all_commands : report_one_command);
}

}  // namespace svc::scsi
