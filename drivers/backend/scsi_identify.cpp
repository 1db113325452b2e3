// Asking a SCSI disk who it is and what it can do.
#include <fmt/format.h>
#include <scsi/sg_lib.h>

#include "drivers/backend/scsi_formats.h"
#include "drivers/backend/scsi_path.h"

namespace svc::backend {
namespace {

using Bytes = std::vector<uint8_t>;

constexpr size_t reply_bytes = 4096;
constexpr size_t page_header_bytes = 4;
constexpr uint64_t max_unmap_sectors =
    (256 << 20) / sector_bytes;  // So that one ends well within its deadline.

std::string printable(auto&& characters) {
    std::string text;
    for (const auto character : characters)
        if (character > ' ' && character < 0x7f)
            text += static_cast<char>(character);
        else if (!text.empty() && text.back() != ' ')
            text += ' ';
    if (text.ends_with(' ')) text.pop_back();
    return text;
}

// The longest designator of a type in VPD page 83h.
Bytes designator(const Bytes& page, int association, int type) {
    Bytes longest;
    if (page.size() < 2 * page_header_bytes) return longest;
    const uint8_t* list = &page[page_header_bytes];
    const int length = static_cast<int>(page.size() - page_header_bytes);
    for (int at = -1; sg_vpd_dev_id_iter(list, length, &at, association, type, -1) == 0;)
        if (at + 4 + list[at + 3] <= length && list[at + 3] > longest.size())
            longest.assign(list + at + 4, list + at + 4 + list[at + 3]);
    return longest;
}

std::string wwid_of(const Bytes& page) {
    constexpr int logical_unit = 0;
    if (const Bytes id = designator(page, logical_unit, 3); !id.empty())
        return fmt::format("naa.{:02x}", fmt::join(id, ""));
    if (const Bytes id = designator(page, logical_unit, 2); !id.empty())
        return fmt::format("eui.{:02x}", fmt::join(id, ""));
    if (const Bytes id = designator(page, logical_unit, 8); !id.empty()) return printable(id);
    if (const Bytes id = designator(page, logical_unit, 1); !id.empty()) return "t10." + printable(id);
    return {};
}

Access access_of(uint8_t state) {
    switch (state & 0x0f) {
        case 0: return Access::optimized;
        case 1:
        case 4: return Access::non_optimized;  // 4: it depends on the address.
        case 2: return Access::standby;
        default: return Access::unavailable;
    }
}

}  // namespace

Task<Outcome> ScsiPath::read_page(uint8_t code, Bytes& page) {
    page.clear();
    if (code != wire::supported_pages && std::ranges::find(pages_, code) == pages_.end()) co_return Outcome{};
    page.resize(reply_bytes);
    const Outcome outcome = co_await ask_if_supported(wire::cdb(wire::inquiry, 1, code, page.size()), page);
    page.resize(std::min(page.size(), page_header_bytes + wire::padded<Be16>(page, 2).get()));
    co_return outcome;
}

Task<Outcome> ScsiPath::read_identity(DiskInfo& info) {
    Bytes data(96);
    Outcome outcome = co_await ask(wire::cdb(wire::inquiry, 0, 0, data.size()), data);
    if (!outcome.ok()) co_return outcome;
    const auto inquiry = wire::padded<wire::StandardInquiry>(data);
    if (inquiry.peripheral != 0) co_return Outcome{Severity::lost, "there is no disk at this LUN"};
    info.scsi = true;
    info.is_vdisk = printable(inquiry.vendor) == "SVCNODE";
    info.answers_aborted = is_tgt_ = printable(inquiry.vendor) == "IET";
    info.controller = printable(inquiry.vendor) + " " + printable(inquiry.product);

    outcome = co_await read_page(wire::supported_pages, data);
    if (!outcome.ok()) co_return outcome;
    pages_.assign(data.begin() + static_cast<ptrdiff_t>(std::min(data.size(), page_header_bytes)),
                  data.end());
    outcome = co_await read_page(wire::identification_page, data);
    if (!outcome.ok()) co_return outcome;
    info.identity = wwid_of(data);
    const Bytes group = designator(data, 1, 5);
    port_group_.reset();
    if ((inquiry.features & 0x30) != 0 && !group.empty()) port_group_ = wire::padded<Be16>(group, 2).get();
    explicit_alua_ = (inquiry.features & 0x20) != 0;

    if (info.identity.empty()) {
        outcome = co_await read_page(wire::serial_number_page, data);
        if (!outcome.ok()) co_return outcome;
        if (data.size() <= page_header_bytes)
            co_return Outcome{Severity::lost,
                              "the disk has neither a WWID nor a serial number to know it by"};
        info.identity = info.controller + " " + printable(std::span(data).subspan(page_header_bytes));
    }
    info.fingerprint = info.identity;
    co_return outcome;
}

Task<Outcome> ScsiPath::read_access(Access& access) {
    access = Access::optimized;
    if (!port_group_) co_return Outcome{};
    Bytes data(reply_bytes);
    const Outcome outcome = co_await ask_if_supported(
        wire::cdb(wire::maintenance_in, wire::target_port_groups, 0, data.size()), data);
    data.resize(std::min(data.size(), sizeof(Be32) + wire::padded<Be32>(data).get()));
    for (size_t at = sizeof(Be32); at + sizeof(wire::PortGroup) <= data.size();) {
        const auto group = wire::padded<wire::PortGroup>(data, at);
        if (group.id.get() == port_group_) access = access_of(group.state);
        at += sizeof group + sizeof(Be32) * group.port_count;
    }
    co_return outcome;
}

Task<Outcome> ScsiPath::read_capacity(DiskInfo& info) {
    Bytes data(32);
    Outcome outcome =
        co_await ask(wire::cdb(wire::service_action_in, wire::read_capacity_16, 0, data.size()), data);
    if (outcome.is(Severity::unsupported)) outcome = {Severity::lost, "the disk lacks 16-byte commands"};
    if (!outcome.ok()) co_return outcome;
    const auto capacity = wire::padded<wire::Capacity16>(data);
    if (capacity.block_bytes.get() != sector_bytes && capacity.block_bytes.get() != page_bytes)
        co_return Outcome{Severity::lost, "its blocks are neither 512 nor 4,096 bytes"};
    if (capacity.last_block.get() >> 50 != 0)
        co_return Outcome{Severity::lost, "its capacity makes no sense"};
    info.limits.block_sectors = block_sectors_ = capacity.block_bytes.get() / sector_bytes;
    info.sectors = (capacity.last_block.get() + 1) * block_sectors_;
    co_return outcome;
}

Task<Outcome> ScsiPath::read_limits(DiskInfo& info) {
    Bytes page;
    Outcome outcome = co_await read_page(wire::block_limits_page, page);
    const auto stated = wire::padded<wire::BlockLimits>(page);
    if (outcome.ok()) outcome = co_await read_page(wire::provisioning_page, page);
    const uint8_t provisioning = wire::padded<wire::Provisioning>(page).flags;
    if (outcome.ok()) outcome = co_await read_page(wire::positioning_ranges_page, page);

    const auto within = [this](uint64_t blocks, uint64_t our_limit) {
        return blocks == 0 ? our_limit : std::min(blocks, our_limit / block_sectors_) * block_sectors_;
    };
    Limits& limits = info.limits;
    limits.transfer_sectors = within(stated.max_transfer.get(), max_io_sectors);
    if ((provisioning & wire::Provisioning::has_unmap) && stated.max_unmap.get() > 0)
        limits.discard_sectors = within(stated.max_unmap.get(), max_unmap_sectors);
    // UNMAP may leave blocks as they were. WRITE SAME may not.
    if ((provisioning & wire::Provisioning::has_write_same_unmap) &&
        (provisioning & wire::Provisioning::reads_zeros)) {
        limits.zero_sectors = within(stated.max_write_same.get(), max_unmap_sectors);
        limits.unmap_granularity_sectors =
            static_cast<uint32_t>(within(std::max(stated.unmap_granularity.get(), 1U), max_unmap_sectors));
    }
    using Range = wire::PositioningRange;
    for (size_t at = Range::first_offset; at + sizeof(Range) <= page.size(); at += sizeof(Range))
        info.actuator_starts.push_back(wire::padded<Range>(page, at).first_block.get() * block_sectors_);
    co_return outcome;
}

Task<Outcome> ScsiPath::read_cache_mode() {
    Bytes data(252);
    const Outcome outcome =
        co_await ask_if_supported(wire::cdb(wire::mode_sense_10, 0, wire::caching_page, data.size()), data);
    const auto header = wire::padded<wire::ModeHeader>(data);
    const auto page = wire::padded<wire::CachingPage>(data, sizeof header + header.descriptors_length.get());
    has_fua_ = (header.flags & wire::ModeHeader::has_fua) != 0;
    has_write_cache_ =
        (page.code & 0x3f) != wire::caching_page || (page.flags & wire::CachingPage::write_cache);
    co_return outcome;
}

Task<Outcome> ScsiPath::identify(DiskInfo& info) {
    // INQUIRY leaves attentions pending. They go first, so that none is about a change after what is read
    // here.
    Bytes none;
    Outcome outcome = co_await ask(wire::cdb(wire::test_unit_ready, 0, 0, 0), none);
    attention_taken_ = false;
    const bool port_refuses = outcome.is_port_state();
    if (outcome.is(Severity::lost)) co_return outcome;
    outcome = co_await read_identity(info);
    if (outcome.ok()) outcome = co_await read_access(info.access);
    if (outcome.is_port_state() || (outcome.ok() && port_refuses && info.usable())) {
        info.access = Access::unavailable;
        outcome = {};
    }
    identity_ = info.identity;
    access_ = info.access;
    if (!outcome.ok() || !info.usable() || info.is_vdisk) co_return outcome;

    outcome = co_await read_capacity(info);
    if (outcome.ok()) outcome = co_await read_limits(info);
    if (outcome.ok()) outcome = co_await read_cache_mode();
    if (!outcome.ok()) co_return outcome;
    std::vector<uint64_t> keys;
    outcome = co_await read_keys(keys);
    info.has_reservations = !outcome.is(Severity::unsupported);
    co_return outcome.is(Severity::lost) ? outcome : Outcome{};
}

Task<Outcome> ScsiPath::check() {
    Bytes none;
    Outcome outcome = co_await ask_once(wire::cdb(wire::test_unit_ready, 0, 0, 0), none, false);
    const bool usable = access_ <= Access::non_optimized;
    if (outcome.is(Severity::lost) ||
        (outcome.is(Severity::attention) && (usable || !outcome.is_port_state())))
        co_return outcome;
    const bool port_refuses = outcome.is_port_state();
    Access access = access_;
    outcome = co_await read_access(access);
    if (port_refuses && access <= Access::non_optimized) access = Access::unavailable;
    if (outcome.ok() && access != access_) outcome = {Severity::attention, "its ALUA state has changed"};
    co_return outcome;
}

Task<Outcome> ScsiPath::check_identity() {
    Bytes page;
    const Outcome outcome = co_await read_page(wire::identification_page, page);
    const std::string wwid = wwid_of(page);
    if (outcome.ok() && !wwid.empty() && wwid != identity_)
        co_return Outcome{Severity::attention, "its WWID has changed"};
    co_return outcome;
}

}  // namespace svc::backend
