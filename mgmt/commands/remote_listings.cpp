// The state of remote copies, which is made from what both systems say, and its listings.
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

// A group is in the first of these that any of its relationships is in.
constexpr std::array<std::string_view, 9> states{
    "inconsistent_disconnected", "consistent_disconnected", "idling_disconnected", "idling",
    "inconsistent_stopped",      "inconsistent_copying",    "consistent_stopped",  "consistent_copying",
    "consistent_synchronized"};

bool is_synchronized(const Pairing& pairing) { return pairing.state() == states.back(); }

void ask_partner(Job& job, uint64_t partner, std::span<Pairing*> pairings) {
    Order order;
    for (const Pairing* pairing : pairings) order.keys.push_back(pairing->record.key);
    std::vector<Side> sides(pairings.size());
    std::string silence;
    try {
        sides = order_there(job, partner, order);
    } catch (const Error& error) {
        silence = error.what();
    }
    // After the other side, so that a secondary is never shown as older than its primary knows it to be.
    const std::vector<Side> own = order_here(job, partner, order);
    for (size_t i = 0; i < pairings.size(); ++i) {
        Pairing& pairing = *pairings[i];
        pairing.here = own[i];
        pairing.there = sides[i];
        if (pairing.is_connected()) continue;
        pairing.silence = !silence.empty()
                              ? silence
                              : fmt::format("The system {} has no side of {}; use rmrcrelationship",
                                            partner_name(job, partner), pairing.record.name);
    }
}

// No later than the instant that the secondary shows, in milliseconds; or 0.
int64_t freeze_time(const Pairing& pairing) {
    const Side* secondary = pairing.side_that_is(RemoteRole::secondary);
    const Side* primary = pairing.side_that_is(RemoteRole::primary);
    if (secondary == nullptr ? pairing.is_connected() || primary == nullptr : !secondary->replica.consistent)
        return 0;
    const int64_t stored = secondary != nullptr ? secondary->replica.freeze_time : 0;
    return std::max(stored, primary != nullptr ? primary->facts.freeze_time : 0);
}

std::string freeze_time_text(int64_t milliseconds) {
    return milliseconds == 0 ? "" : timestamp_text(milliseconds / 1000, "%Y/%m/%d/%H/%M/%S");
}

std::string trouble_of(const Pairing& pairing) {
    if (pairing.here.replica.removing) return "it is being removed";
    if (pairing.here.replica.yielding || pairing.there.replica.yielding)
        return "the primary takes no writes, as a switch is under way; if that was cut short, run it again";
    if (!pairing.is_connected()) return pairing.silence;
    if (std::string mismatch = pairing.mismatch(); !mismatch.empty()) return mismatch;
    const Side* primary = pairing.side_that_is(RemoteRole::primary);
    if (primary == nullptr && pairing.state() != "idling")
        return "neither side is the primary; run the last command again, or start it with -primary";
    return pairing.is_running() ? primary->facts.trouble : "";
}

std::string_view primary_text(const Pairing& pairing) {
    const Side* primary = pairing.side_that_is(RemoteRole::primary);
    if (!pairing.is_connected() && pairing.here.is(RemoteRole::secondary)) primary = &pairing.there;
    if (primary == nullptr || pairing.state() == "idling") return "";
    return (primary == &pairing.here) == pairing.record.is_master ? "master" : "aux";
}

std::string_view status_of(const Pairing& pairing) {
    for (const Side* side : {&pairing.here, &pairing.there})
        if (side->replica && !side->online)
            return side->is(RemoteRole::secondary) ? "secondary_offline" : "primary_offline";
    return "online";
}

struct Place {
    std::string id;
    std::string name;
};

Place place_of(const Job& job, uint64_t partner, bool is_here) {
    return {fmt::format("{:016X}", is_here ? job.config.system.id : partner),
            is_here ? job.settings.system_name : partner_name(job, partner)};
}

