// The rules of persistent reservations (SPC-4, 5.13), on a plain value: no wire format, storage or task.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "drivers/scsi/sense.h"
#include "drivers/scsi/transport.h"

namespace svc::scsi {

inline constexpr size_t max_registrations = 2048;

// An initiator port and a target port, logged in or not.
struct NexusId {
    Protocol protocol = Protocol::iscsi;
    std::string name;
    uint64_t isid = 0;
    uint16_t relative_port = 0;

    InitiatorPort initiator() const { return {protocol, name, isid}; }
    auto operator<=>(const NexusId&) const = default;
};

// What a command needs, and what reservations leave to a nexus. Each includes those before it.
enum class Access : uint8_t {
    identify,  // Left by another's RESERVE.
    status,    // Left by Exclusive Access.
    read,      // Left by Write Exclusive.
    control,
    write,  // Write protection bars this too.
};

enum class ReservationType : uint8_t {
    none = 0,
    write_exclusive = 1,
    exclusive_access = 3,
    write_exclusive_registrants_only = 5,
    exclusive_access_registrants_only = 6,
    write_exclusive_all_registrants = 7,
    exclusive_access_all_registrants = 8,
};

// Null for a number that is no type.
const char* name_of(ReservationType type);

struct Reservations {
    bool for_registrants() const { return type >= ReservationType::write_exclusive_registrants_only; }
    bool held_by_all() const { return type >= ReservationType::write_exclusive_all_registrants; }
    bool is_held_by(const NexusId& nexus) const;
    // True if there is a reservation, and it does not restrict this nexus.
    bool admits(const NexusId& nexus) const;
    Access access_for(const NexusId& nexus) const;
    // 0 if there is no single holder.
    uint64_t holder_key() const { return holder ? keys.at(*holder) : 0; }

    bool operator==(const Reservations&) const = default;

    std::map<NexusId, uint64_t> keys;
    ReservationType type = ReservationType::none;
    std::optional<NexusId> holder;  // A registrant, unless nobody or all hold the reservation.
    uint32_t generation = 0;
    bool persistence_requested = false;  // APTPL. It is only reported: everything persists.
};

struct ReservationRequest {
    enum class Action : uint8_t {
        register_key,
        reserve,
        release,
        clear,
        preempt,
        preempt_and_abort,
        register_and_ignore,
        register_and_move,
    };

    Action action = Action::register_key;
    NexusId sender;
    ReservationType type = ReservationType::none;  // Also for a type or scope that is not valid.
    uint64_t key = 0;
    uint64_t action_key = 0;
    bool persist = false;
    bool unregister = false;
    std::vector<NexusId> siblings;  // The sender's initiator port on other target ports, for ALL_TG_PT.
    std::vector<NexusId> named;     // By SPEC_I_PT, or as the destination of a move.
};

// What must follow once the new state is durable.
struct ReservationOutcome {
    bool conflict = false;
    std::optional<Sense> error;
    std::multimap<NexusId, Attention> attentions;
    std::vector<NexusId> aborted;  // In order.
};

// After a conflict or an error, `state` must be thrown away.
ReservationOutcome apply(Reservations& state, const ReservationRequest& request);
ReservationOutcome clear(Reservations& state);

}  // namespace svc::scsi
