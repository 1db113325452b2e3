// EXTENDED COPY (LID1) between the disks that the sender's host may see, and RECEIVE COPY RESULTS.
#include "drivers/scsi/commands.h"
#include "drivers/scsi/inventory.h"

namespace svc::scsi {

namespace {

constexpr uint32_t max_targets = 16;
constexpr uint32_t max_segments = 16;
constexpr uint32_t max_segment_bytes = 32 << 20;
constexpr uint8_t block_to_block = 0x02;
constexpr uint8_t by_designator = 0xe4;

struct CopyListHeader {
    uint8_t list_id, flags;
    Be16 target_bytes;
    Be32 reserved, segment_bytes, inline_bytes;
};

struct TargetDescriptor {
    uint8_t type, device;
    Be16 initiator_port;
    uint8_t code_set, kind, reserved_6, designator_bytes;
    Uid designator;
    Be32 reserved_24;
    uint8_t padding;
    Be24 block_bytes;
};

struct SegmentDescriptor {
    uint8_t type, flags;
    Be16 length, source, destination, reserved, blocks;
    Be64 source_lba, destination_lba;
};
static_assert(sizeof(CopyListHeader) == 16 && sizeof(TargetDescriptor) == 32 &&
              sizeof(SegmentDescriptor) == 28);

// A parameter list whose header is known to fit it.
class CopyList {
public:
    explicit CopyList(Bytes bytes) : header(struct_at<CopyListHeader>(bytes)), bytes_(bytes) {}

    size_t targets() const { return header.target_bytes.get() / sizeof(TargetDescriptor); }
    size_t segments() const { return header.segment_bytes.get() / sizeof(SegmentDescriptor); }
    static size_t target_offset(size_t i) { return sizeof(CopyListHeader) + i * sizeof(TargetDescriptor); }
    size_t segment_offset(size_t i) const { return target_offset(targets()) + i * sizeof(SegmentDescriptor); }
    TargetDescriptor target(size_t i) const { return struct_at<TargetDescriptor>(bytes_, target_offset(i)); }
    SegmentDescriptor segment(size_t i) const {
        return struct_at<SegmentDescriptor>(bytes_, segment_offset(i));
    }

    std::optional<Sense> check_syntax() const {
        const uint64_t length = uint64_t{header.target_bytes.get()} + header.segment_bytes.get();
        if (sizeof header + length + header.inline_bytes.get() > bytes_.size())
            return sense::parameter_list_length_error;
        if (header.inline_bytes.get() != 0) return sense::inline_data_length_exceeded;
        if (const auto refusal = check_targets()) return refusal;
        return check_segments();
    }

    const CopyListHeader header;

private:
    // Descriptors of other types have other sizes, so each type is checked before any length.
    std::optional<Sense> check_targets() const {
        const size_t end = sizeof header + header.target_bytes.get();
        for (size_t offset = sizeof header; offset < end; offset += sizeof(TargetDescriptor))
            if (bytes_[offset] != std::byte{by_designator}) return sense::unsupported_target_descriptor;
        if (target_offset(targets()) != end) return sense::parameter_list_length_error;
        if (targets() > max_targets) return sense::too_many_target_descriptors;
        return std::nullopt;
    }

    std::optional<Sense> check_segments() const {
        const size_t end = segment_offset(0) + header.segment_bytes.get();
        for (size_t i = 0; segment_offset(i) < end; ++i) {
            if (bytes_[segment_offset(i)] != std::byte{block_to_block})
                return sense::unsupported_segment_descriptor;
            if (i == segments()) return sense::parameter_list_length_error;
            if (segment(i).length.get() != sizeof(SegmentDescriptor) - offsetof(SegmentDescriptor, source))
                return sense::invalid_field_in_parameters(segment_offset(i) +
                                                          offsetof(SegmentDescriptor, length));
        }
        if (segments() > max_segments) return sense::too_many_segment_descriptors;
        return std::nullopt;
    }

