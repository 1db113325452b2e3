// WRITE SAME, UNMAP and GET LBA STATUS.
#include "drivers/scsi/commands.h"

namespace svc::scsi {

namespace {

void write_same_pieces(Execution& command) {
    if (!command.has_more_pieces()) return command.succeed();
    command.take_piece(Execution::Pages::to_write, [](Execution& same) {
        const uint32_t block_bytes = same.disk().block_bytes();
        for (uint32_t offset = 0; offset < same.piece_bytes(); offset += block_bytes)
            same.write_pages().subspan(offset, block_bytes).copy_from(same.scratch.data());
        same.write(write_same_pieces);
    });
}

bool may_unmap(const Cdb& cdb) { return cdb.has(1, 0x08); }

// An unmapped block reads as zeros, so any other pattern has to be written.
void write_or_unmap(Execution& command) {
    const Bytes block = Bytes(command.scratch).first(command.disk().block_bytes());
    if (may_unmap(command.cdb) && std::ranges::all_of(block, [](std::byte b) { return b == std::byte{}; }))
        return command.unmap(succeed);
    write_same_pieces(command);
}

struct UnmapHeader {
    Be16 length;
    Be16 descriptor_bytes;
    Be32 reserved;
};

struct ExtentDescriptor {
    Be64 lba;
    Be32 blocks;
    uint8_t deallocated;  // In replies only.
    Be24 reserved;
};
static_assert(sizeof(UnmapHeader) == 8 && sizeof(ExtentDescriptor) == 16);
static_assert(sizeof(UnmapHeader) + max_unmap_descriptors * sizeof(ExtentDescriptor) <= max_parameter_bytes);

// A last descriptor that is cut short is ignored, as SBC says.
size_t unmap_count(Bytes list) {
    return struct_at<UnmapHeader>(list).descriptor_bytes.get() / sizeof(ExtentDescriptor);
}

size_t unmap_offset(size_t index) { return sizeof(UnmapHeader) + index * sizeof(ExtentDescriptor); }

// Descriptors that follow on from each other become one request: it costs one stable write, and frees a grain
// that none of them covers alone.
void unmap_extents(Execution& command) {
    const Bytes list = command.parameters();
    uint64_t lba = 0;
    uint64_t blocks = 0;
    for (; command.cursor < unmap_count(list); ++command.cursor) {
        const auto extent = struct_at<ExtentDescriptor>(list, unmap_offset(command.cursor));
        if (blocks == 0) lba = extent.lba.get();
        if (extent.lba.get() != lba + blocks) break;
        blocks += extent.blocks.get();
    }
    if (blocks == 0) return command.succeed();
    const uint64_t block_sectors = command.disk().block_sectors;
    command.set_extent(lba * block_sectors, blocks * block_sectors);
    command.unmap(unmap_extents);
}

// Nothing is unmapped unless the whole list is valid.
void check_unmap_list(Execution& command) {
    const Bytes list = command.parameters();
    if (unmap_offset(unmap_count(list)) > list.size())
        return command.fail(sense::invalid_field_in_parameters(2));
    uint64_t bytes = 0;
    for (size_t i = 0; i < unmap_count(list); ++i) {
        const auto extent = struct_at<ExtentDescriptor>(list, unmap_offset(i));
        if (!command.disk().contains(extent.lba.get(), extent.blocks.get()))
            return command.fail(sense::lba_out_of_range);
        bytes += uint64_t{extent.blocks.get()} * command.disk().block_bytes();
        if (bytes > max_unmap_bytes)
            return command.fail(
                sense::invalid_field_in_parameters(unmap_offset(i) + offsetof(ExtentDescriptor, blocks)));
    }
    unmap_extents(command);
}

// GET LBA STATUS gathers descriptors in the scratch buffer, and keeps their size in the cursor.
constexpr uint32_t status_header_bytes = 8;
constexpr uint32_t max_status_bytes = 64 * sizeof(ExtentDescriptor);

void report_extents(const Execution& command, Composer& out) {
    out.add_zeros(status_header_bytes);
    out.add_bytes(Bytes(command.scratch).first(command.cursor));
    out.set_length<Be32>(0);
}

void note_extent(Execution& command);

void query_from(Execution& command, uint64_t lba) {
    const Disk& disk = command.disk();
    const uint64_t blocks = std::min<uint64_t>(disk.blocks() - lba, UINT32_MAX);
    command.set_extent(lba * disk.block_sectors, blocks * disk.block_sectors);
    command.query(note_extent);
}

void note_extent(Execution& command) {
    const Disk& disk = command.disk();
    const BlockIo& answer = command.result();
    const uint64_t lba = answer.sector / disk.block_sectors;
    // A block is deallocated only if all of it is.
    const bool deallocated = !answer.mapped && answer.sectors >= disk.block_sectors;
    const uint64_t blocks =
        deallocated ? answer.sectors / disk.block_sectors : divide_up(answer.sectors, disk.block_sectors);
    const ExtentDescriptor extent{be64(lba), be32(blocks), deallocated};
    std::memcpy(&command.scratch[command.cursor], &extent, sizeof extent);
    command.cursor += sizeof extent;

    const uint32_t allocation = command.cdb.u32(10);
    const bool has_room = command.cursor < max_status_bytes &&
                          status_header_bytes + command.cursor + sizeof extent <= allocation;
    if (has_room && lba + blocks < disk.blocks()) return query_from(command, lba + blocks);
    command.reply(allocation, report_extents);
}

}  // namespace

void write_same(Execution& command) {
    const Cdb& cdb = command.cdb;
    const Disk& disk = command.disk();
    const BlockRange range = range_of(cdb);
    // A count of zero would mean "to the end of the disk". WSNZ tells hosts that we refuse so costly a slip.
    if (range.blocks == 0) return command.fail(sense::invalid_field_in_cdb(length_offset(cdb)));
    if (may_unmap(cdb) && !disk.can_unmap()) return command.fail(sense::invalid_field_in_cdb(1));
    if (!accept_range(command, range, max_write_same_bytes)) return;
    const bool has_no_data = cdb.has(1, 0x01);
    if (has_no_data) {
        command.scratch.fill({});
        return write_or_unmap(command);
    }
    // More than a block means that the host takes the block size for another.
    if (command.task().out_bytes > disk.block_bytes())
        return command.fail(sense::invalid_field_in_information_unit);
    command.receive_parameters(disk.block_bytes(), write_or_unmap);
}

void unmap(Execution& command) {
    const uint32_t bytes = command.cdb.u16(7);
    if (bytes == 0) return command.succeed();
    if (bytes < sizeof(UnmapHeader)) return command.fail(sense::parameter_list_length_error);
    command.wanted_out_bytes = bytes;
    command.receive_parameters(std::min(bytes, max_parameter_bytes), check_unmap_list);
}

void get_lba_status(Execution& command) {
    const uint64_t lba = command.cdb.u64(2);
    if (!command.disk().contains(lba, 1)) return command.fail(sense::lba_out_of_range);
    query_from(command, lba);
}

}  // namespace svc::scsi
