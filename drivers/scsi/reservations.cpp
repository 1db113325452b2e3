#include "drivers/scsi/reservations.h"

#include <algorithm>

namespace svc::scsi {

namespace {

using Action = ReservationRequest::Action;
using Outcome = ReservationOutcome;
using Request = ReservationRequest;

constexpr Sense invalid_type = sense::invalid_field_in_cdb(2);
constexpr Sense invalid_action_key = sense::invalid_field_in_parameters(8);
constexpr Sense invalid_flags = sense::invalid_field_in_parameters(20);
constexpr Sense invalid_transport_id = sense::invalid_field_in_parameters(24);

Outcome conflict() { return {.conflict = true}; }

void tell_registrants(const Reservations& state, Attention attention, Outcome& outcome) {
    for (const auto& [nexus, key] : state.keys) outcome.attentions.emplace(nexus, attention);
}

void establish(Reservations& state, const NexusId& holder, ReservationType type) {
    state.type = type;
    state.holder = state.held_by_all() ? std::nullopt : std::optional(holder);
}

void end_reservation(Reservations& state, Outcome& outcome) {
    if (state.for_registrants()) tell_registrants(state, Attention::reservations_released, outcome);
    state.type = ReservationType::none;
    state.holder.reset();
}

void end_reservation_if_orphaned(Reservations& state, Outcome& outcome) {
    if (state.holder ? !state.keys.contains(*state.holder) : state.keys.empty())
        end_reservation(state, outcome);
}

Outcome register_key(Reservations& state, const Request& request) {
    const bool registered = state.keys.contains(request.sender);
    if (request.action == Action::register_key) {
        const auto differs = [&](const NexusId& nexus) {
            const auto found = state.keys.find(nexus);
            return found != state.keys.end() && found->second != request.key;
        };
        if (registered ? differs(request.sender) : request.key != 0) return conflict();
        if (std::ranges::any_of(request.siblings, differs)) return conflict();
    }
    if (registered && !request.named.empty()) return {.error = invalid_flags};
    for (const NexusId& nexus : request.named)
        if (state.keys.contains(nexus)) return {.error = invalid_transport_id};

    const auto set_key = [&](const NexusId& nexus) {
        if (request.action_key == 0)
            state.keys.erase(nexus);
        else
            state.keys[nexus] = request.action_key;
    };
    set_key(request.sender);
    std::ranges::for_each(request.siblings, set_key);
    std::ranges::for_each(request.named, set_key);
    if (registered || request.action_key != 0) state.persistence_requested = request.persist;
    ++state.generation;
    Outcome outcome;
    end_reservation_if_orphaned(state, outcome);
    return outcome;
}

Outcome reserve(Reservations& state, const Request& request) {
    if (request.type == ReservationType::none) return {.error = invalid_type};
    if (state.type == ReservationType::none) establish(state, request.sender, request.type);
    return {.conflict = !state.is_held_by(request.sender) || state.type != request.type};
}

Outcome release(Reservations& state, const Request& request) {
    if (!state.is_held_by(request.sender)) return {};
    if (state.type != request.type) return {.error = sense::invalid_release};
    Outcome outcome;
    end_reservation(state, outcome);
    return outcome;
}

Outcome preempt(Reservations& state, const Request& request) {
    const bool everyone = request.action_key == 0;
    if (everyone && !state.held_by_all()) return {.error = invalid_action_key};
    const bool takes_over = everyone || request.action_key == state.holder_key();
    if (takes_over && request.type == ReservationType::none) return {.error = invalid_type};

    std::vector<NexusId> victims;
    for (const auto& [nexus, key] : state.keys)
        if (everyone ? nexus != request.sender : key == request.action_key) victims.push_back(nexus);
    if (victims.empty() && !everyone) return conflict();

    Outcome outcome;
    for (const NexusId& victim : victims) {
        if (takes_over && victim == request.sender) continue;
        state.keys.erase(victim);
        outcome.attentions.emplace(victim, Attention::registrations_preempted);
    }
    if (takes_over) {
        if (state.type != request.type) tell_registrants(state, Attention::reservations_released, outcome);
        establish(state, request.sender, request.type);
    }
    end_reservation_if_orphaned(state, outcome);
    if (request.action == Action::preempt_and_abort) outcome.aborted = std::move(victims);
    ++state.generation;
    return outcome;
}

Outcome register_and_move(Reservations& state, const Request& request) {
    if (state.holder != request.sender) return conflict();
    if (request.action_key == 0) return {.error = invalid_action_key};
    if (request.named.size() != 1 || request.named[0] == request.sender)
        return {.error = invalid_transport_id};
    state.keys[request.named[0]] = request.action_key;
    state.holder = request.named[0];
    if (request.unregister) state.keys.erase(request.sender);
    state.persistence_requested = request.persist;
    ++state.generation;
    return {};
}

Outcome perform(Reservations& state, const Request& request) {
    if (request.action == Action::register_key || request.action == Action::register_and_ignore)
        return register_key(state, request);
    const auto own = state.keys.find(request.sender);
    if (own == state.keys.end() || own->second != request.key) return conflict();
    switch (request.action) {
        case Action::reserve: return reserve(state, request);
        case Action::release: return release(state, request);
        case Action::clear: return clear(state);
        case Action::register_and_move: return register_and_move(state, request);
        default: return preempt(state, request);
    }
}

}  // namespace

const char* name_of(ReservationType type) {
    using enum ReservationType;
    switch (type) {
        case none: return "none";
        case write_exclusive: return "write_exclusive";
        case exclusive_access: return "exclusive_access";
        case write_exclusive_registrants_only: return "write_exclusive_registrants_only";
        case exclusive_access_registrants_only: return "exclusive_access_registrants_only";
        case write_exclusive_all_registrants: return "write_exclusive_all_registrants";
        case exclusive_access_all_registrants: return "exclusive_access_all_registrants";
    }
    return nullptr;
}

bool Reservations::is_held_by(const NexusId& nexus) const {
    return held_by_all() ? keys.contains(nexus) : holder == nexus;
}

bool Reservations::admits(const NexusId& nexus) const {
    return for_registrants() ? keys.contains(nexus) : holder == nexus;
}

Access Reservations::access_for(const NexusId& nexus) const {
    using enum ReservationType;
    if (type == none || admits(nexus)) return Access::write;
    const bool readable = type == write_exclusive || type == write_exclusive_registrants_only ||
                          type == write_exclusive_all_registrants;
    return readable ? Access::read : Access::status;
}

ReservationOutcome apply(Reservations& state, const ReservationRequest& request) {
    Outcome outcome = perform(state, request);
    if (state.keys.size() > max_registrations) return {.error = sense::insufficient_registration_resources};
    outcome.attentions.erase(request.sender);
    return outcome;
}

ReservationOutcome clear(Reservations& state) {
    Outcome outcome;
    tell_registrants(state, Attention::reservations_preempted, outcome);
    state = {.generation = state.generation + 1, .persistence_requested = state.persistence_requested};
    return outcome;
}

}  // namespace svc::scsi
