// PERSISTENT RESERVE IN and OUT, and the older RESERVE and RELEASE. A change takes effect, and gets its
// status, only once it is durable.
#include "drivers/scsi/commands.h"
#include "drivers/scsi/inventory.h"
#include "drivers/scsi/transport_id.h"

namespace svc::scsi {

namespace {

using Action = ReservationRequest::Action;

struct ListHeader {
    Be32 generation;
    Be32 length;
};

struct ReservationDescriptor {
    Be64 key;
    std::array<uint8_t, 5> reserved;
    ReservationType type;
    Be16 obsolete;
};
static_assert(sizeof(ReservationDescriptor) == 16);

struct StatusDescriptor {
    Be64 key;
    Be32 reserved_8;
    uint8_t holder;
    ReservationType type;
    Be32 reserved_14;
    Be16 relative_port;
    Be32 transport_id_bytes;
};
static_assert(sizeof(StatusDescriptor) == 24);

struct Capabilities {
    Be16 length = be16(8);
    uint8_t features = 0x1d;  // Compatible RESERVE handling, SPEC_I_PT, ALL_TG_PT and APTPL.
    uint8_t flags;
    Be16 types = be16(0xea01);  // All six.
    Be16 reserved;
};

template <void (*add_entries)(const Reservations&, Composer&)>
void report_list(const Execution& command, Composer& out) {
    const Reservations& state = command.disk().reservations();
    out.add(ListHeader{be32(state.generation)});
    add_entries(state, out);
    out.set_length<Be32>(offsetof(ListHeader, length));
}

void add_keys(const Reservations& state, Composer& out) {
    for (const auto& [nexus, key] : state.keys) out.add(be64(key));
}

void add_reservation(const Reservations& state, Composer& out) {
    if (state.type != ReservationType::none)
        out.add(ReservationDescriptor{.key = be64(state.holder_key()), .type = state.type});
}

void add_full_status(const Reservations& state, Composer& out) {
    for (const auto& [nexus, key] : state.keys) {
        const size_t start = out.size();
        const bool holds = state.is_held_by(nexus);
        out.add(StatusDescriptor{.key = be64(key),
                                 .holder = holds,
                                 .type = holds ? state.type : ReservationType::none,
                                 .relative_port = be16(nexus.relative_port)});
        add_transport_id(out, nexus.initiator());
        out.set_length<Be32>(start + offsetof(StatusDescriptor, transport_id_bytes));
    }
}

void report_capabilities(const Execution& command, Composer& out) {
    // The type mask is valid, and Write Exclusive lets MODE SENSE and its like through.
    constexpr uint8_t flags = 0xb0;
    out.add(Capabilities{
        .flags = static_cast<uint8_t>(flags | command.disk().reservations().persistence_requested)});
}

struct BasicParameters {
    Be64 key, action_key;
    Be32 obsolete_16;
    uint8_t flags;
    Be24 obsolete_21;
};

struct MoveParameters {
    Be64 key, action_key;
    uint8_t reserved, flags;
    Be16 relative_port;
    Be32 transport_id_bytes;
};
static_assert(sizeof(BasicParameters) == 24 && sizeof(MoveParameters) == 24);

constexpr uint8_t persist_flag = 0x01;

// Adds the nexuses that the next TransportID names on `ports`. An iSCSI name with no ISID stands for those
// of its ports that are logged in there. False if it names none.
bool take_named(const Inventory& inventory, Bytes& ids, const std::vector<TargetPort>& ports,
                std::vector<NexusId>& named) {
    const std::optional<TransportId> id = take_transport_id(ids);
    if (!id) return false;
    const InitiatorPort& initiator = id->port;
    const auto host = inventory.host_by_port.find({initiator.protocol, initiator.name});
    const size_t before = named.size();
    for (const TargetPort& port : ports) {
        if (port.protocol != initiator.protocol) continue;
        if (id->names_one_port) {
            named.push_back({initiator.protocol, initiator.name, initiator.isid, port.relative_id});
        } else if (host != inventory.host_by_port.end()) {
            for (const ItNexus& login : host->second->logins)
                if (login.id().name == initiator.name && login.id().relative_port == port.relative_id)
                    named.push_back(login.id());
        }
    }
    return named.size() > before;
}

// These return why the parameters are refused, if they are.
std::optional<Sense> parse_move(const Execution& command, ReservationRequest& request) {
    const Inventory& inventory = command.inventory();
    const auto parameters = struct_at<MoveParameters>(command.parameters());
    request.persist = (parameters.flags & persist_flag) != 0;
    request.unregister = (parameters.flags & 0x02) != 0;
    const auto port = inventory.ports.find(parameters.relative_port.get());
    if (port == inventory.ports.end())
        return sense::invalid_field_in_parameters(offsetof(MoveParameters, relative_port));
    Bytes id = command.parameters().subspan(sizeof parameters);
    if (parameters.transport_id_bytes.get() > id.size()) return sense::parameter_list_length_error;
    id = id.first(parameters.transport_id_bytes.get());
    if (!take_named(inventory, id, {port->second}, request.named))
        return sense::invalid_field_in_parameters(sizeof parameters);
    return std::nullopt;
}

std::optional<Sense> parse_basic(const Execution& command, ReservationRequest& request) {
    const Bytes list = command.parameters();
    const uint8_t flags = struct_at<BasicParameters>(list).flags;
    const bool names_initiators = (flags & 0x08) != 0;
    const bool on_all_ports = (flags & 0x04) != 0;
    request.persist = (flags & persist_flag) != 0;

    std::vector<TargetPort> ports{command.nexus().port()};
    for (const auto& [id, port] : command.inventory().ports) {
        if (!on_all_ports || id == request.sender.relative_port) continue;
        ports.push_back(port);
        if (port.protocol == request.sender.protocol)
            request.siblings.emplace_back(request.sender).relative_port = id;
    }
    if (!names_initiators) {
        if (list.size() != sizeof(BasicParameters)) return sense::parameter_list_length_error;
        return std::nullopt;
    }
    if (request.action != Action::register_key)
        return sense::invalid_field_in_parameters(offsetof(BasicParameters, flags));
    constexpr size_t ids_offset = sizeof(BasicParameters) + sizeof(Be32);
    const std::optional<Be32> length = read_struct<Be32>(list, sizeof(BasicParameters));
    if (!length || length->get() > list.size() - ids_offset) return sense::parameter_list_length_error;
    for (Bytes ids = list.subspan(ids_offset, length->get()); !ids.empty();)
        if (!take_named(command.inventory(), ids, ports, request.named))
            return sense::invalid_field_in_parameters(ids_offset);
    return std::nullopt;
}

// The status waits for the tasks that the outcome aborts.
void announce_and_respond(Execution& command, const ReservationOutcome& outcome, bool durable) {
    const Completion completion = command.inventory().completions.make([&command, durable] {
        if (!command.resume()) return;
        if (!durable) return command.fail(sense::internal_target_failure);
        command.confirm(succeed);
    });
    if (durable)
        command.disk().announce(outcome, completion, command.owes_status() ? &command.task() : nullptr);
}

void reserve_out_in_turn(Execution& command) {
    Disk& disk = command.disk();
    if (disk.reserver() != nullptr) return command.conflict();
    const auto keys = struct_at<BasicParameters>(command.parameters());
    const auto type = static_cast<ReservationType>(command.cdb[2]);  // The only scope is 0.
    ReservationRequest request{.action = static_cast<Action>(command.cdb.service_action()),
                               .sender = command.nexus().id(),
                               .type = name_of(type) != nullptr ? type : ReservationType::none,
                               .key = keys.key.get(),
                               .action_key = keys.action_key.get()};
    const auto parse = request.action == Action::register_and_move ? parse_move : parse_basic;
    if (const auto refusal = parse(command, request)) return command.fail(*refusal);

    SavedState next = disk.saved();
    ReservationOutcome outcome = apply(next.reservations, request);
    if (outcome.conflict) return command.conflict();
    if (outcome.error) return command.fail(*outcome.error);
    if (next == disk.saved()) return command.confirm(succeed);
    command.save(std::move(next), [&command, outcome = std::move(outcome)](bool durable) {
        announce_and_respond(command, outcome, durable);
    });
}

// While anyone is registered, RESERVE and RELEASE do nothing or conflict (SPC-4, 5.13.3).
bool yields_to_registrations(Execution& command) {
    const Reservations& state = command.disk().reservations();
    if (state.keys.empty()) return false;
    if (state.admits(command.nexus().id()))
        command.succeed();
    else
        command.conflict();
    return true;
}

void reserve_in_turn(Execution& command) {
    if (yields_to_registrations(command)) return;
    if (command.path()->access == Access::identify) return command.conflict();
    command.disk().set_reserver(command.path());
    command.confirm(succeed);
}

}  // namespace

void persistent_reserve_in(Execution& command) {
    constexpr auto by_service_action =
        std::to_array<Report>({report_list<add_keys>, report_list<add_reservation>, report_capabilities,
                               report_list<add_full_status>});
    if (command.disk().reserver() != nullptr) return command.conflict();
    command.reply(command.cdb.u16(7), by_service_action[command.cdb.service_action()]);
}

void persistent_reserve_out(Execution& command) {
    const uint32_t bytes = command.cdb.u32(5);
    if (bytes < sizeof(BasicParameters) || bytes > max_parameter_bytes)
        return command.fail(sense::parameter_list_length_error);
    command.receive_parameters(bytes, [](Execution& received) { received.take_turn(reserve_out_in_turn); });
}

void reserve(Execution& command) { command.take_turn(reserve_in_turn); }

void release(Execution& command) {
    if (yields_to_registrations(command)) return;
    if (command.disk().reserver() == command.path()) command.disk().set_reserver(nullptr);
    command.confirm(succeed);
}

}  // namespace svc::scsi