// What a relationship and a group both have, by the member that is furthest behind.
void add_course(Row& row, const std::vector<const Pairing*>& members, bool is_migration = false) {
    const Pairing none;
    const auto rank = [](const Pairing* each) { return std::ranges::find(states, each->state()); };
    const Pairing& worst = members.empty() ? none : **std::ranges::min_element(members, {}, rank);
    const auto if_any = [&](std::string_view text) { return members.empty() ? "" : text; };
    int64_t frozen_at = freeze_time(worst);
    std::string_view status = "online";
    std::string trouble;
    for (const Pairing* member : members) {
        frozen_at = std::min(frozen_at, freeze_time(*member));
        if (status == "online") status = status_of(*member);
        if (trouble.empty()) trouble = trouble_of(*member);
    }
    const Side* primary = worst.side_that_is(RemoteRole::primary);
    const bool is_level = is_synchronized(worst);
    const uint32_t period = worst.here.replica.cycle_seconds;
    const int64_t tenths = is_level ? 0 : (std::max<int64_t>(wall_milliseconds() - frozen_at, 0) + 99) / 100;
    row.add("primary", primary_text(worst))
        .add("state", members.empty() ? "empty" : worst.state())
        .add("progress", is_level || !worst.is_running() ? "" : std::to_string(primary->facts.progress))
        .add("freeze_time", is_level ? "" : freeze_time_text(frozen_at))
        .add("status", if_any(status))
        .add("sync", "")
        .add("copy_type", members.empty() ? "empty_group"
                          : period != 0   ? "global"
                          : is_migration  ? "migration"
                                          : "metro")
        .add("cycling_mode", period != 0 ? "multi" : "")
        .add("cycle_period_seconds", period != 0 ? period : default_cycle_seconds)
        .add("copy_age_seconds", frozen_at == 0 ? "" : fmt::format("{}.{}", tenths / 10, tenths % 10))
        .add("sent_bytes", primary != nullptr ? std::to_string(primary->facts.sent_bytes) : "")
        .add("detail", trouble);
}

void add_label(Row& row, std::string_view id, std::string_view name, const Object& object) {
    row.add(id, object.serial != 0 ? id_text(&object) : "").add(name, object.name);
}

Row relationship_row(const Job& job, const Pairing& pairing) {
    const Relationship& record = pairing.record;
    const uint64_t partner = pairing.here.replica.partner;
    const Side far = pairing.is_connected()
                         ? pairing.there
                         : Side{.vdisk = record.far_vdisk, .change_vdisk = record.far_change_vdisk};
    const Side& master = record.is_master ? pairing.here : far;
    const Side& aux = record.is_master ? far : pairing.here;
    const Place master_place = place_of(job, partner, record.is_master);
    const Place aux_place = place_of(job, partner, !record.is_master);
    const RemoteGroup* group = job.config.remote_group_with(pairing.here.replica.set);
    Row row;
    row.add("id", record.id).add("name", record.name);
    row.add("master_cluster_id", master_place.id).add("master_cluster_name", master_place.name);
    add_label(row, "master_vdisk_id", "master_vdisk_name", master.vdisk);
    row.add("aux_cluster_id", aux_place.id).add("aux_cluster_name", aux_place.name);
    add_label(row, "aux_vdisk_id", "aux_vdisk_name", aux.vdisk);
    row.add("consistency_group_id", id_text(group)).add("consistency_group_name", name_text(group));
    row.add("bg_copy_priority", 50);
    add_label(row, "master_change_vdisk_id", "master_change_vdisk_name", master.change_vdisk);
    add_label(row, "aux_change_vdisk_id", "aux_change_vdisk_name", aux.change_vdisk);
    add_course(row, {&pairing}, record.is_migration);
    return row;
}

Reply lsrcrelationship(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Pairing& pairing : pairings_of(job, chosen(job.config.relationships, arguments)))
        rows.push_back(relationship_row(job, pairing));
    if (rows.empty() && arguments.operand())
        throw Refusal(Code::no_such_object, "The relationship {} does not exist", arguments.object());
    return listing(arguments, std::move(rows));
}

Row group_row(const Job& job, const RemoteGroup& group, const std::vector<const Pairing*>& members,
              bool detailed) {
    const bool is_master = members.empty() ? group.is_master : members.front()->record.is_master;
    const Place master = place_of(job, group.partner, is_master);
    const Place aux = place_of(job, group.partner, !is_master);
    Row row;
    row.add("id", group.id).add("name", group.name);
    row.add("master_cluster_id", master.id).add("master_cluster_name", master.name);
    row.add("aux_cluster_id", aux.id).add("aux_cluster_name", aux.name);
    row.add("relationship_count", members.size());
    add_course(row, members);
    if (!detailed) return row;
    row.group_name = "relationships";
    for (const Pairing* member : members)
        row.group.emplace_back().add("RC_rel_id", member->record.id).add("RC_rel_name", member->record.name);
    return row;
}

Reply lsrcconsistgrp(Job& job, const Arguments& arguments) {
    std::vector<const Relationship*> relationships;
    for (const RemoteGroup* group : chosen(job.config.remote_groups, arguments))
        for (const Relationship* member : members_of(job, group->key)) relationships.push_back(member);
    const std::vector<Pairing> pairings = pairings_of(job, relationships);
    std::map<uint64_t, std::vector<const Pairing*>> members;
    for (const Pairing& pairing : pairings) members[pairing.here.replica.set].push_back(&pairing);
    std::vector<Row> rows;
    for (const RemoteGroup* group : chosen(job.config.remote_groups, arguments))
        rows.push_back(group_row(job, *group, members[group->key], wants_details(arguments)));
    return listing(arguments, std::move(rows));
}

