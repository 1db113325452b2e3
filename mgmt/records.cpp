// The stored form of each record. Its keys are a format: changing one needs a new version in the store.
#include "mgmt/records.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace svc::mgmt {
namespace {

using Json = nlohmann::json;

// Either writes or reads the fields that `describe` lists, so that the two cannot disagree.
class Archive {
public:
    Archive(Json& json, bool writing) : json_(json), writing_(writing) {}

    template <class T>
    Archive& operator()(const char* key, T& value) {
        Archive(writing_ ? json_[key] : json_.at(key), writing_).transfer(value);
        return *this;
    }

    template <class T>
    void transfer(T& value) {
        if constexpr (requires { describe(*this, value); })
            describe(*this, value);
        else if (writing_)
            json_ = value;
        else
            json_.get_to(value);
    }

    template <class T>
        requires std::is_class_v<T>
    void transfer(std::vector<T>& list) {
        if (writing_) json_ = Json::array();
        if (!writing_) list.resize(json_.size());
        for (size_t i = 0; i < list.size(); ++i) Archive(json_[i], writing_).transfer(list[i]);
    }

    // Secrets and paths are bytes, and a JSON string can hold only UTF-8.
    void transfer(std::string& text) {
        if (writing_) {
            const bool ascii =
                std::all_of(text.begin(), text.end(), [](unsigned char letter) { return letter < 0x80; });
            json_ = ascii ? Json(text) : Json(std::vector<uint8_t>(text.begin(), text.end()));
        } else if (json_.is_array()) {
            const auto bytes = json_.get<std::vector<uint8_t>>();
            text.assign(bytes.begin(), bytes.end());
        } else {
            json_.get_to(text);
        }
    }

private:
    Json& json_;
    bool writing_;
};

Archive& describe(Archive& field, Object& object) {
    return field("serial", object.serial)("id", object.id)("name", object.name);
}

void describe(Archive& field, System& system) {
    field("id", system.id)("next_serial", system.next_serial)("changes", system.changes);
    field("srp_ports", system.srp_ports)("dirty_cache", system.dirty_cache);
    field("cache_path", system.cache_path)("cache_had_ups", system.cache_had_ups);
}

void describe(Archive& field, Mdisk& mdisk) {
    backend::MdiskRecord& disk = mdisk.disk;
    backend::Tuning& tuning = disk.tuning;
    describe(field, static_cast<Object&>(mdisk))("pool", mdisk.pool)("held_as", mdisk.held_as);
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
}

void describe(Archive& field, scsi::HostPort& port) { field("protocol", port.protocol)("name", port.name); }

void describe(Archive& field, Host& host) {
    describe(field, static_cast<Object&>(host))("ports", host.ports)("cluster", host.cluster);
    field("chap_secret", host.chap.host)("target_chap_secret", host.chap.target);
}

void describe(Archive& field, Mapping& mapping) {
    field("serial", mapping.serial)("owner", mapping.owner)("vdisk", mapping.vdisk)("lun", mapping.lun);
}

void describe(Archive& field, DiskState& state) { field("serial", state.serial)("bytes", state.bytes); }

void describe(Archive& field, Event& event) {
    field("serial", event.serial)("id", event.id)("alert", event.alert)("fixed", event.fixed);
    field("object_type", event.object_type)("object", event.object)("description", event.description);
    field("first_time", event.first_time)("last_time", event.last_time)("count", event.count);
}

}  // namespace

std::string uid_text(const Vdisk& vdisk) { return fmt::format("{:02X}", fmt::join(vdisk.uid, "")); }

template <class T>
StoreChange put(const T& record) {
    Json json;
    T copy = record;
    Archive(json, true).transfer(copy);
    return {T::kind, record.serial, json.dump()};
}

template <class T>
std::vector<T> load_all(Store& store) {
    std::vector<T> records;
    for (const std::string& text : store.load(T::kind)) {
        try {
            Json json = Json::parse(text);
            Archive(json, false).transfer(records.emplace_back());
        } catch (const Json::exception&) {
            // The library's own words may quote the record, and so a secret.
            throw Error("a {} record of the database in state_dir is damaged; restore it from a backup",
                        T::kind);
        }
    }
    return records;
}

#define SVC_RECORD(T)                      \
    template StoreChange put<T>(const T&); \
    template std::vector<T> load_all<T>(Store&)
SVC_RECORD(System);
SVC_RECORD(Mdisk);
SVC_RECORD(Pool);
SVC_RECORD(Vdisk);
SVC_RECORD(Host);
SVC_RECORD(HostCluster);
SVC_RECORD(Mapping);
SVC_RECORD(DiskState);
SVC_RECORD(Event);

}  // namespace svc::mgmt
