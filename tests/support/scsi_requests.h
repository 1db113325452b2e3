// Commands as a host sends them, spelt out from SPC and SBC with none of the product's own layouts.
#pragma once

#include <vector>

#include "tests/support/scsi_command.h"

namespace svc::test::requests {

// Sectors that are all `fill`.
std::string filled(char fill, size_t sectors = 1);

ScsiRequest on_lun(uint64_t lun, ScsiRequest request);
ScsiRequest with(scsi::TaskAttribute attribute, ScsiRequest request);
ScsiRequest stalled(ScsiRequest request, uint32_t after_transfers = 0);
ScsiRequest stalled_in_adapter(ScsiRequest request);

// Those with data take blocks of 512 bytes.
ScsiRequest test_unit_ready();
ScsiRequest read(uint64_t lba, uint32_t blocks = 1);
ScsiRequest write(uint64_t lba, const std::string& data, uint8_t flags = 0);
ScsiRequest write_atomic(uint64_t lba, const std::string& data);
ScsiRequest write_and_verify(uint64_t lba, const std::string& data);
ScsiRequest or_write(uint64_t lba, const std::string& data);
ScsiRequest compare_and_write(uint64_t lba, const std::string& expected, const std::string& data);
ScsiRequest write_same(uint64_t lba, uint32_t blocks, const std::string& block, uint8_t flags = 0);
ScsiRequest synchronize_cache();

struct Extent {
    uint64_t lba;
    uint32_t blocks;
};
ScsiRequest unmap(const std::vector<Extent>& extents);
ScsiRequest get_lba_status(uint64_t lba, uint32_t allocation = 1024);

struct CopySegment {
    uint16_t source, destination;  // Among the targets.
    uint64_t from, to;
    uint16_t blocks;
};
// The targets are NAA identifiers.
ScsiRequest extended_copy(const std::vector<std::string>& targets, const std::vector<CopySegment>& segments);

ScsiRequest inquiry();
ScsiRequest vpd_page(uint8_t page);
ScsiRequest report_luns();
ScsiRequest mode_sense(uint8_t view_and_page);
ScsiRequest select_control(bool descriptor_sense, bool write_protect, bool save = false);
ScsiRequest select_caching(bool write_cache);

enum ServiceAction : uint8_t {
    register_key,
    reserve,
    release,
    clear,
    preempt,
    preempt_and_abort,
    register_and_ignore,
};
// Transport IDs go with SPEC_I_PT, which is not set here.
ScsiRequest reserve_out(ServiceAction action, uint8_t type, uint64_t key, uint64_t action_key = 0,
                        uint8_t flags = 0, const std::string& transport_ids = "");
ScsiRequest register_and_move(uint64_t key, uint64_t action_key, uint16_t port,
                              const std::string& transport_id, uint8_t flags = 0);
ScsiRequest reserve_in(uint8_t action);
// With an ISID if the name has one.
std::string iscsi_transport_id(std::string name);

}  // namespace svc::test::requests
