// The stored form of each record. Its keys are a format: changing one needs a new version in the store.
#include "mgmt/records.h"

#include <fmt/format.h>

#include <set>

#include "core/error.h"
#include "mgmt/archive.h"

namespace svc::mgmt {
namespace archive {

Archive& describe(Archive& field, Object& object) {
    return field("serial", object.serial)("id", object.id)("name", object.name);
}

void describe(Archive& field, System& system) {
    field("id", system.id)("next_serial", system.next_serial)("changes", system.changes);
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
    field.optional("held_in", mdisk.held_in);
    disk.serial = mdisk.serial;
    field("identity", disk.identity)("fingerprint", disk.fingerprint)("mode", disk.mode);
    field("sectors", disk.sectors)("extent_bytes", disk.extent_bytes);
    field("balancer", tuning.balancer)("merge", tuning.merge)("queue_depth", tuning.queue_depth);
    field("actuators", tuning.actuators)("inject", tuning.inject);
}

void describe(Archive& field, Pool& pool) {
    describe(field, static_cast<Object&>(pool))("extent_bytes", pool.extent_bytes);
}

void describe(Archive& field, vdisk::StripedRun::Member& member) {
    field("mdisk", member.mdisk)("first", member.first);
}

void describe(Archive& field, vdisk::StripedRun& run) { field("members", run.members)("rows", run.rows); }

void describe(Archive& field, Vdisk& vdisk) {
    vdisk::Placement& placement = vdisk.placement;
    describe(field, static_cast<Object&>(vdisk))("pool", vdisk.pool)("uid", vdisk.uid);
    field("image_mdisk", vdisk.image_mdisk)("cached", vdisk.cached);
    field("weight", vdisk.weight)("corrupt", vdisk.corrupt);
    field("stamp", placement.stamp)("block_bytes", placement.block_bytes)("sectors", placement.sectors);
    field("extents", placement.extents)("map_chunks", placement.map_chunks);
    field.optional("draining", vdisk.draining).optional("node", vdisk.node).optional("tenure", vdisk.tenure);
    field.optional("moving_to", vdisk.moving_to).optional("arrival_state", vdisk.arrival_state);
    if (vdisk.tenure == 0) vdisk.tenure = vdisk.serial;
}

void describe(Archive& field, Retiree& retiree) {
    describe(field, static_cast<Vdisk&>(retiree));
    field("keep_data", retiree.keep_data);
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

void describe(Archive& field, DiskState& state) { field("serial", state.serial)("bytes", state.bytes); }

void describe(Archive& field, Event& event) {
    field("serial", event.serial)("id", event.id)("alert", event.alert)("fixed", event.fixed);
    field("object_type", event.object_type)("object", event.object)("description", event.description);
    field("first_time", event.first_time)("last_time", event.last_time)("count", event.count);
}

}  // namespace archive

std::string uid_text(const Vdisk& vdisk) { return fmt::format("{:02X}", fmt::join(vdisk.uid, "")); }

std::vector<uint64_t> mdisks_under(const Vdisk& vdisk) {
    if (vdisk.image_mdisk != 0) return {vdisk.image_mdisk};
    std::set<uint64_t> serials;
    for (const vdisk::StripedRuns* runs : {&vdisk.placement.extents, &vdisk.placement.map_chunks})
        for (const vdisk::StripedRun& run : *runs)
            for (const auto& member : run.members) serials.insert(member.mdisk);
    return {serials.begin(), serials.end()};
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
        throw Error("a {} record of the database in state_dir is damaged; restore it from a backup", T::kind);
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
SVC_RECORD(Host);
SVC_RECORD(HostCluster);
SVC_RECORD(Mapping);
SVC_RECORD(Throttle);
SVC_RECORD(DiskState);
SVC_RECORD(Event);

}  // namespace svc::mgmt
