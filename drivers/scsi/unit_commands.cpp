// Small commands about the state, size and ports of a logical unit.
#include "drivers/scsi/commands.h"
#include "drivers/scsi/pair.h"

namespace svc::scsi {

namespace {

struct Capacity10 {
    Be32 last_lba;
    Be32 block_bytes;
};

struct Capacity16 {
    Be64 last_lba;
    Be32 block_bytes;
    uint8_t protection, physical_block_exponent, provisioning;
    std::array<uint8_t, 17> reserved;
};
static_assert(sizeof(Capacity16) == 32);

struct DefectHeader {
    uint8_t reserved, lists_and_format;
    Be16 length_or_generation;
};

struct PortGroup {
    uint8_t state, supported_states;
    Be16 id;
    uint8_t reserved, status, vendor_specific, port_count;
};
static_assert(sizeof(PortGroup) == 8);

void reply_with_capacity(Execution& command, uint32_t allocation_bytes, Bytes capacity) {
    if (command.disk().blocks() == 0) return command.fail(sense::manual_intervention_required);
    command.reply_with(allocation_bytes, capacity);
}

Sense current_sense(Execution& command) {
    Path* const path = command.path();
    if (path == nullptr) return sense::lun_not_supported;
    if (path->nexus.has_attention(*path)) return command.take_attention();
    if (!path->disk.owned) return sense::port_unavailable;
    return path->disk.device.online() ? sense::none : sense::manual_intervention_required;
}

// Linux and libiscsi take a LUN's first two bytes for its number, so it is reported in the plain form.
void report_mapped_luns(const Execution& command, Composer& out) {
    out.add(Be64{});
    const auto add = [&](uint64_t lun) { out.add(be64(lun << 48)); };
    const std::set<uint32_t>& elsewhere = command.nexus().luns_elsewhere();
    auto other = elsewhere.begin();
    for (const auto& path : command.nexus().paths()) {
        if (!path) continue;
        while (other != elsewhere.end() && *other < path->lun) add(*other++);
        add(path->lun);
    }
    std::for_each(other, elsewhere.end(), add);
    // An empty list would stop some hosts from ever asking again.
    if (out.size() == sizeof(Be64)) out.add(Be64{});
    out.set_length<Be32>(0, sizeof(Be64));
}

// A group is never called anything but active: Linux would keep off its paths until it next asked.
void add_port_group(const Execution& command, uint32_t node, bool optimized, Composer& out) {
    enum State : uint8_t { active_optimized, active_non_optimized };
    constexpr uint8_t both_active_states = 0x03;
    const auto& ports = command.inventory().ports;
    const auto first = ports.lower_bound(first_relative_port(node));
    const auto last = ports.lower_bound(first_relative_port(node) + max_ports_per_node);
    if (first == last && !optimized) return;  // A partner that has never been heard from.
    out.add(PortGroup{.state = optimized ? active_optimized : active_non_optimized,
                      .supported_states = both_active_states,
                      .id = be16(node),
                      .port_count = static_cast<uint8_t>(std::distance(first, last))});
    std::for_each(first, last, [&](const auto& port) { out.add(be32(port.first)); });
}

void report_port_groups(const Execution& command, Composer& out) {
    constexpr uint32_t extended_format = 0x1000'0000;
    out.add(Be32{});
    if (command.cdb.has(1, 0x20)) out.add(be32(extended_format));
    if (const Pair* const pair = command.inventory().pair.get()) {
        const auto& [self, partner, patience] = pair->options;
        for (const uint32_t node : {std::min(self, partner), std::max(self, partner)})
            add_port_group(command, node, (node == self) == command.disk().owned, out);
    } else {
        add_port_group(command, node_of_port(command.nexus().port().relative_id), true, out);
    }
    out.set_length<Be32>(0);
}

}  // namespace

void test_unit_ready(Execution& command) {
    if (!command.disk().device.online()) return command.fail(sense::manual_intervention_required);
    command.succeed();
}

void request_sense(Execution& command) {
    SenseBuffer buffer;
    command.reply_with(command.cdb[4], encode(current_sense(command), command.cdb.has(1, 0x01), buffer));
}

// A stop flushes, but the disk stays ready: other hosts may share it.
void start_stop_unit(Execution& command) {
    constexpr uint16_t defined_conditions = 0b1100'1000'1111;
    const Cdb& cdb = command.cdb;
    const unsigned condition = cdb[4] >> 4;
    const bool ejects = condition == 0 && cdb.has(4, 0x02);
    if (ejects || (defined_conditions >> condition & 1) == 0)
        return command.fail(sense::invalid_field_in_cdb(4));
    if (condition == 0 && cdb.has(4, 0x01)) return test_unit_ready(command);
    if (command.path()->access < Access::control) return command.conflict();
    const bool skips_flush = cdb.has(4, 0x04);
    if (skips_flush) return command.succeed();
    command.flush(succeed);
}

// The medium can never be removed.
void prevent_allow_removal(Execution& command) {
    if (command.cdb.has(4, 0x03) && command.path()->access < Access::control) return command.conflict();
    command.succeed();
}

// There are no diagnostic pages, and the default self-test asks whether the disk is online.
void send_diagnostic(Execution& command) {
    if (command.cdb.u16(3) != 0) return command.fail(sense::invalid_field_in_cdb(3));
    test_unit_ready(command);
}

void read_capacity_10(Execution& command) {
    const Disk& disk = command.disk();
    const Capacity10 capacity{be32(std::min<uint64_t>(disk.blocks() - 1, UINT32_MAX)),
                              be32(disk.block_bytes())};
    reply_with_capacity(command, sizeof capacity, bytes_of(capacity));
}

void read_capacity_16(Execution& command) {
    constexpr uint8_t unmaps_to_zeros = 0xc0;
    const Disk& disk = command.disk();
    const int exponent = std::countr_zero(page_sectors / disk.block_sectors);
    const Capacity16 capacity{.last_lba = be64(disk.blocks() - 1),
                              .block_bytes = be32(disk.block_bytes()),
                              .physical_block_exponent = static_cast<uint8_t>(exponent),
                              .provisioning = flag_if(disk.can_unmap(), unmaps_to_zeros)};
    reply_with_capacity(command, command.cdb.u32(10), bytes_of(capacity));
}

// Both lists are empty, in whatever format is asked for.
void read_defect_data(Execution& command) {
    const Cdb& cdb = command.cdb;
    command.reply(cdb.size() == 10 ? cdb.u16(7) : cdb.u32(6), [](const Execution& asked, Composer& out) {
        const bool is_short = asked.cdb.size() == 10;
        out.add(DefectHeader{.lists_and_format = static_cast<uint8_t>(asked.cdb[is_short ? 2 : 1] & 0x1f)});
        if (!is_short) out.add(Be32{});
    });
}

void report_luns(Execution& command) {
    enum Selection : uint8_t { ordinary, well_known, all };
    const uint32_t allocation = command.cdb.u32(6);
    if (command.cdb[2] > all) return command.fail(sense::invalid_field_in_cdb(2));
    if (command.cdb[2] == well_known) return command.reply_with(allocation, bytes_of(Be64{}));
    command.nexus().luns_changed.take();
    command.reply(allocation, report_mapped_luns);
}

void report_target_port_groups(Execution& command) { command.reply(command.cdb.u32(6), report_port_groups); }

void report_task_management_functions(Execution& command) {
    if (command.cdb.u32(6) < 4) return command.fail(sense::invalid_field_in_cdb(6));
    command.reply(command.cdb.u32(6), [](const Execution& asked, Composer& out) {
        // All but CLEAR ACA and WAKEUP. The extended form adds timeouts, of which we promise none.
        constexpr uint16_t functions = 0xde07;
        const bool extended = asked.cdb.has(2, 0x80);
        out.add(be16(functions));
        out.add_zeros(extended ? 14 : 2);
        out.set_length<Be8>(3);
    });
}

}  // namespace svc::scsi
