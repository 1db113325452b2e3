// Things that an admin should know of. Any layer raises them; management keeps them for `lseventlog`.
#pragma once

#include <cstdint>
#include <string>

namespace svc {

// Each layer defines its own kinds as constants. Scripts match on `id`, so one never changes its meaning:
// 1xxx management, 2xxx back end, 3xxx vdisk, 4xxx cache, 5xxx SCSI and transports.
struct EventKind {
    uint32_t id;
    bool alert;  // An alert stays unfixed until it is cleared; anything else is a message.
    const char* summary;
};

struct EventObject {
    enum class Type : uint8_t { node, mdisk, pool, vdisk, host };
    Type type = Type::node;
    uint64_t serial = 0;  // The number that is never reused, not the id that users see.
};

// Called on a shard or any other thread, and never blocks for long. Raising an alert that is still unfixed
// for that object only refreshes it.
class EventSink {
public:
    virtual ~EventSink() = default;
    virtual void raise(const EventKind& kind, EventObject object, std::string detail) = 0;
    virtual void clear(const EventKind& kind, EventObject object) = 0;
};

}  // namespace svc
