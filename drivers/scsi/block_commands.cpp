// Commands that read, write or compare a range of blocks.
#include "drivers/scsi/commands.h"

namespace svc::scsi {

namespace {

using Pages = Execution::Pages;

constexpr uint8_t write_atomic_opcode = 0x9c;

bool has_fua(const Cdb& cdb) { return cdb.size() > 6 && cdb.has(1, 0x08); }

// If the host offers too little, the blocks that it does offer are taken, and the residual tells of the rest.
bool accept_data_out(Execution& command, BlockRange range) {
    if (!accept_range(command, range, max_transfer_bytes)) return false;
    const Disk& disk = command.disk();
    const uint32_t offered = command.task().out_bytes;
    command.wanted_out_bytes = range.blocks * disk.block_bytes();
    if (offered >= command.wanted_out_bytes) return true;
    if (offered % disk.block_bytes() != 0) {
        command.refuse_short_data();
        return false;
    }
    command.set_extent(range.lba * disk.block_sectors, offered / sector_bytes);
    return true;
}

// Runs `step` on each piece, with its pages. The last step for a piece is `each_piece` again.
template <Pages pages, Step step>
void each_piece(Execution& command) {
    if (!command.has_more_pieces()) return command.succeed();
    command.take_piece(pages, step);
}

template <Step next>
void receive_piece(Execution& command) {
    command.receive(command.write_pages(), next);
}

template <Step next>
void read_piece(Execution& command) {
    command.read(next);
}

template <Step next>
void lock_piece(Execution& command) {
    command.lock(next);
}

// The device keeps the order of submission, so the lock has done its work by then.
template <Step next>
void write_and_unlock(Execution& command) {
    command.write(next);
    command.unlock();
}

std::span<std::byte> sector_of(PageSpan data, uint32_t offset) {
    return data.subspan(offset, sector_bytes).first_run();
}

// Compares the piece that was read, sector by sector. If it differs, fails the command and returns false.
template <class Expected>
bool matches(Execution& command, uint32_t offset_in_data, Expected expected_at) {
    for (uint32_t offset = 0; offset < command.piece_bytes(); offset += sector_bytes) {
        const Bytes stored = sector_of(command.read_pages(), offset);
        const Bytes expected = expected_at(offset);
        if (std::memcmp(stored.data(), expected.data(), sector_bytes) == 0) continue;
        const auto within = std::ranges::mismatch(stored, expected).in1 - stored.begin();
        command.fail(sense::miscompare(offset_in_data + offset + static_cast<uint32_t>(within)));
        return false;
    }
    return true;
}

template <Step next>
void compare_with_received(Execution& command) {
    if (matches(command, command.moved_bytes() - command.piece_bytes(),
                [&](uint32_t offset) { return sector_of(command.write_pages(), offset); }))
        next(command);
}

// The parameters are repeated for as long as the extent is.
template <Step next>
void compare_with_parameters(Execution& command) {
    const Bytes pattern = command.parameters();
    if (!matches(command, command.cursor,
                 [&](uint32_t offset) { return pattern.subspan(offset % pattern.size(), sector_bytes); }))
        return;
    command.cursor += command.piece_bytes();
    next(command);
}

void read_pieces(Execution& command);

void send_piece(Execution& command) {
    PageSpan data = command.read_pages();
    data.size = std::min(data.size, command.task().in_bytes - command.moved_bytes());
    if (command.has_more_pieces()) return command.send(data, read_pieces);
    command.succeed(data);
}

void read_pieces(Execution& command) { each_piece<Pages::to_read, read_piece<send_piece>>(command); }

void write_pieces(Execution& command);
void store_piece(Execution& command) { command.write(write_pieces); }
void write_pieces(Execution& command) { each_piece<Pages::to_write, receive_piece<store_piece>>(command); }

void store_atomically(Execution& command) { command.write(succeed, Operation::write_atomic); }

void touch_pieces(Execution& command) { each_piece<Pages::to_read, read_piece<touch_pieces>>(command); }

void verify_pieces(Execution& command) {
    each_piece<Pages::both, receive_piece<read_piece<compare_with_received<verify_pieces>>>>(command);
}

void verify_pieces_with_one_block(Execution& command) {
    each_piece<Pages::to_read, read_piece<compare_with_parameters<verify_pieces_with_one_block>>>(command);
}

void write_and_verify_pieces(Execution& command);

void read_back(Execution& command) {
    const bool compares = command.cdb.has(1, 0x02);
    command.read(compares ? compare_with_received<write_and_verify_pieces> : write_and_verify_pieces);
    command.unlock();
}

void store_and_read_back(Execution& command) { command.write(read_back); }

void write_and_verify_pieces(Execution& command) {
    each_piece<Pages::both, receive_piece<lock_piece<store_and_read_back>>>(command);
}

void or_pieces(Execution& command);

void merge_piece(Execution& command) {
    for (uint32_t offset = 0; offset < command.piece_bytes(); offset += sector_bytes) {
        const std::span<std::byte> merged = sector_of(command.write_pages(), offset);
        std::ranges::transform(merged, sector_of(command.read_pages(), offset), merged.begin(),
                               std::bit_or());
    }
    write_and_unlock<or_pieces>(command);
}

void or_pieces(Execution& command) {
    each_piece<Pages::both, receive_piece<lock_piece<read_piece<merge_piece>>>>(command);
}

// The read goes on after the status.
void start_reading(Execution& command) {
    command.read(succeed);
    if (command.owes_status()) command.succeed();
}

}  // namespace

BlockRange range_of(const Cdb& cdb) {
    switch (cdb.size()) {
        case 6: return {cdb.u32(0) & 0x1fffff, cdb[4] == 0 ? 256U : cdb[4]};
        case 10: return {cdb.u32(2), cdb.u16(7)};
        case 12: return {cdb.u32(2), cdb.u32(6)};
        default: return {cdb.u64(2), cdb.u32(10)};
    }
}

uint32_t length_offset(const Cdb& cdb) {
    switch (cdb.size()) {
        case 6: return 4;
        case 10: return 7;
        case 12: return 6;
        default: return cdb[0] == write_atomic_opcode ? 12 : 10;
    }
}

bool accept_range(Execution& command, BlockRange range, uint32_t max_bytes) {
    const Disk& disk = command.disk();
    if (!disk.contains(range.lba, range.blocks)) {
        command.fail(sense::lba_out_of_range);
        return false;
    }
    if (uint64_t{range.blocks} * disk.block_bytes() > max_bytes) {
        command.fail(sense::invalid_field_in_cdb(length_offset(command.cdb)));
        return false;
    }
    command.set_extent(range.lba * disk.block_sectors, uint64_t{range.blocks} * disk.block_sectors);
    return true;
}

void read(Execution& command) {
    const BlockRange range = range_of(command.cdb);
    if (!accept_range(command, range, max_transfer_bytes)) return;
    const Disk& disk = command.disk();
    command.wanted_in_bytes = range.blocks * disk.block_bytes();
    if (const uint32_t room = command.task().in_bytes; room < command.wanted_in_bytes)
        command.set_extent(range.lba * disk.block_sectors, round_up(room, disk.block_bytes()) / sector_bytes);
    command.fua = has_fua(command.cdb);
    read_pieces(command);
}

void write(Execution& command) {
    command.fua = has_fua(command.cdb);
    if (accept_data_out(command, range_of(command.cdb))) write_pieces(command);
}

void write_atomic(Execution& command) {
    const Cdb& cdb = command.cdb;
    const Disk& disk = command.disk();
    if (cdb.u16(10) != 0) return command.fail(sense::invalid_field_in_cdb(10));  // An atomic boundary.
    const BlockRange range = range_of(cdb);
    if (!accept_range(command, range, disk.max_atomic_blocks() * disk.block_bytes())) return;
    command.fua = has_fua(cdb);
    command.wanted_out_bytes = range.blocks * disk.block_bytes();
    if (command.task().out_bytes < command.wanted_out_bytes) return command.refuse_short_data();
    each_piece<Pages::to_write, receive_piece<store_atomically>>(command);
}

void verify(Execution& command) {
    enum ByteCheck : uint8_t { none, every_block, reserved, one_block };
    const BlockRange range = range_of(command.cdb);
    const auto check = static_cast<ByteCheck>(command.cdb[1] >> 1 & 3);
    if (check == reserved) return command.fail(sense::invalid_field_in_cdb(1));
    command.fua = true;  // It is the medium that is verified, not the cache.
    if (check == every_block) {
        if (accept_data_out(command, range)) verify_pieces(command);
    } else if (accept_range(command, range, max_transfer_bytes)) {
        if (check == none || range.blocks == 0) return touch_pieces(command);
        command.receive_parameters(command.disk().block_bytes(), verify_pieces_with_one_block);
    }
}

void write_and_verify(Execution& command) {
    command.fua = true;
    if (accept_data_out(command, range_of(command.cdb))) write_and_verify_pieces(command);
}

void or_write(Execution& command) {
    command.fua = has_fua(command.cdb);
    if (accept_data_out(command, range_of(command.cdb))) or_pieces(command);
}

// Both halves of the data are here before the lock is taken, so a host that stalls holds up nobody.
void compare_and_write(Execution& command) {
    const BlockRange range{command.cdb.u64(2), command.cdb[13]};
    const uint32_t bytes = range.blocks * command.disk().block_bytes();
    // With any other size, we and the host would disagree on where the second half starts.
    if (bytes > max_compare_and_write_bytes || command.task().out_bytes != 2 * bytes)
        return command.fail(sense::invalid_field_in_cdb(13));
    if (!accept_range(command, range, bytes)) return;
    if (bytes == 0) return command.succeed();
    command.fua = has_fua(command.cdb);
    command.wanted_out_bytes = 2 * bytes;
    constexpr Step swap = lock_piece<read_piece<compare_with_parameters<write_and_unlock<succeed>>>>;
    command.receive_parameters(bytes, each_piece<Pages::both, receive_piece<swap>>);
}

// GOOD, unlike CONDITION MET, does not promise that all of the range is in the cache.
void prefetch(Execution& command) {
    const auto [lba, blocks] = range_of(command.cdb);
    const Disk& disk = command.disk();
    if (!disk.contains(lba, blocks)) return command.fail(sense::lba_out_of_range);
    const uint64_t sectors = (blocks == 0 ? disk.blocks() - lba : blocks) * disk.block_sectors;
    command.set_extent(lba * disk.block_sectors,
                       std::min<uint64_t>(sectors, max_transfer_bytes / sector_bytes));
    const bool immediate = command.cdb.has(1, 0x02);
    if (immediate) return each_piece<Pages::to_read, start_reading>(command);
    touch_pieces(command);
}

// Flushes the whole disk, and waits for that even if the host would not: a failure must reach it.
void synchronize_cache(Execution& command) {
    const auto [lba, blocks] = range_of(command.cdb);
    if (!command.disk().contains(lba, blocks)) return command.fail(sense::lba_out_of_range);
    command.flush(succeed);
}

}  // namespace svc::scsi
