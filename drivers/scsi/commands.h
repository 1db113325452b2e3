// The first step of every command, and the limits that the VPD pages promise for them.
#pragma once

#include "drivers/scsi/execution.h"

namespace svc::scsi {

inline constexpr uint32_t max_transfer_bytes = 32 << 20;
inline constexpr uint32_t max_write_same_bytes = 128 << 20;
inline constexpr uint32_t max_unmap_bytes = 512 << 20;
inline constexpr uint32_t max_unmap_descriptors = 255;
inline constexpr uint32_t max_compare_and_write_bytes = max_parameter_bytes;

// Checks what all commands have in common, and starts the one that the CDB names.
void dispatch(Execution& command);
void report_supported_opcodes(Execution& command);

inline Cdb cdb_of(const Task& task) { return struct_at<Cdb>(bytes_of(task.cdb)); }
// Any node answers these at once, whoever owns the disk. SAM lets them overtake all others.
bool is_about_identity(const Cdb& cdb);
// These are answered even where the disk is unavailable.
bool runs_without_owner(const Cdb& cdb);
bool writes_blocks(const Cdb& cdb);

inline void succeed(Execution& command) { command.succeed(); }

// block_commands.cpp
struct BlockRange {
    uint64_t lba;
    uint32_t blocks;
};
// Where READ has them, in a CDB of any size.
BlockRange range_of(const Cdb& cdb);
uint32_t length_offset(const Cdb& cdb);
// Makes the range the command's extent, or fails the command and returns false.
bool accept_range(Execution& command, BlockRange range, uint32_t max_bytes);
void read(Execution& command);
void write(Execution& command);
void write_atomic(Execution& command);
void verify(Execution& command);
void write_and_verify(Execution& command);
void or_write(Execution& command);
void compare_and_write(Execution& command);
void prefetch(Execution& command);
void synchronize_cache(Execution& command);

// provisioning_commands.cpp
void write_same(Execution& command);
void unmap(Execution& command);
void get_lba_status(Execution& command);

// copy_commands.cpp
void extended_copy(Execution& command);
void receive_copy_status(Execution& command);
void receive_copy_parameters(Execution& command);

// inquiry.cpp
void inquiry(Execution& command);

// mode_commands.cpp
void mode_sense(Execution& command);
void mode_select(Execution& command);

// reservation_commands.cpp
void persistent_reserve_in(Execution& command);
void persistent_reserve_out(Execution& command);
void reserve(Execution& command);
void release(Execution& command);

// unit_commands.cpp
void test_unit_ready(Execution& command);
void request_sense(Execution& command);
void start_stop_unit(Execution& command);
void prevent_allow_removal(Execution& command);
void send_diagnostic(Execution& command);
void read_capacity_10(Execution& command);
void read_capacity_16(Execution& command);
void read_defect_data(Execution& command);
void report_luns(Execution& command);
void report_target_port_groups(Execution& command);
void report_task_management_functions(Execution& command);

}  // namespace svc::scsi