    Bytes bytes_;
};

// Null for a disk that the host may not see, just as for one that does not exist. So too for one that is the
// partner's or is being handed over; a handover waits for the copies that were sent to that disk.
Path* find_target(const Execution& command, const TargetDescriptor& target) {
    constexpr uint8_t null_or_not_a_disk = 0x3f;
    constexpr uint8_t naa_of_unit = 0x03;
    if ((target.device & null_or_not_a_disk) != 0 || (target.kind & 0x3f) != naa_of_unit ||
        target.designator_bytes != sizeof(Uid))
        return nullptr;
    const auto& disks = command.inventory().disk_by_uid;
    const auto disk = disks.find(target.designator);
    if (disk == disks.end()) return nullptr;
    if (!disk->second->serves() && disk->second != &command.disk()) return nullptr;
    const auto& luns = disk->second->lun_by_host;
    const auto lun = luns.find(command.nexus().host_serial());
    return lun == luns.end() ? nullptr : command.nexus().find_path(lun->second);
}

struct Segment {
    Path* source;
    Path* destination;
    uint64_t from, to, sectors;
};

// Returns why the segment cannot be copied, if it cannot.
std::optional<Sense> resolve(const Execution& command, const CopyList& list, size_t index, Segment& segment) {
    const SegmentDescriptor descriptor = list.segment(index);
    for (const auto& [target, path] : {std::pair(descriptor.source.get(), &segment.source),
                                       std::pair(descriptor.destination.get(), &segment.destination)}) {
        if (target >= list.targets()) return sense::unreachable_copy_target;
        *path = find_target(command, list.target(target));
        if (*path == nullptr) return sense::copy_target_not_reachable;
        const uint32_t stated = list.target(target).block_bytes.get();
        if (stated != 0 && stated != (*path)->disk.block_bytes())
            return sense::invalid_field_in_parameters(CopyList::target_offset(target) +
                                                      offsetof(TargetDescriptor, block_bytes));
    }
    const Disk& source = segment.source->disk;
    const Disk& destination = segment.destination->disk;
    const bool counts_destination_blocks = (descriptor.flags & 0x02) != 0;
    const uint64_t sectors =
        uint64_t{descriptor.blocks.get()} * (counts_destination_blocks ? destination : source).block_sectors;
    if (sectors > max_segment_bytes / sector_bytes)
        return sense::invalid_field_in_parameters(list.segment_offset(index) +
                                                  offsetof(SegmentDescriptor, blocks));
    if (sectors % source.block_sectors != 0 || sectors % destination.block_sectors != 0)
        return sense::unexpected_inexact_segment;
    if (!source.contains(descriptor.source_lba.get(), sectors / source.block_sectors) ||
        !destination.contains(descriptor.destination_lba.get(), sectors / destination.block_sectors))
        return sense::copy_aborted;
    segment.from = descriptor.source_lba.get() * source.block_sectors;
    segment.to = descriptor.destination_lba.get() * destination.block_sectors;
    segment.sectors = sectors;
    return std::nullopt;
}

void copy_pieces(Execution& command);

void count_piece(Execution& command) {
    if (command.copy_status != nullptr) command.copy_status->bytes += command.piece_bytes();
    copy_pieces(command);
}

void write_piece(Execution& command) {
    command.write_pages().copy_from(command.read_pages());
    command.write(count_piece);
}

// Segments are looked up as their turn comes, since maps and reservations may have changed by then.
void copy_pieces(Execution& command) {
    const CopyList list(command.parameters());
    while (!command.has_more_pieces()) {
        if (command.cursor == list.segments()) return command.succeed();
        Segment segment{};
        if (const auto refusal = resolve(command, list, command.cursor++, segment))
            return command.fail(*refusal);
        if (command.copy_status != nullptr) ++command.copy_status->segments;
        command.set_copy_extent(*segment.source, segment.from, *segment.destination, segment.to,
                                segment.sectors);
    }
    command.take_piece(Execution::Pages::both, [](Execution& copy) { copy.read(write_piece); });
}

CopyStatus* find_status(const Execution& command, uint8_t list_id) {
    for (CopyStatus& status : command.nexus().copies)
        if (status.state != CopyStatus::State::unused && status.list_id == list_id &&
            status.lun == command.path()->lun)
            return &status;
    return nullptr;
}

std::optional<Sense> track(Execution& command, const CopyListHeader& header) {
    enum Usage : uint8_t { hold_data, reserved, discard_data, no_list_id };
    const auto usage = static_cast<Usage>(header.flags >> 3 & 3);
    if (usage == reserved) return sense::invalid_field_in_parameters(1);
    if (usage == no_list_id) return std::nullopt;
    CopyStatus* status = find_status(command, header.list_id);
    if (status != nullptr && status->state == CopyStatus::State::running) return sense::operation_in_progress;
    // An unused entry if there is one, or else one that has finished.
    if (status == nullptr) status = std::ranges::max_element(command.nexus().copies, {}, &CopyStatus::state);
    if (status->state == CopyStatus::State::running) return sense::insufficient_resources;
    *status = {CopyStatus::State::running, header.list_id, command.path()->lun};
    command.copy_status = status;
    return std::nullopt;
}

// Nothing is copied unless the whole list is valid.
void start_copy(Execution& command) {
    const CopyList list(command.parameters());
    std::optional<Sense> refusal = list.check_syntax();
    if (!refusal) refusal = track(command, list.header);
    Segment segment{};
    for (size_t i = 0; !refusal && i < list.segments(); ++i) refusal = resolve(command, list, i, segment);
    if (refusal) return command.fail(*refusal);
    command.set_extent(0, 0);
    copy_pieces(command);
}

struct StatusData {
    Be32 length = be32(8);
    CopyStatus::State state;
    Be16 segments;
    uint8_t unit;  // Bytes.
    Be32 count;
};
static_assert(sizeof(StatusData) == 12);

struct OperatingParameters {
    Be32 length = be32(42);
    uint8_t supports_no_list_id = 0x01;
    Be24 reserved_5;
    Be16 targets = be16(max_targets), segments = be16(max_segments);
    Be32 list_bytes = be32(max_parameter_bytes - sizeof(CopyListHeader)),
         segment_bytes = be32(max_segment_bytes);
    std::array<uint8_t, 14> no_inline_held_or_stream_data;
    Be16 total_concurrent_copies = be16(max_copy_lists);
    uint8_t concurrent_copies = max_copy_lists;
    uint8_t segment_granularity_exponent;
    std::array<uint8_t, 5> reserved_38;
    uint8_t type_count = 2;
    std::array<uint8_t, 2> types{block_to_block, by_designator};
};
static_assert(sizeof(OperatingParameters) == 46);

}  // namespace

void extended_copy(Execution& command) {
    const uint32_t bytes = command.cdb.u32(10);
    if (bytes == 0) return command.succeed();
    if (bytes < sizeof(CopyListHeader) || bytes > max_parameter_bytes)
        return command.fail(sense::parameter_list_length_error);
    command.receive_parameters(bytes, start_copy);
}

void receive_copy_status(Execution& command) {
    const CopyStatus* const status = find_status(command, command.cdb[2]);
    if (status == nullptr) return command.fail(sense::invalid_field_in_cdb(2));
    command.reply_with(command.cdb.u32(10), bytes_of(StatusData{.state = status->state,
                                                                .segments = be16(status->segments),
                                                                .count = be32(status->bytes)}));
}

void receive_copy_parameters(Execution& command) {
    const auto exponent = static_cast<uint8_t>(std::countr_zero(command.disk().block_bytes()));
    command.reply_with(command.cdb.u32(10),
                       bytes_of(OperatingParameters{.segment_granularity_exponent = exponent}));
}

}  // namespace svc::scsi
