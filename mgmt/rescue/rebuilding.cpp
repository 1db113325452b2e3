#include "mgmt/rescue/rebuilding.h"

#include <unistd.h>

#include <ctime>
#include <fstream>

#include "cache/format.h"
#include "core/error.h"
#include "mgmt/events.h"
#include "mgmt/loss.h"
#include "mgmt/rescue/scribe.h"
#include "mgmt/text.h"

namespace svc::mgmt::rescue {
namespace {

// Past any serial that a newer copy, which was not found, has given out.
constexpr uint64_t serial_leap = uint64_t{1} << 32;

void put_into(Records& records, const StoreChange& change) {
    records[{std::string(change.kind), change.key}] = change.record.value();
}

// An image takes writes while no managed mdisk can take the marks that they cause, or the changes of role.
void doubt_kin_of_images(Rebuilding& rebuilding) {
    constexpr std::string_view reason =
        "it depends on an image, which may have been written while no copy could be";
    const Configuration& config = rebuilding.config;
    std::vector<uint64_t> sources;
    for (const auto& [id, vdisk] : config.vdisks.by_id()) {
        if (!vdisk.has_image()) continue;
        sources.push_back(vdisk.serial);
        if (vdisk.plan.copies.size() > 1 || vdisk.plan.replica)
            rebuilding.offline.emplace(vdisk.serial, reason);
    }
    std::multimap<uint64_t, uint64_t> targets;
    for (const auto& [id, map] : config.flash_maps.by_id())
        if (map.plan.is_link()) targets.emplace(map.plan.source, map.plan.target);
    while (!sources.empty()) {
        const uint64_t source = sources.back();
        sources.pop_back();
        while (const auto link = targets.extract(source)) {
            rebuilding.offline.emplace(link.mapped(), reason);
            sources.push_back(link.mapped());
        }
    }
}

// Only a group's own nodes write its marks.
void doubt_silent_groups(Rebuilding& rebuilding, const std::map<uint32_t, std::string>& lanes_found) {
    std::set<uint64_t> targets;
    for (const auto& [id, map] : rebuilding.config.flash_maps.by_id())
        if (map.plan.is_link()) targets.insert(map.plan.target);
    for (const auto& [id, vdisk] : rebuilding.config.vdisks.by_id())
        if (!lanes_found.contains(vdisk.node) && !lanes_found.contains(group::partner_of(vdisk.node)) &&
            (!vdisk.plan.is_simple() || targets.contains(vdisk.serial)))
            rebuilding.offline.emplace(vdisk.serial,
                                       "no node of its I/O group has left the state of its copies");
}

// A stale one would undo writes.
void check_dump(const std::string& path, const Survey& survey, const LocalFacts& facts) {
    if (survey.tag().clustered)
        throw Error(
            "a cluster cannot take up {}, as only etcd knew which cache was current; go on without it", path);
    cache::Header header{};
    std::ifstream file(path, std::ios::binary);
    if (!file) throw Error("cannot read {}: {}", path, errno_text(errno));
    if (!file.read(reinterpret_cast<char*>(&header), sizeof header))
        throw Error("{} is not a saved cache, or is cut short; give the old state_dir's cache.dump", path);
    header.verify(cache::Header::dump_magic, path);
    if (survey.has_stopped_cleanly() || header.id != facts.dirty_cache ||
        header.slices[0].committed < facts.cache_floor)
        throw Error(
            "{} is not of the last run that the mdisks know, so its data may be stale; go on without it",
            path);
}

// The start that follows finds the memory or the dump, or misses both, as after any crash.
void settle_cache(Rebuilding& rebuilding, const Survey& survey) {
    const std::map<uint32_t, std::string> found = survey.local_facts();
    LocalFacts facts = found.contains(1) ? parse_record<LocalFacts>(found.at(1)) : LocalFacts();
    const bool has_memory = ::access(facts.cache_path.c_str(), F_OK) == 0;
    const bool clustered = survey.tag().clustered;
    if (!rebuilding.dump_path.empty()) check_dump(rebuilding.dump_path, survey, facts);
    if (clustered) {
        for (const auto& [node, record] : found)
            facts.cache_had_ups |= parse_record<LocalFacts>(record).cache_had_ups;
        for (const auto& [node, profile] : rebuilding.config.profiles) facts.cache_had_ups |= profile.ups;
        facts.dirty_cache = 2;  // No cache has an even ID.
        if (has_memory) rebuilding.unused_cache_path = facts.cache_path;
    }
    if (survey.has_stopped_cleanly()) {
        facts.dirty_cache = 0;
        rebuilding.cache = "empty: the node had stopped cleanly";
    } else if (!rebuilding.dump_path.empty() || (has_memory && !clustered)) {
        rebuilding.cache = fmt::format("kept: its writes are taken up from {}",
                                       has_memory ? facts.cache_path : rebuilding.dump_path);
    } else {
        rebuilding.cache = fmt::format("lost{}: {}",
                                       clustered ? ", as only etcd knew which was current"
                                                 : ", unless -dump names the old state_dir's cache.dump",
                                       loss_text(facts.cache_had_ups));
        for (const auto& [id, vdisk] : rebuilding.config.vdisks.by_id())
            if (facts.cache_had_ups && vdisk.may_be_dirty())
                rebuilding.offline.emplace(vdisk.serial, "flushed writes may have been lost with the cache");
    }
    put_into(rebuilding.records, put(facts));
}

void settle_vdisk(Rebuilding& rebuilding, const Vdisk& vdisk) {
    if (rebuilding.offline.contains(vdisk.serial) || !vdisk.arrival_state.empty()) {
        Vdisk settled = vdisk;
        settled.corrupt |= rebuilding.offline.contains(vdisk.serial);
        settled.arrival_state.clear();  // Later reservations are lost, and these must not come back.
        put_into(rebuilding.records, put(settled));
    }
}

void restore_marks(Rebuilding& rebuilding) {
    for (const auto& [serial, record] : store_of(rebuilding.records)->load_by_key(marks_kind)) {
        const auto marks = parse_record<DiskState>(record);
        const Vdisk* vdisk = rebuilding.config.vdisk_or_retiree(serial);
        if (vdisk != nullptr && vdisk->tenure == marks.serial)
            put_into(rebuilding.records, put(DiskState{group::marks_key(vdisk->tenure), marks.bytes}));
        else
            rebuilding.records.erase({std::string(marks_kind), serial});
    }
}

Event recovery_event(const Rebuilding& rebuilding, const Survey& survey) {
    const int64_t now = std::time(nullptr);
    return {.serial = 1,
            .id = system_recovered.id,
            .object_type = "node",
            .first_time = now,
            .last_time = now,
            .description = fmt::format("{}: from {}{}{}", system_recovered.summary, survey.source(),
                                       rebuilding.doubts.empty() ? "" : ", which may be outdated: ",
                                       rebuilding.doubts.empty() ? "" : rebuilding.doubts.front())};
}

}  // namespace

Configuration configuration_in(const Survey& survey, const Records& records) {
    for (const Copy& copy : survey.copies())
        if (copy.is_too_new) throw Error("{} was written by a newer svcnode; run that one", copy.name());
    if (records.empty())
        throw Error(
            "no whole copy of the configuration is on the {} mdisk(s) found; bring the others back, or give "
            "recoversystem a backup with -file",
            survey.members().size());
    for (const auto& [name, record] : records)
        if (std::ranges::count(copied_kinds(), name.first) == 0)
            throw Error("{} has {} records, which this svcnode does not know; run the newer svcnode",
                        survey.source(), name.first);
    return Configuration(*store_of(records));
}

// A change needs only one mdisk, and any managed one may have stood in for the usual three.
std::vector<std::string> doubts_about(const Survey& survey, const Configuration& config) {
    std::vector<std::string> doubts;
    for (const auto& [id, mdisk] : config.mdisks.by_id())
        if (mdisk.disk.mode == backend::MdiskMode::managed && !survey.members().contains(mdisk.serial))
            doubts.push_back(fmt::format("the mdisk {} ({}) is missing, or has lost its label", mdisk.name,
                                         mdisk.disk.identity));
    for (const auto& [serial, disk] : survey.members())
        if (serial >= config.system.next_serial)
            doubts.push_back(fmt::format("{} was labelled after the newest copy was written", disk->name));
    for (const Copy& copy : survey.copies()) {
        const Mdisk* mdisk = config.mdisks.find(copy.disk->label.serial);
        const bool is_being_erased =
            mdisk != nullptr && mdisk->awaits_release() && !copy.head.is(Tag::Kind::head);
        if (survey.hides_news(copy) && !is_being_erased)
            doubts.push_back(fmt::format("{} may have been newer, but {}", copy.name(), copy.damage));
    }
    if (!survey.is_confirmed()) doubts.emplace_back("nothing on the mdisks shows that the backup is current");
    return doubts;
}

Rebuilding::Rebuilding(const Survey& survey, std::string its_dump_path)
    : records(survey.records()),
      config(configuration_in(survey, records)),
      dump_path(std::move(its_dump_path)),
      doubts(doubts_about(survey, config)) {
    for (const auto& [id, vdisk] : config.vdisks.by_id()) {
        if (vdisk.corrupt) offline.emplace(vdisk.serial, "it was waiting for recovervdisk already");
        if (!doubts.empty()) offline.emplace(vdisk.serial, "the configuration may be outdated");
    }
    settle_cache(*this, survey);
    doubt_kin_of_images(*this);
    doubt_silent_groups(*this, survey.local_facts());
    for (const auto& [id, vdisk] : config.vdisks.by_id()) settle_vdisk(*this, vdisk);
    restore_marks(*this);

    // By the clock too, so that it outranks copies that were not found, even of an earlier recovery.
    const uint64_t era = std::max<uint64_t>(survey.latest_era() + 1, std::time(nullptr));
    const uint64_t next_serial = config.system.next_serial + (doubts.empty() ? 0 : serial_leap);
    put_into(records, put(System{config.system.id, next_serial, era << 32}));
    put_into(records, put(recovery_event(*this, survey)));
}

}  // namespace svc::mgmt::rescue
