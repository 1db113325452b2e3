// MODE SENSE and MODE SELECT.
#include "drivers/scsi/commands.h"
#include "drivers/scsi/path.h"

namespace svc::scsi {

namespace {

constexpr uint8_t all_pages = 0x3f;
constexpr uint8_t all_subpages = 0xff;
constexpr uint8_t savable = 0x80;
enum PageCode : uint8_t { error_recovery = 0x01, caching = 0x08, control = 0x0a, exceptions = 0x1c };

using PageBytes = std::array<uint8_t, 20>;

// Pages as they are with every changeable bit clear.
constexpr auto pages = std::to_array<PageBytes>({
    {error_recovery, 10, 0xc0},  // Bad blocks are reallocated, by the arrays.
    {caching, 18},
    // A task set for each nexus, no saved logs, simple tasks in any order, and BUSY for as long as it takes.
    {control, 10, 0x22, 0x10, 0, 0, 0, 0, 0xff, 0xff},
    {exceptions, 10, 0x08},  // No failure is predicted.
});

struct ModeBit {
    PageCode page;
    uint8_t offset;
    uint8_t mask;
    bool Modes::*mode;
    bool inverted = false;
};

// WCE does not follow the device. An admin may turn its cache on at any time, and Linux, once told that there
// is none, sends no flush until it is made to rescan.
constexpr auto mode_bits = std::to_array<ModeBit>({
    {caching, 2, 0x04, &Modes::write_through, true},
    {control, 2, 0x04, &Modes::descriptor_sense},
    {control, 4, 0x08, &Modes::write_protect},
});

size_t size_of(const PageBytes& page) { return size_t{page[1]} + 2; }

const PageBytes* find_page(uint8_t code) {
    const auto* const page = std::ranges::find(pages, code, [](const PageBytes& bytes) { return bytes[0]; });
    return page == pages.end() ? nullptr : page;
}

enum class View : uint8_t { current, changeable, defaults, saved };

PageBytes page_as(View view, const PageBytes& blank, const Disk& disk) {
    const Modes modes = view == View::current ? disk.modes
                        : view == View::saved ? disk.saved().modes
                                              : Modes{};
    PageBytes page = view == View::changeable ? PageBytes{blank[0], blank[1]} : blank;
    for (const ModeBit& bit : mode_bits)
        if (bit.page == blank[0])
            page[bit.offset] |=
                flag_if(view == View::changeable || modes.*bit.mode != bit.inverted, bit.mask);
    page[0] |= savable;
    return page;
}

struct Header6 {
    Be8 length;
    uint8_t medium_type, flags;
    Be8 descriptor_bytes;
};

struct Header10 {
    Be16 length;
    uint8_t medium_type, flags, long_descriptor, reserved;
    Be16 descriptor_bytes;
};

struct ShortDescriptor {
    Be32 blocks;
    Be32 block_bytes;
};

struct LongDescriptor {
    Be64 blocks;
    Be64 block_bytes;
};
static_assert(sizeof(Header6) == 4 && sizeof(Header10) == 8);

ShortDescriptor short_descriptor(const Disk& disk) {
    return {be32(std::min<uint64_t>(disk.blocks(), UINT32_MAX)), be32(disk.block_bytes())};
}

LongDescriptor long_descriptor(const Disk& disk) { return {be64(disk.blocks()), be64(disk.block_bytes())}; }

template <class Header>
void report_modes(const Execution& command, Composer& out) {
    constexpr uint8_t has_fua = 0x10;
    const Cdb& cdb = command.cdb;
    const Disk& disk = command.disk();
    const auto view = static_cast<View>(cdb[2] >> 6);
    const bool is_long = cdb.size() == 10 && cdb.has(1, 0x10);
    const size_t descriptor_bytes = cdb.has(1, 0x08) ? 0
                                    : is_long        ? sizeof(LongDescriptor)
                                                     : sizeof(ShortDescriptor);

    Header header{.flags = static_cast<uint8_t>(has_fua | flag_if(disk.modes.write_protect, 0x80))};
    header.descriptor_bytes.set(static_cast<uint8_t>(descriptor_bytes));
    if constexpr (std::is_same_v<Header, Header10>) header.long_descriptor = is_long && descriptor_bytes > 0;
    out.add(header);
    if (descriptor_bytes == sizeof(LongDescriptor)) out.add(long_descriptor(disk));
    if (descriptor_bytes == sizeof(ShortDescriptor)) out.add(short_descriptor(disk));
    const uint8_t wanted = cdb[2] & all_pages;
    for (const PageBytes& blank : pages)
        if (wanted == all_pages || wanted == blank[0])
            out.add_bytes(bytes_of(page_as(view, blank, disk)).first(size_of(blank)));
    out.set_length<decltype(header.length)>(0);
}

// Neither the size nor the block size can be changed; a size of zero leaves it alone.
template <class Descriptor>
bool changes_nothing(Bytes sent_bytes, const Descriptor& current) {
    if (sent_bytes.size() != sizeof(Descriptor)) return false;
    const auto sent = struct_at<Descriptor>(sent_bytes);
    return sent.block_bytes.get() == current.block_bytes.get() &&
           (sent.blocks.get() == 0 || sent.blocks.get() == current.blocks.get());
}

// These return why the list is refused, if it is.
std::optional<Sense> select_pages(Bytes list, size_t offset, const Disk& disk, Modes& modes) {
    while (offset < list.size()) {
        const auto start = read_struct<std::array<uint8_t, 2>>(list, offset);
        if (!start) return sense::parameter_list_length_error;
        const PageBytes* const blank = find_page((*start)[0] & ~savable);
        if (blank == nullptr) return sense::invalid_field_in_parameters(offset);
        if ((*start)[1] != (*blank)[1]) return sense::invalid_field_in_parameters(offset + 1);
        if (offset + size_of(*blank) > list.size()) return sense::parameter_list_length_error;

        const auto sent = [&](size_t i) { return std::to_integer<uint8_t>(list[offset + i]); };
        const PageBytes changeable = page_as(View::changeable, *blank, disk);
        for (size_t i = 2; i < size_of(*blank); ++i)
            if ((sent(i) & ~changeable[i]) != (*blank)[i])
                return sense::invalid_field_in_parameters(offset + i);
        for (const ModeBit& bit : mode_bits)
            if (bit.page == (*blank)[0])
                modes.*bit.mode = ((sent(bit.offset) & bit.mask) != 0) != bit.inverted;
        offset += size_of(*blank);
    }
    return std::nullopt;
}

template <class Header>
std::optional<Sense> select(Bytes list, const Disk& disk, Modes& modes) {
    const std::optional<Header> header = read_struct<Header>(list);
    if (!header || sizeof(Header) + header->descriptor_bytes.get() > list.size())
        return sense::parameter_list_length_error;
    const Bytes descriptor = list.subspan(sizeof(Header), header->descriptor_bytes.get());
    if (!descriptor.empty() && !changes_nothing(descriptor, short_descriptor(disk)) &&
        !changes_nothing(descriptor, long_descriptor(disk)))
        return sense::invalid_field_in_parameters(sizeof(Header));
    return select_pages(list, sizeof(Header) + descriptor.size(), disk, modes);
}

void set_modes(Disk& disk, const Modes& modes, const Path* sender) {
    if (modes != disk.modes) disk.raise(Attention::modes_changed, sender);
    disk.set_modes(modes);
}

// A host that has turned the cache or writing off will not flush what it wrote before.
void finish_select(Execution& command) {
    const Modes& modes = command.disk().modes;
    if (modes.write_through || modes.write_protect) return command.flush(succeed);
    command.succeed();
}

void select_in_turn(Execution& command) {
    Disk& disk = command.disk();
    if (command.path()->access < Access::control) return command.conflict();
    Modes modes = disk.modes;
    if (command.wanted_out_bytes > 0) {
        const auto parse = command.cdb.size() == 6 ? select<Header6> : select<Header10>;
        if (const auto refusal = parse(command.parameters(), disk, modes)) return command.fail(*refusal);
    }
    const bool saves = command.cdb.has(1, 0x01);
    if (!saves || modes == disk.saved().modes) {
        set_modes(disk, modes, command.path());
        return command.confirm(finish_select);
    }
    command.save({disk.reservations(), modes}, [&command, &disk](bool durable) {
        if (durable) set_modes(disk, disk.saved().modes, command.path());
        if (!command.resume()) return;
        if (!durable) return command.fail(sense::internal_target_failure);
        command.confirm(finish_select);
    });
}

uint32_t data_length(const Cdb& cdb) { return cdb.size() == 6 ? cdb[4] : cdb.u16(7); }

}  // namespace

void mode_sense(Execution& command) {
    const Cdb& cdb = command.cdb;
    const uint8_t code = cdb[2] & all_pages;
    if (code != all_pages && find_page(code) == nullptr) return command.fail(sense::invalid_field_in_cdb(2));
    if (cdb[3] != 0 && cdb[3] != all_subpages) return command.fail(sense::invalid_field_in_cdb(3));
    command.reply(data_length(cdb), cdb.size() == 6 ? report_modes<Header6> : report_modes<Header10>);
}

void mode_select(Execution& command) {
    const uint32_t bytes = data_length(command.cdb);
    if (bytes == 0) return command.take_turn(select_in_turn);
    const bool is_standard_format = command.cdb.has(1, 0x10);
    if (!is_standard_format) return command.fail(sense::invalid_field_in_cdb(1));
    if (bytes > max_parameter_bytes) return command.fail(sense::parameter_list_length_error);
    command.receive_parameters(bytes, [](Execution& received) { received.take_turn(select_in_turn); });
}

}  // namespace svc::scsi
