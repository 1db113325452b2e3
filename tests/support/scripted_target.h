// A stand-in for the SCSI layer, for testing a transport alone. It uses all the freedom that the interface
// gives it (pieces of odd sizes, scattered and unregistered pages, calls from inside `submit`, delays), and
// stops the process if the transport breaks its side, as by giving back pages that the adapter may still
// touch.
#pragma once

#include <list>
#include <set>
#include <string>
#include <vector>

#include "core/endian.h"
#include "core/page_buffer.h"
#include "drivers/scsi/transport.h"
#include "tests/support/fake_fabric.h"

namespace svc::test {

// The CDB that it understands.
struct Script {
    uint8_t holds = 0;        // Does nothing until `release_held`.
    uint8_t sense_bytes = 0;  // If not 0, ends with CHECK CONDITION and that much sense data.
    Be32 wanted_bytes{};
};

// Each command's data is a pattern of its tag and the offset.
void fill_pattern(std::span<std::byte> bytes, uint64_t tag, uint32_t offset = 0);
bool has_pattern(std::span<const std::byte> bytes, uint64_t tag, uint32_t offset = 0);

class ScriptedTarget final : public scsi::Target {
public:
    static constexpr uint32_t max_wanted_bytes = 1 << 20;

    ScriptedTarget(TestShard& shard, const FakeFabric& fabric);
    ~ScriptedTarget();

    std::optional<scsi::ChapSecrets> recognize(const scsi::InitiatorPort& initiator,
                                               std::string_view) override;
    scsi::Nexus* open_nexus(const scsi::InitiatorPort& initiator, const scsi::TargetPort& port,
                            Callback evict) override;

    std::span<std::byte> pages() const { return arena_.bytes(); }
    void release_held();
    void evict_all();
    size_t nexus_count() const { return sessions_.size(); }
    size_t task_count() const { return jobs_.size(); }

    std::set<std::string> strangers;
    bool erratic = false;            // Otherwise each task starts inside `submit` and moves in one piece.
    bool held_tasks_linger = false;  // An abort does not end them, as with a write that an array sits on.
    uint64_t writes_received = 0;    // In full, and as their pattern has it.
    uint64_t corrupt_pieces = 0;
    scsi::TaskAttribute last_attribute{};
    std::array<uint8_t, 32> last_cdb{};

private:
    class Job;
    class Session;

    TestShard& shard_;
    const FakeFabric& fabric_;
    PageBuffer arena_;
    std::vector<std::byte*> free_pages_;
    std::list<Session> sessions_;
    std::list<Job> jobs_;
};

}  // namespace svc::test
