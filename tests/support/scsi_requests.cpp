#include "tests/support/scsi_requests.h"

namespace svc::test::requests {

namespace {

constexpr uint32_t ample_bytes = 0xffff;

ScsiRequest with_blocks(uint8_t opcode, uint8_t flags, uint64_t lba, size_t blocks, std::string out) {
    return {hex("{:02x} {:02x} {:016x} {:08x}", opcode, flags, lba, blocks), std::move(out)};
}

ScsiRequest with_data(uint8_t opcode, uint8_t flags, uint64_t lba, const std::string& data) {
    return with_blocks(opcode, flags, lba, data.size() / sector_bytes, data);
}

ScsiRequest mode_select(const std::string& page, bool save) {
    return {hex("15 1{:d} 0000 {:02x}", save, 4 + page.size()), hex("00000000") + page};
}

}  // namespace

std::string filled(char fill, size_t sectors) { return std::string(sectors * sector_bytes, fill); }

ScsiRequest on_lun(uint64_t lun, ScsiRequest request) {
    request.lun = lun;
    return request;
}

ScsiRequest with(scsi::TaskAttribute attribute, ScsiRequest request) {
    request.attribute = attribute;
    return request;
}

ScsiRequest stalled(ScsiRequest request, uint32_t after_transfers) {
    request.stalls_after = after_transfers;
    return request;
}

ScsiRequest stalled_in_adapter(ScsiRequest request) {
    request.uncancellable = true;
    return stalled(std::move(request));
}

ScsiRequest test_unit_ready() { return {hex("00")}; }

ScsiRequest read(uint64_t lba, uint32_t blocks) {
    return {hex("88 00 {:016x} {:08x}", lba, blocks), "", blocks * sector_bytes};
}

ScsiRequest write(uint64_t lba, const std::string& data, uint8_t flags) {
    return with_data(0x8a, flags, lba, data);
}
ScsiRequest write_atomic(uint64_t lba, const std::string& data) { return with_data(0x9c, 0, lba, data); }
ScsiRequest write_and_verify(uint64_t lba, const std::string& data) {
    return with_data(0x8e, 0x02, lba, data);
}
ScsiRequest or_write(uint64_t lba, const std::string& data) { return with_data(0x8b, 0, lba, data); }

ScsiRequest compare_and_write(uint64_t lba, const std::string& expected, const std::string& data) {
    return with_blocks(0x89, 0, lba, data.size() / sector_bytes, expected + data);
}

ScsiRequest write_same(uint64_t lba, uint32_t blocks, const std::string& block, uint8_t flags) {
    return with_blocks(0x93, flags, lba, blocks, block);
}

ScsiRequest synchronize_cache() { return {hex("35")}; }

ScsiRequest unmap(const std::vector<Extent>& extents) {
    std::string list = hex("{:04x} {:04x} 00000000", 6 + 16 * extents.size(), 16 * extents.size());
    for (const auto& [lba, blocks] : extents) list += hex("{:016x} {:08x} 00000000", lba, blocks);
    return {hex("42 00 00000000 00 {:04x}", list.size()), list};
}

ScsiRequest get_lba_status(uint64_t lba, uint32_t allocation) {
    return {hex("9e 12 {:016x} {:08x}", lba, allocation), "", allocation};
}

ScsiRequest extended_copy(const std::vector<std::string>& targets, const std::vector<CopySegment>& segments) {
    std::string list =
        hex("01 10 {:04x} 00000000 {:08x} 00000000", 32 * targets.size(), 28 * segments.size());
    for (const std::string& target : targets)
        list += hex("e4 00 0000 01 03 00 10") + target + std::string(8, 0);
    for (const auto& [source, destination, from, to, blocks] : segments)
        list += hex("02 00 0018 {:04x} {:04x} 0000 {:04x} {:016x} {:016x}", source, destination, blocks, from,
                    to);
    return {hex("83 00 0000000000000000 {:08x}", list.size()), list};
}

ScsiRequest inquiry() { return {hex("12 00 00 ffff"), "", ample_bytes}; }
ScsiRequest vpd_page(uint8_t page) { return {hex("12 01 {:02x} ffff", page), "", ample_bytes}; }
ScsiRequest report_luns() { return {hex("a0 00 00 000000 00100000"), "", 1 << 20}; }
ScsiRequest mode_sense(uint8_t view_and_page) { return {hex("1a 08 {:02x} 00 ff", view_and_page), "", 0xff}; }

ScsiRequest select_control(bool descriptor_sense, bool write_protect, bool save) {
    return mode_select(
        hex("0a 0a {:02x} 10 {:02x} 000000 ffff 0000", descriptor_sense ? 0x26 : 0x22, write_protect ? 8 : 0),
        save);
}

ScsiRequest select_caching(bool write_cache) {
    return mode_select(hex("08 12 {:02x}", write_cache ? 4 : 0) + std::string(17, 0), false);
}

ScsiRequest reserve_out(ServiceAction action, uint8_t type, uint64_t key, uint64_t action_key, uint8_t flags,
                        const std::string& transport_ids) {
    std::string list = hex("{:016x} {:016x} 00000000 {:02x} 000000", key, action_key, flags);
    if (!transport_ids.empty()) list += hex("{:08x}", transport_ids.size()) + transport_ids;
    return {hex("5f {:02x} {:02x} 0000 {:08x}", static_cast<int>(action), type, list.size()), list};
}

ScsiRequest register_and_move(uint64_t key, uint64_t action_key, uint16_t port,
                              const std::string& transport_id, uint8_t flags) {
    const std::string list =
        hex("{:016x} {:016x} 00 {:02x} {:04x} {:08x}", key, action_key, flags, port, transport_id.size()) +
        transport_id;
    return {hex("5f 07 00 0000 {:08x}", list.size()), list};
}

ScsiRequest reserve_in(uint8_t action) { return {hex("5e {:02x} 0000000000 ffff", action), "", ample_bytes}; }

std::string iscsi_transport_id(std::string name) {
    const bool has_isid = name.find(",i,0x") != std::string::npos;
    name.resize(std::max<size_t>(20, round_up(name.size() + 1, 4)));
    return hex("{:02x} 00 {:04x}", has_isid ? 0x45 : 0x05, name.size()) + name;
}

}  // namespace svc::test::requests
