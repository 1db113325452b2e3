// A SCSI layer for testing transports. It has one small disk that is addressed in bytes, and stops the
// process if a transport breaks a rule of transport.h.
#pragma once

#include <list>
#include <map>
#include <string>

#include "core/endian.h"
#include "core/page_buffer.h"
#include "core/shard.h"
#include "drivers/scsi/transport.h"

namespace svc::test {

struct ToyCdb {
    // Any other operation, or a range beyond the disk, gets CHECK CONDITION.
    enum Operation : uint8_t { nothing, read, write };

    uint8_t operation;
    Be32 offset;
    Be32 bytes;
    Be32 piece_bytes;  // The most in one transfer; 0 for no limit. There are 17 at most.
    std::array<uint8_t, 3> unused;
};
static_assert(sizeof(ToyCdb) == 16);

class ToyTarget final : public scsi::Target {
public:
    static constexpr uint32_t disk_bytes = 1 << 20;
    static constexpr uint64_t sick_lun = 1;  // Its tasks wait until `heal`. Any other LUN works.
    static constexpr uint8_t check_condition = 2;
    static constexpr size_t sense_bytes = 18;

    explicit ToyTarget(Shard& shard);
    ~ToyTarget();

    std::optional<scsi::ChapSecrets> recognize(const scsi::InitiatorPort& initiator,
                                               std::string_view address) override;
    scsi::Nexus* open_nexus(const scsi::InitiatorPort& initiator, const scsi::TargetPort& port,
                            Callback evict) override;

    void heal();
    void evict_all();
    // While held, no nexus finishes closing, as when a write is stuck in an array.
    void hold_closes(bool held);
    // While held, no task request is answered, as when an older login has yet to end on another shard.
    void hold_requests(bool held);
    size_t nexus_count() const;
    size_t task_count() const;

    PageBuffer disk{disk_bytes / page_bytes};
    std::map<std::string, scsi::ChapSecrets> hosts;
    uint64_t received_bytes = 0;  // In transfers that succeeded.
    std::array<uint8_t, 32> last_cdb{};
    scsi::TaskAttribute last_attribute{};

private:
    class ToyNexus;

    Shard& shard_;
    std::list<ToyNexus> nexuses_;
    bool sick_ = true;
    bool closes_held_ = false;
    bool requests_held_ = false;
    bool calling_ = false;
};

}  // namespace svc::test