// A copy that cycles has, once a cycle has ended since it was started.
bool has_caught_up(const Pairing& pairing) {
    if (pairing.state() != "consistent_copying" || pairing.here.replica.cycle_seconds == 0)
        return is_synchronized(pairing);
    return pairing.side_that_is(RemoteRole::primary)->facts.freeze_time != 0;
}

}  // namespace

const Side* Pairing::side_that_is(RemoteRole role) const {
    if (here.is(role) == there.is(role)) return nullptr;
    return here.is(role) ? &here : &there;
}

bool Pairing::is_running() const {
    return side_that_is(RemoteRole::primary) != nullptr && side_that_is(RemoteRole::secondary) != nullptr &&
           here.replica.running && there.replica.running;
}

std::string_view Pairing::state() const {
    const Side& secondary = here.is(RemoteRole::secondary) ? here : there;
    if (!secondary.is(RemoteRole::secondary)) return is_connected() ? "idling" : "idling_disconnected";
    const bool is_whole = secondary.replica.consistent;
    if (!is_connected()) return is_whole ? "consistent_disconnected" : "inconsistent_disconnected";
    if (!is_running()) return is_whole ? "consistent_stopped" : "inconsistent_stopped";
    if (!is_whole) return "inconsistent_copying";
    const bool is_level =
        side_that_is(RemoteRole::primary)->facts.is_synchronized && !secondary.replica.frozen;
    return is_level ? "consistent_synchronized" : "consistent_copying";
}

std::string Pairing::mismatch() const {
    if (here.replica.removing || there.replica.removing)
        return "one side is being removed; run rmrcrelationship";
    if (here.replica.set != there.replica.set || here.set_size != there.set_size)
        return "the systems disagree about its consistency group; run the last change to that again";
    if ((here.replica.cycle_seconds == 0) != (there.replica.cycle_seconds == 0))
        return "only one side is synchronous; change it again with -metro or -global";
    if (here.sectors != there.sectors) return "only one side has grown; run expandvdisksize again";
    return "";
}

std::vector<Pairing> pairings_of(Job& job, const std::vector<const Relationship*>& relationships) {
    std::vector<Pairing> pairings;
    pairings.reserve(relationships.size());
    std::map<uint64_t, std::vector<Pairing*>> by_partner;
    for (const Relationship* relationship : relationships)
        by_partner[job.catalog().plan(relationship->vdisk).replica.partner].push_back(
            &pairings.emplace_back(*relationship));
    for (auto& [partner, all] : by_partner)
        for (size_t first = 0; first < all.size(); first += sides_an_order)
            ask_partner(job, partner,
                        std::span(all).subspan(first, std::min(sides_an_order, all.size() - first)));
    std::erase_if(pairings, [](const Pairing& pairing) { return !pairing.here.replica; });
    return pairings;
}

std::vector<Progress> remote_copies(Job& job, const Followed& followed) {
    std::vector<const Relationship*> relationships;
    for (const auto& [id, relationship] : job.config.relationships.by_id())
        if (followed.empty() || followed.contains(relationship.serial))
            relationships.push_back(&relationship);
    std::vector<Progress> list;
    for (const Pairing& pairing : pairings_of(job, relationships)) {
        const bool is_stopped =
            pairing.is_connected() ? !pairing.is_running() : !pairing.here.replica.running;
        if (has_caught_up(pairing) || (is_stopped && followed.empty())) continue;
        const Side* primary = pairing.side_that_is(RemoteRole::primary);
        Progress& progress =
            list.emplace_back(Progress::at(pairing.record, primary != nullptr ? primary->facts.progress : 0,
                                           pairing.here.sectors * sector_bytes));
        if (is_stopped)
            progress.fail("it has been stopped");
        else if (std::string trouble = trouble_of(pairing); !trouble.empty())
            progress.pause(std::move(trouble));
    }
    return list;
}

std::vector<Command> remote_listings() {
    return {{"lsrcrelationship",
             "List relationships, or show one. `copy_age_seconds` is the most that the secondary lags, and "
             "`detail` "
             "says what stands in the way.",
             Role::monitor,
             {},
             {"RELATIONSHIP", Need::optional},
             lsrcrelationship},
            {"lsrcconsistgrp",
             "List remote copy consistency groups, or show one with its relationships.",
             Role::monitor,
             {},
             {"GROUP", Need::optional},
             lsrcconsistgrp}};
}

}  // namespace svc::mgmt
