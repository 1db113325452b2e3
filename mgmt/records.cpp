// The stored form of each record. Its keys are a format: changing one needs a new version in the store.
#include "mgmt/records.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/random.h"
#include "mgmt/archive.h"

namespace svc::mgmt {
namespace archive {

Archive& describe(Archive& field, Object& object) {
    return field("serial", object.serial)("id", object.id)("name", object.name);
}

void describe(Archive& field, System& system) {
    field("id", system.id)("next_serial", system.next_serial)("changes", system.changes);
    field.sparse("stretched_secret", system.stretched_secret);
}

void describe(Archive& field, LocalFacts& facts) {
    field.optional("srp_ports", facts.srp_ports).optional("dirty_cache", facts.dirty_cache);
    field.optional("cache_path", facts.cache_path).optional("cache_had_ups", facts.cache_had_ups);
    field.optional("cache_floor", facts.cache_floor);
}

void describe(Archive& field, NodeProfile::SrpPort& port) {
    field("address", port.address)("place", port.place);
}

void describe(Archive& field, NodeProfile& node) {
    field("serial", node.serial)("iscsi", node.iscsi)("iser", node.iser)("srp", node.srp);
    field("cache_bytes", node.cache_bytes)("ups", node.ups);
}

void describe(Archive& field, Mdisk& mdisk) {
    backend::MdiskRecord& disk = mdisk.disk;
    backend::Tuning& tuning = disk.tuning;
    describe(field, static_cast<Object&>(mdisk))("pool", mdisk.pool)("held_as", mdisk.held_as);
    field.optional("held_in", mdisk.held_in).sparse("emptying", mdisk.emptying);
    disk.serial = mdisk.serial;
    field("identity", disk.identity)("fingerprint", disk.fingerprint)("mode", disk.mode);
    field("sectors", disk.sectors)("extent_bytes", disk.extent_bytes);
    field("balancer", tuning.balancer)("merge", tuning.merge)("queue_depth", tuning.queue_depth);
    field("actuators", tuning.actuators)("inject", tuning.inject);
}

void describe(Archive& field, Pool& pool) {
    describe(field, static_cast<Object&>(pool))("extent_bytes", pool.extent_bytes)
        .sparse("warning", pool.warning);
}

void describe(Archive& field, vdisk::StripedRun::Member& member) {
    field("mdisk", member.mdisk)("first", member.first);
}

void describe(Archive& field, vdisk::StripedRun& run) { field("members", run.members)("rows", run.rows); }

void describe(Archive& field, vdisk::Era& era) { field("first_page", era.first_page)("stamp", era.stamp); }

void describe(Archive& field, vdisk::Thin& thin) {
    field("grain_sectors", thin.grain_sectors)("autoexpand", thin.autoexpand);
    field("buffer_sectors", thin.buffer_sectors)("warning_sectors", thin.warning_sectors);
    field.sparse("ceiling_id", thin.ceiling_id).sparse("ceiling", thin.ceiling);
}

void describe(Archive& field, vdisk::Placement& placement) {
    field("stamp", placement.stamp)("block_bytes", placement.block_bytes)("sectors", placement.sectors);
    field("extents", placement.extents)("map_chunks", placement.map_chunks);
    field.sparse("eras", placement.eras).sparse("thin", placement.thin);
}

void describe(Archive& field, vdisk::CopyPlan& copy) {
    field("id", copy.id)("number", copy.number)("pool", copy.pool)("extent_sectors", copy.extent_sectors);
    field("placement", copy.placement)("in_sync", copy.in_sync).sparse("image_mdisk", copy.image_mdisk);
    field.sparse("log", copy.log).sparse("log_is_first", copy.log_is_first).sparse("migrant", copy.migrant);
    field.sparse("successor", copy.successor).sparse("heir", copy.heir);
}

void describe(Archive& field, vdisk::Shed& shed) { field("revision", shed.revision)("what", shed.what); }

void describe(Archive& field, vdisk::Evacuation& evacuation) {
    field("from", evacuation.from)("to", evacuation.to)("to_pool", evacuation.to_pool);
    field("copy", evacuation.copy)("extents", evacuation.extents)("moved", evacuation.moved);
}

void describe(Archive& field, vdisk::Move& move) {
    field("id", move.id)("chunks", move.chunks)("from", move.from)("to", move.to);
    field("count", move.count)("cancelled", move.cancelled);
}

void describe(Archive& field, vdisk::Replica& replica) {
    field("key", replica.key)("set", replica.set)("partner", replica.partner)("role", replica.role);
    field("cycle_seconds", replica.cycle_seconds)("running", replica.running)("yielding", replica.yielding);
    field("consistent", replica.consistent)("freeze_time", replica.freeze_time)("frozen", replica.frozen);
    field("change_vdisk", replica.change_vdisk)("owns_change_vdisk", replica.owns_change_vdisk);
    field("snapshot_map", replica.snapshot_map)("restore_map", replica.restore_map);
    field("ticket", replica.ticket)("removing", replica.removing)("log", replica.log);
    field("region_sectors", replica.region_sectors)("log_is_first", replica.log_is_first);
}

void describe(Archive& field, vdisk::Plan& plan) {
    field("serial", plan.serial)("revision", plan.revision)("block_bytes", plan.block_bytes);
    field("sectors", plan.sectors)("copies", plan.copies).sparse("region_sectors", plan.region_sectors);
    field("sync_rate", plan.sync_rate)("migration_rate", plan.migration_rate);
    field.sparse("migration_paused", plan.migration_paused).sparse("evacuations", plan.evacuations);
    field.sparse("move", plan.move).sparse("shed", plan.shed).sparse("replica", plan.replica);
    field.sparse("incomplete", plan.incomplete).sparse("retired", plan.retired);
}

void describe(Archive& field, vdisk::FlashPlan& flash) {
    field("serial", flash.serial)("source", flash.source)("target", flash.target)("group", flash.group);
    field("grain_sectors", flash.grain_sectors)("rate", flash.rate)("clean_rate", flash.clean_rate);
    field("incremental", flash.incremental)("autodelete", flash.autodelete)("bitmap", flash.bitmap);
    field("phase", flash.phase)("prepared", flash.prepared)("run", flash.run);
    field("previous_run", flash.previous_run)("base_run", flash.base_run)("spoiled", flash.spoiled);
    field("refused", flash.refused)("restoring", flash.restoring)("anchor", flash.anchor);
    field("parent_vdisk", flash.parent_vdisk)("parent_map", flash.parent_map)("start_time", flash.start_time);
    field.sparse("controlled", flash.controlled).sparse("vital", flash.vital);
}

void describe(Archive& field, FlashMap& map) { describe(field, static_cast<Object&>(map))("plan", map.plan); }

void describe(Archive& field, FlashGroup& group) {
    describe(field, static_cast<Object&>(group))("autodelete", group.autodelete);
    field.sparse("start_time", group.start_time);
}

// Before there were plans, a vdisk's record held the fields of its one thick copy.
static vdisk::Plan read_sole_copy(Archive& field, uint64_t serial) {
    vdisk::CopyPlan copy{.id = serial};
    describe(field("pool", copy.pool)("image_mdisk", copy.image_mdisk), copy.placement);
    return {.serial = serial,
            .block_bytes = copy.placement.block_bytes,
            .sectors = copy.placement.sectors,
            .copies = {copy}};
}

void describe(Archive& field, Vdisk& vdisk) {
    describe(field, static_cast<Object&>(vdisk))("uid", vdisk.uid)("cached", vdisk.cached);
    field("weight", vdisk.weight)("corrupt", vdisk.corrupt);
    if (field.lacks("plan"))
        vdisk.plan = read_sole_copy(field, vdisk.serial);
    else
        field("plan", vdisk.plan);
    field.sparse("snapshot_of", vdisk.snapshot_of)
        .sparse("discarded", vdisk.discarded)
        .sparse("heirs", vdisk.heirs);
    field.sparse("open_to", vdisk.open_to);
    field.optional("draining", vdisk.draining).optional("node", vdisk.node).optional("tenure", vdisk.tenure);
    field.optional("moving_to", vdisk.moving_to).optional("arrival_state", vdisk.arrival_state);
    if (vdisk.tenure == 0) vdisk.tenure = vdisk.serial;
}

void describe(Archive& field, Retiree& retiree) {
    describe(field, static_cast<Vdisk&>(retiree));
    field("keep_data", retiree.keep_data);
    retiree.plan.retired = true;
}

void describe(Archive& field, Partnership& partnership) {
    describe(field, static_cast<Object&>(partnership))("system", partnership.system);
    field("addresses", partnership.addresses)("nodes", partnership.nodes)("stopped", partnership.stopped);
    field("stretched_secret", partnership.stretched_secret)("link_mbits", partnership.link_mbits);
    field("copy_percent", partnership.copy_percent);
    field.sparse("link1", partnership.links[0]).sparse("link2", partnership.links[1]);
}

void describe(Archive& field, Relationship& relationship) {
    describe(field, static_cast<Object&>(relationship))("key", relationship.key);
    field("vdisk", relationship.vdisk)("is_master", relationship.is_master);
    field("far_vdisk", relationship.far_vdisk)("far_change_vdisk", relationship.far_change_vdisk);
    field.sparse("is_migration", relationship.is_migration);
}

void describe(Archive& field, RemoteGroup& group) {
    describe(field, static_cast<Object&>(group))("key", group.key)("partner", group.partner);
    field("is_master", group.is_master);
}

void describe(Archive& field, scsi::HostPort& port) { field("protocol", port.protocol)("name", port.name); }

void describe(Archive& field, Host& host) {
    describe(field, static_cast<Object&>(host))("ports", host.ports)("cluster", host.cluster);
    field("chap_secret", host.chap.host)("target_chap_secret", host.chap.target);
}

void describe(Archive& field, Mapping& mapping) {
    field("serial", mapping.serial)("owner", mapping.owner)("vdisk", mapping.vdisk)("lun", mapping.lun);
}

void describe(Archive& field, Throttle& throttle) {
    describe(field, static_cast<Object&>(throttle))("target", throttle.target);
    field("iops", throttle.iops)("mib_per_second", throttle.mib_per_second);
}

void describe(Archive& field, UserGroup& group) {
    describe(field, static_cast<Object&>(group))("role", group.role);
}

void describe(Archive& field, User& user) {
    describe(field, static_cast<Object&>(user))("group", user.group)("password_hash", user.password_hash);
    field("locked", user.locked)("must_change_password", user.must_change_password);
    field("generation", user.generation);
}

void describe(Archive& field, DiskState& state) { field("serial", state.serial)("bytes", state.bytes); }

void describe(Archive& field, Event& event) {
    field("serial", event.serial)("id", event.id)("alert", event.alert)("fixed", event.fixed);
    field("object_type", event.object_type)("object", event.object)("description", event.description);
    field("first_time", event.first_time)("last_time", event.last_time)("count", event.count);
}

}  // namespace archive

std::array<uint8_t, 16> new_uid() {
    // NAA 6 and a locally administered company ID. The rest is random, so that not even a system that is
    // restored from a backup gives one out twice.
    std::array<uint8_t, 16> uid{0x60, 0x25, 0x35, 0x60};
    SystemRandom().fill(std::as_writable_bytes(std::span(uid).subspan(4)));
    return uid;
}

std::string uid_text(const Vdisk& vdisk) { return fmt::format("{:02X}", fmt::join(vdisk.uid, "")); }

bool Vdisk::has_image() const {
    return std::ranges::any_of(plan.copies,
                               [](const vdisk::CopyPlan& copy) { return copy.image_mdisk != 0; });
}

template <class T>
StoreChange put(const T& record) {
    return {T::kind, record.serial, archive::to_text(record)};
}

template <class T>
T parse_record(const std::string& text) {
    try {
        return archive::from_text<T>(text);
    } catch (const archive::Json::exception&) {
        // The library's own words may quote the record, and so a secret.
        throw Error(
            "a {} record of the database in state_dir is damaged; move state_dir aside, and run "
            "recoversystem or "
            "let the node join its cluster again",
            T::kind);
    }
}

LocalFacts load_local_facts(Store& store) {
    // A state_dir from before clusters has them in the system's record.
    for (const std::string_view kind : {LocalFacts::kind, System::kind})
        for (const std::string& text : store.load(kind)) return parse_record<LocalFacts>(text);
    return {};
}

#define SVC_RECORD(T)                      \
    template StoreChange put<T>(const T&); \
    template T parse_record<T>(const std::string&)
SVC_RECORD(LocalFacts);
SVC_RECORD(NodeProfile);
SVC_RECORD(Retiree);
SVC_RECORD(System);
SVC_RECORD(Mdisk);
SVC_RECORD(Pool);
SVC_RECORD(Vdisk);
SVC_RECORD(FlashMap);
SVC_RECORD(FlashGroup);
SVC_RECORD(Partnership);
SVC_RECORD(Relationship);
SVC_RECORD(RemoteGroup);
SVC_RECORD(Host);
SVC_RECORD(HostCluster);
SVC_RECORD(Mapping);
SVC_RECORD(Throttle);
SVC_RECORD(UserGroup);
SVC_RECORD(User);
SVC_RECORD(DiskState);
SVC_RECORD(Event);

}  // namespace svc::mgmt
