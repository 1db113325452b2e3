// A host that moves from shard to shard. It leaves each login with commands in flight, for the next to
// replace.
#pragma once

#include <latch>
#include <set>

#include "drivers/scsi/switchyard.h"
#include "tests/support/scsi_command.h"
#include "tests/threads/crew.h"

namespace svc::test {

// It belongs to the shard of its newest visit.
class Tenant {
public:
    static constexpr uint32_t luns = 4;
    static constexpr uint32_t slots_per_lun = 8;
    static constexpr uint32_t slot_sectors = 3 * page_sectors;
    static constexpr uint32_t visits = 8;

    // It counts down `closed` for each of its logins.
    Tenant(Crew& crew, scsi::Switchyard& yard, uint32_t number, std::latch& closed);
    ~Tenant();

    static scsi::InitiatorPort initiator(uint32_t number);
    static scsi::TargetPort port() { return {scsi::Protocol::iscsi, 1, "iqn.2026-12.test:node,t,0x0001"}; }

    void visit(uint32_t shard);
    // Checks its part of a disk that no cache stands before any more.
    void check_medium(uint32_t lun, std::string_view medium);

private:
    class Visit;

    // Blocks that are always written together, and by one command at a time.
    struct Slot {
        uint32_t lun;
        uint64_t lba;
        uint32_t sectors;
        uint32_t last_version = 0;
        std::set<uint32_t> possible{0};  // More than one after a write that got no status.

        std::string contents(uint32_t version) const;
        void check(std::string_view found);
    };

    Crew& crew_;
    scsi::Switchyard& yard_;
    const uint32_t number_;
    std::latch& closed_;
    SeededRandom dice_;
    std::vector<Slot> slots_;
    std::vector<std::unique_ptr<Visit>> visits_;
};

}  // namespace svc::test
