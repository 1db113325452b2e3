// All that a transport and the SCSI layer know of each other. A transport hands over tasks and moves their
// data; it knows no CDB. The SCSI layer decides who may log in and what they see; it knows no wire format.
//
// A task's life:
//   1. The transport fills in its fields and calls `Nexus::submit`.
//   2. SCSI calls `receive` or `send` any number of times: one at a time, at rising offsets with no gaps.
//   3. SCSI calls either `respond` or `drop`, once.
//   4. The transport calls `Nexus::retire` once it has stopped touching the task's pages, and may then reuse
//   it.
// SCSI may make the calls of steps 2 and 3 from inside `submit`, which lets immediate data go straight from a
// receive buffer to its pages. A transport never runs a `done` or calls `retire` from inside those calls.
// `receive` may also come late, once older tasks have had their data: a transport keeps what the host sent
// unasked, and never stops reading to wait for it.
//
// On several cores the disk may be another shard's. What "runs from the run queue" may then run as a
// courier's job, and an abort takes a moment to arrive: until it is done, its tasks may still move data and
// respond.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/callback.h"
#include "core/list.h"
#include "core/page_span.h"

namespace svc::scsi {

enum class Protocol : uint8_t { srp = 4, iscsi = 5 };  // SPC's protocol identifiers; iSER is iSCSI.

struct TargetPort {
    Protocol protocol;
    uint16_t relative_id;  // From 1, unique in the system and the same after a restart.
    std::string name;      // iSCSI: "IQN,t,0xTPGT". SRP: `id_ext` and `ioc_guid`, 32 hex digits.
};

struct InitiatorPort {
    Protocol protocol;
    std::string name;   // As hosts are defined, in lower case: an IQN, or an SRP port's 32 hex digits.
    uint64_t isid = 0;  // iSCSI only: 48 bits that tell one initiator's ports apart.
};

enum class TaskAttribute : uint8_t { simple, ordered, head_of_queue, aca };

struct Response {
    uint8_t status = 0;
    std::span<const std::byte> sense;  // At most 96 bytes; valid until `retire`.
    // What the command called for in each direction, which may be more or less than the host offered. The
    // transport reports the difference as the residual.
    uint32_t wanted_in_bytes = 0;
    uint32_t wanted_out_bytes = 0;
    // The last data for the host, if any, so that it can leave together with the status.
    uint32_t data_offset = 0;
    PageSpan data;
};

class Crossing;
class Errand;
class Execution;

class Task {
public:
    uint64_t tag = 0;
    uint64_t lun = 0;  // The eight bytes on the wire, read as big-endian.
    std::array<uint8_t, 32> cdb{};
    TaskAttribute attribute = TaskAttribute::simple;
    uint32_t in_bytes = 0;   // What the host has room for.
    uint32_t out_bytes = 0;  // What the host offers.

    // Fetch or deliver bytes [offset, offset + data.size) of the command's data: never empty, and within what
    // the host offered. `done(false)` means that they were not all moved; SCSI then responds with ABORTED
    // COMMAND, unless the task has been aborted.
    virtual void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) = 0;
    virtual void send(uint32_t offset, PageSpan data, CallbackOf<bool> done) = 0;
    virtual void respond(const Response& response) = 0;

    // The task was aborted: start no more transfers, and end the pending one as soon as its pages are left
    // alone. SCSI calls `drop` after that `done`. Not called once `respond` has been.
    virtual void cancel_transfer() = 0;
    // Ends the task with no status.
    virtual void drop() = 0;

    // The SCSI layer's own, from `submit` until `retire`.
    struct Record : ListNode {
        Task* task = nullptr;
        Execution* execution = nullptr;
        Errand* errand = nullptr;
        Crossing* crossing = nullptr;
        bool turned_away = false;  // By a berth.
    } record;

protected:
    ~Task() = default;
};

struct TaskManagement {
    enum class Function : uint8_t {
        abort_task,
        abort_task_set,
        clear_aca,
        clear_task_set,
        lun_reset,
        nexus_reset,
        target_warm_reset,
        target_cold_reset,
        query_task,
        query_task_set,
        query_async_event,
    };
    enum class Result : uint8_t { complete, succeeded, no_such_task, no_such_lun, rejected };

    Function function = Function::abort_task;
    uint64_t lun = 0;
    uint64_t victim_tag = 0;
    Result result = Result::complete;
    // Runs from the run queue, once every affected task has been retired, those that had responded included.
    Callback done;
};

// One initiator port logged in to one target port.
class Nexus {
public:
    virtual void submit(Task& task) = 0;
    virtual void retire(Task& task) = 0;
    virtual void manage(TaskManagement& request) = 0;

    // The host is gone: aborts every task. `closed` runs from the run queue once all are retired and every
    // `manage` is done; the nexus no longer exists then. Nothing may be submitted after this call.
    virtual void close(Callback closed) = 0;

protected:
    ~Nexus() = default;
};

struct ChapSecrets {
    std::string host;    // Empty: this host need not authenticate.
    std::string target;  // Empty: we cannot prove ourselves to it.
};

class Target {
public:
    // Nothing if no host has this port, which is then logged, with `address`, and listed as a candidate.
    virtual std::optional<ChapSecrets> recognize(const InitiatorPort& initiator,
                                                 std::string_view address) = 0;

    // Null if no host has this port. The transport closes an older nexus of the same two ports first, and
    // waits for it. `evict` asks the transport to end the login and `close` the nexus, as when its host is
    // removed or it has logged in again on another shard; it runs from the run queue, and never after
    // `close`.
    virtual Nexus* open_nexus(const InitiatorPort& initiator, const TargetPort& port, Callback evict) = 0;

protected:
    ~Target() = default;
};

}  // namespace svc::scsi
