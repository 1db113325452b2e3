// Statuses, sense codes and unit attentions, by their names in SAM and SPC.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace svc::scsi {

namespace status {
inline constexpr uint8_t good = 0x00;
inline constexpr uint8_t check_condition = 0x02;
inline constexpr uint8_t busy = 0x08;
inline constexpr uint8_t reservation_conflict = 0x18;
inline constexpr uint8_t task_set_full = 0x28;
}  // namespace status

struct Sense {
    enum class Detail : uint8_t { none, cdb_byte, parameter_byte, information };

    uint8_t key = 0;
    uint16_t code = 0;  // The additional sense code and its qualifier.
    Detail detail = Detail::none;
    uint32_t value = 0;
};

namespace sense {
inline constexpr Sense none{};
// With any vaguer reason, Linux tries for minutes to spin the disk up.
inline constexpr Sense manual_intervention_required{0x2, 0x0403};
// Linux tries another path at once, and remembers nothing of it.
inline constexpr Sense port_unavailable{0x2, 0x040c};
inline constexpr Sense space_allocation_in_progress{0x2, 0x0414};
inline constexpr Sense unrecovered_read_error{0x3, 0x1100};
// For writes. Linux takes WRITE ERROR for a fault of the path, and would fail them all in turn.
inline constexpr Sense record_not_found{0x3, 0x1401};
inline constexpr Sense internal_target_failure{0x4, 0x4400};
inline constexpr Sense operation_in_progress{0x5, 0x0016};
inline constexpr Sense invalid_field_in_information_unit{0x5, 0x0e03};
inline constexpr Sense parameter_list_length_error{0x5, 0x1a00};
inline constexpr Sense invalid_opcode{0x5, 0x2000};
inline constexpr Sense lba_out_of_range{0x5, 0x2100};
inline constexpr Sense lun_not_supported{0x5, 0x2500};
inline constexpr Sense invalid_release{0x5, 0x2604};
inline constexpr Sense too_many_target_descriptors{0x5, 0x2606};
inline constexpr Sense unsupported_target_descriptor{0x5, 0x2607};
inline constexpr Sense too_many_segment_descriptors{0x5, 0x2608};
inline constexpr Sense unsupported_segment_descriptor{0x5, 0x2609};
inline constexpr Sense inline_data_length_exceeded{0x5, 0x260b};
inline constexpr Sense invalid_message{0x5, 0x4900};
inline constexpr Sense insufficient_resources{0x5, 0x5503};
inline constexpr Sense insufficient_registration_resources{0x5, 0x5504};
inline constexpr Sense write_protected{0x7, 0x2700};
inline constexpr Sense software_write_protected{0x7, 0x2702};
inline constexpr Sense space_allocation_failed{0x7, 0x2707};
inline constexpr Sense copy_aborted{0xa, 0x0000};
inline constexpr Sense unreachable_copy_target{0xa, 0x0804};
inline constexpr Sense third_party_device_failure{0xa, 0x0d01};
inline constexpr Sense copy_target_not_reachable{0xa, 0x0d02};
inline constexpr Sense unexpected_inexact_segment{0xa, 0x260a};
// The command may have had its effect, in part or whole. Hosts send it again.
inline constexpr Sense interrupted{0xb, 0x0800};
inline constexpr Sense data_phase_error{0xb, 0x4b00};

constexpr Sense invalid_field_in_cdb(uint32_t byte) { return {0x5, 0x2400, Sense::Detail::cdb_byte, byte}; }
constexpr Sense invalid_field_in_parameters(size_t byte) {
    return {0x5, 0x2600, Sense::Detail::parameter_byte, static_cast<uint32_t>(byte)};
}
constexpr Sense miscompare(uint32_t offset) { return {0xe, 0x1d00, Sense::Detail::information, offset}; }
}  // namespace sense

// In the order in which they are reported. The first three are resets, and one stands for all of them.
enum class Attention : uint8_t {
    power_on_or_reset,
    lun_reset,
    nexus_loss,
    commands_cleared,
    registrations_preempted,
    reservations_preempted,
    reservations_released,
    access_state_changed,
    capacity_changed,
    modes_changed,
    inquiry_data_changed,
    luns_changed,
};

Sense sense_of(Attention attention);

// The unit attentions that wait for one initiator port on one LUN.
class Attentions {
public:
    void raise(Attention attention) { pending_ |= 1U << static_cast<unsigned>(attention); }
    bool any() const { return pending_ != 0; }
    bool has_reset() const { return (pending_ & resets) != 0; }
    Attention take();

    // A bit for each, as partners exchange them.
    static constexpr uint32_t all = (2U << static_cast<unsigned>(Attention::luns_changed)) - 1;
    uint32_t bits() const { return pending_; }
    void add(uint32_t bits) { pending_ |= bits & all; }
    void remove(uint32_t bits) { pending_ &= ~bits; }

private:
    static constexpr uint32_t resets = 0b111;
    uint32_t pending_ = 0;
};

using SenseBuffer = std::array<std::byte, 20>;
std::span<const std::byte> encode(Sense sense, bool descriptor_format, SenseBuffer& buffer);

}  // namespace svc::scsi
