// What the routers of a pair say to each other. A task's *home* is the node that its host sent it to, and it
// is named by its slot there. A login is named by a number that its home never gives out again.
#pragma once

#include "core/endian.h"
#include "drivers/scsi/sense.h"
#include "drivers/scsi/transport.h"
#include "drivers/scsi/wire.h"

namespace svc::scsi::wire {

inline constexpr uint32_t max_slots = 8192;

using Le16 = Ordered<uint16_t, std::endian::little>;

enum class Type : uint8_t {
    // From a task's home.
    task,
    data_out,
    delivered,
    abort,
    retired,
    // To it.
    fetch,
    data_in,
    end,
    // Either way.
    port,
    login,
    logout,
    evict,
    attention,
    disk_state,
    reset_disk,
    reset_nexus,
    sync,
    answer,
    throttle_use,
};

// A small write's data follows. The owner may ignore that, and fetch it when it has pages.
struct Task {
    Type type = Type::task;
    uint8_t attribute;
    uint8_t is_alone;  // No earlier task of this login and disk is still at the owner, or on its way back.
    Le32 slot;
    Le64 login, disk;
    Le32 in_bytes, out_bytes;
    Le32 window;      // The size of its buffer at home, which is the most that moves in one go.
    Le32 attentions;  // Those that arose at home, for the owner to report.
    std::array<uint8_t, 16> cdb;
};

// `data_out`, with a part of what was fetched; `delivered`, which answers a `data_in` that delivers; `abort`;
// and `retired`, which answers `end` and frees the slot.
struct AboutTask {
    Type type;
    Le32 slot;
};

struct Fetch {
    Type type = Type::fetch;
    Le32 slot, offset, bytes;
};

// The data follows, and is added to the buffer.
struct DataIn {
    Type type = Type::data_in;
    uint8_t delivers;  // The buffer is to go to the host now.
    Le32 slot;
};

enum class Ending : uint8_t {
    status,
    unknown,  // A status too: the sender has no such login or mapping, and so none of its attentions.
    dropped,
    bounced,  // The sender does not own the disk, and has done nothing.
};

// With a status, the last data follows.
struct End {
    Type type = Type::end;
    Ending ending;
    uint8_t status, sense_bytes;
    Le32 slot;
    Le32 wanted_in_bytes, wanted_out_bytes;
    Le32 attentions;  // Those that the task has taken.
    SenseBuffer sense;
};

// The name follows.
struct Port {
    Type type = Type::port;
    uint8_t is_first;  // Forget the sender's earlier ones.
    Protocol protocol;
    Le16 relative_id;
};

// The initiator's name follows, and then the target port's.
struct Login {
    Type type = Type::login;
    Protocol protocol;
    Le16 relative_port, initiator_name_bytes;
    Le64 login, isid;
};

// `logout` and `reset_nexus`, for a login of the sender's; `evict`, with no request, for one of the
// receiver's.
struct AboutLogin {
    Type type;
    Le64 login, request;
};

struct Attention {
    Type type = Type::attention;
    Le64 login, disk;
    Le32 attentions;
};

enum class Reserver : uint8_t { none, at_sender, at_receiver };

// From the owner.
struct DiskState {
    Type type = Type::disk_state;
    uint8_t is_last;  // It is handing the disk over, and has forgotten the receiver's attentions.
    uint8_t write_through, descriptor_sense, write_protect;
    Reserver reserver;
    Le64 disk, login;
};

struct ResetDisk {
    Type type = Type::reset_disk;
    uint8_t whole_target;
    Le64 disk;
    Le64 request;        // Answered at once.
    Le64 quiet_request;  // Answered once the aborted tasks are gone.
};

// `sync` and `answer`.
struct Request {
    Type type;
    Le64 request;
};

// Since the sender's last such message.
struct ThrottleUse {
    Type type = Type::throttle_use;
    Le32 commands;
    Le64 throttle, bytes;
};

constexpr Le16 le16(uint64_t value) { return field_of<Le16>(value); }
constexpr Le32 le32(uint64_t value) { return field_of<Le32>(value); }
constexpr Le64 le64(uint64_t value) { return field_of<Le64>(value); }

}  // namespace svc::scsi::wire
