// INQUIRY and its pages of vital product data.
#include <fmt/format.h>

#include "drivers/scsi/commands.h"
#include "drivers/scsi/inventory.h"
#include "drivers/scsi/transport_id.h"

namespace svc::scsi {

namespace {

constexpr std::string_view vendor = "SVCNODE ";
constexpr std::string_view product_and_revision = "VDISK           0001";

uint8_t peripheral(const Execution& command) {
    constexpr uint8_t disk = 0x00;
    constexpr uint8_t no_unit = 0x7f;
    return command.path() != nullptr ? disk : no_unit;
}

struct StandardHeader {
    uint8_t peripheral, removable;
    uint8_t version = 0x06;  // SPC-4.
    uint8_t format = 0x12;   // With hierarchical LUNs.
    uint8_t length;
    uint8_t features = 0x18;  // Implicit ALUA, and EXTENDED COPY.
    uint8_t ports = 0x10;     // More than one.
    uint8_t queueing = 0x02;
};
static_assert(sizeof(StandardHeader) == 8);

void report_standard_data(const Execution& command, Composer& out) {
    constexpr size_t versions_offset = 58;
    constexpr size_t size = 96;
    constexpr uint16_t sam5 = 0x00a0, spc4 = 0x0460, sbc3 = 0x04c0, srp = 0x0940, iscsi = 0x0960;
    out.add(StandardHeader{.peripheral = peripheral(command)});
    out.add_text(vendor);
    out.add_text(product_and_revision);
    out.add_zeros(versions_offset - out.size());
    const uint16_t transport = command.nexus().port().protocol == Protocol::srp ? srp : iscsi;
    for (const uint16_t version : {sam5, transport, spc4, sbc3}) out.add(be16(version));
    out.add_zeros(size - out.size());
    out.set_length<Be8>(offsetof(StandardHeader, length));
}

void add_serial_number(const Execution& command, Composer& out) {
    std::array<char, 2 * sizeof(Uid)> digits{};
    fmt::format_to(digits.data(), "{:02x}", fmt::join(command.disk().uid, ""));
    out.add(digits);
}

struct DesignatorHeader {
    uint8_t protocol_and_code_set, kind, reserved, length;
};

void add_identification(const Execution& command, Composer& out) {
    enum CodeSet : uint8_t { binary = 1, ascii = 2, utf8 = 3 };
    enum Type : uint8_t { vendor_id = 1, eui64 = 2, naa = 3, relative_port = 4, port_group = 5, name = 8 };
    constexpr uint8_t of_port = 0x90;  // With a valid protocol.
    constexpr uint8_t of_device = 0x20;
    const TargetPort& port = command.nexus().port();
    const auto designate = [&](CodeSet code_set, uint8_t kind, auto add_value) {
        const size_t start = out.size();
        const int protocol = (kind & of_port) != 0 ? static_cast<int>(port.protocol) << 4 : 0;
        out.add(DesignatorHeader{static_cast<uint8_t>(protocol | code_set), kind});
        add_value();
        out.set_length<Be8>(start + offsetof(DesignatorHeader, length));
    };
    designate(binary, naa, [&] { out.add(command.disk().uid); });
    designate(binary, of_port | relative_port, [&] { out.add(be32(port.relative_id)); });
    designate(binary, of_port | port_group, [&] { out.add(be32(node_of_port(port.relative_id))); });
    if (port.protocol == Protocol::srp)
        designate(binary, of_port | eui64, [&] { add_srp_port(out, port.name); });
    else
        designate(utf8, of_port | name, [&] { add_padded_name(out, port.name); });
    designate(ascii, of_device | vendor_id, [&] {
        out.add_text(vendor);
        out.add_text(std::string_view(command.inventory().node_name).substr(0, UINT8_MAX - vendor.size()));
    });
}

struct ExtendedInquiry {
    uint8_t protection;
    uint8_t task_attributes = 0x07;  // Head of queue, ordered and simple.
    uint8_t caches;
    uint8_t luns_changed_is_cleared_for_all = 0x01;
    std::array<uint8_t, 56> reserved;
};
static_assert(sizeof(ExtendedInquiry) == 60);

void add_extended_inquiry(const Execution& command, Composer& out) {
    constexpr uint8_t volatile_cache = 0x01;
    out.add(ExtendedInquiry{.caches = flag_if(command.disk().device.has_write_cache(), volatile_cache)});
}

struct BlockLimits {  // In blocks.
    uint8_t write_same_needs_count = 0x01;
    uint8_t max_compare_and_write;
    Be16 optimal_granularity;
    Be32 max_transfer, optimal_transfer, max_prefetch;
    Be32 max_unmap, max_unmap_descriptors, unmap_granularity, unmap_alignment;
    Be64 max_write_same;
    Be32 max_atomic, atomic_alignment, atomic_granularity, max_atomic_with_boundary, max_atomic_boundary;
};
static_assert(sizeof(BlockLimits) == 60);

void add_block_limits(const Execution& command, Composer& out) {
    constexpr uint32_t aligned_to_zero = 0x8000'0000;
    const Disk& disk = command.disk();
    const uint32_t block = disk.block_bytes();
    BlockLimits limits{.max_compare_and_write = static_cast<uint8_t>(max_compare_and_write_bytes / block),
                       .optimal_granularity = be16(page_bytes / block),
                       .max_transfer = be32(max_transfer_bytes / block),
                       .optimal_transfer = be32(max_io_bytes / block),
                       .max_write_same = be64(max_write_same_bytes / block),
                       .max_atomic = be32(disk.max_atomic_blocks())};
    if (disk.can_unmap()) {
        limits.max_unmap = be32(max_unmap_bytes / block);
        limits.max_unmap_descriptors = be32(max_unmap_descriptors);
        limits.unmap_granularity =
            be32(divide_up(disk.device.unmap_granularity_sectors(), disk.block_sectors));
        limits.unmap_alignment = be32(aligned_to_zero);
    }
    out.add(limits);
}

// What the arrays behind a vdisk are made of is not known, and so not reported.
void add_characteristics(const Execution& /*command*/, Composer& out) { out.add_zeros(60); }

struct Provisioning {
    uint8_t threshold_exponent, commands, type, reserved;
};

void add_provisioning(const Execution& command, Composer& out) {
    constexpr uint8_t all_three_unmap_to_zeros = 0xe4;
    constexpr uint8_t thin = 2;
    out.add(command.disk().can_unmap() ? Provisioning{.commands = all_three_unmap_to_zeros, .type = thin}
                                       : Provisioning{});
}

void add_supported_pages(const Execution& command, Composer& out);

struct Page {
    uint8_t code;
    Report add_body;
};

constexpr auto vpd_pages = std::to_array<Page>({
    {0x00, add_supported_pages},
    {0x80, add_serial_number},
    {0x83, add_identification},
    {0x86, add_extended_inquiry},
    {0xb0, add_block_limits},
    {0xb1, add_characteristics},
    {0xb2, add_provisioning},
});

std::span<const Page> pages_of(const Execution& command) {
    return std::span(vpd_pages).first(command.path() != nullptr ? vpd_pages.size() : 1);
}

void add_supported_pages(const Execution& command, Composer& out) {
    for (const Page& page : pages_of(command)) out.add(page.code);
}

const Page* requested_page(const Execution& command) {
    const auto offered = pages_of(command);
    const auto page = std::ranges::find(offered, command.cdb[2], &Page::code);
    return page == offered.end() ? nullptr : &*page;
}

struct PageHeader {
    uint8_t peripheral, code;
    Be16 length;
};

void report_page(const Execution& command, Composer& out) {
    out.add(PageHeader{peripheral(command), command.cdb[2]});
    requested_page(command)->add_body(command, out);
    out.set_length<Be16>(offsetof(PageHeader, length));
}

}  // namespace

void inquiry(Execution& command) {
    const bool wants_page = command.cdb.has(1, 0x01);
    if (wants_page ? requested_page(command) == nullptr : command.cdb[2] != 0)
        return command.fail(sense::invalid_field_in_cdb(2));
    command.reply(command.cdb.u16(3), wants_page ? report_page : report_standard_data);
}

}  // namespace svc::scsi
