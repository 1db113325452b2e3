// What an admin may want to read with etcdctl is JSON. What holds arbitrary bytes is CBOR.
#include "mgmt/cluster/layout.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace svc::group {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ListedCache, node, cache, condition)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, epoch, caches, drained, published, ups, lease, contested)

}  // namespace svc::group

namespace svc::cluster {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Identity, layout, system_id, secret, etcd_id, era, first_sequence,
                                   outdated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RosterEntry, id, name, fabric, token)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Roster, version, nodes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, sequence, id, whole_bytes, later_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Entry, position, previous_id, whole, checksum, parts, records)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Status, process, place, standing, detail, applied)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Letter, process, sender, failed, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Membership, cluster, token, node, system_id, secret, era, position, roster,
                                   record_revision)

namespace {

using Json = nlohmann::json;

template <class T>
constexpr bool is_binary =
    std::is_same_v<T, Entry> || std::is_same_v<T, Letter> || std::is_same_v<T, Records>;

Json to_tree(const Records& records) {
    Json list = Json::array();
    for (const auto& [name, record] : records)
        list.push_back(Json::array({name.first, name.second, record ? Json(*record) : Json()}));
    return list;
}

Records to_records(const Json& list) {
    Records records;
    for (const Json& item : list) {
        auto& record = records[{item.at(0).get<std::string>(), item.at(1).get<uint64_t>()}];
        if (!item.at(2).is_null()) record = item.at(2).get<std::string>();
    }
    return records;
}

// Before anything else is read, as a newer layout may have changed all the rest.
void check_layout(const std::string& identity) {
    const Json json = Json::parse(identity, nullptr, false);
    const auto layout = json.find("layout");
    if (layout != json.end() && *layout > layout_version)
        throw Error(
            "the cluster's keys in etcd have layout {}, and this svcnode reads only up to {}; run the newer "
            "svcnode",
            layout->dump(), layout_version);
}

}  // namespace

template <class T>
std::string encode(const T& value) {
    std::string bytes;
    if constexpr (std::is_same_v<T, Records>)
        Json::to_cbor(to_tree(value), bytes);
    else if constexpr (is_binary<T>)
        Json::to_cbor(Json(value), bytes);
    else
        bytes = Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
    return bytes;
}

template <class T>
T decode(const std::string& text) {
    try {
        const Json json = is_binary<T> ? Json::from_cbor(text) : Json::parse(text);
        if constexpr (std::is_same_v<T, Records>)
            return to_records(json);
        else
            return json.get<T>();
    } catch (const Json::exception&) {
        // The library's own words may quote the value, and so a secret.
        throw Error(
            "one of the cluster's keys is damaged; docs/etcd.md says how to restore etcd from a node");
    }
}

#define SVC_VALUE(T)                          \
    template std::string encode<T>(const T&); \
    template T decode<T>(const std::string&)
SVC_VALUE(Identity);
SVC_VALUE(Roster);
SVC_VALUE(Position);
SVC_VALUE(Entry);
SVC_VALUE(Records);
SVC_VALUE(Status);
SVC_VALUE(Letter);
SVC_VALUE(Membership);
SVC_VALUE(group::Record);

const RosterEntry* Roster::with_token(uint64_t token) const {
    const auto entry = std::find_if(nodes.begin(), nodes.end(),
                                    [token](const RosterEntry& each) { return each.token == token; });
    return entry == nodes.end() ? nullptr : &*entry;
}

Live Live::read(Etcd& etcd, const Keys& keys, uint32_t node, Deadline deadline) {
    const Txn txn{.then = {Operation::get(keys.live(), end_of(keys.live())),
                           Operation::get(keys.mail(node), end_of(keys.mail(node)))}};
    Live live{etcd.run(txn, deadline)};
    const KeyValue* identity = live.outcome.find(keys.identity());
    if (identity == nullptr) return live;
    check_layout(identity->value);
    live.identity = decode<Identity>(identity->value);
    live.head = decode<Position>(live.at(keys.head()).value);
    live.roster = decode<Roster>(live.at(keys.roster()).value);
    for (const RosterEntry& entry : live.roster.nodes)
        if (const KeyValue* presence = live.outcome.find(keys.presence(entry.id)))
            live.present[entry.id] = decode<Status>(presence->value);
    return live;
}

const KeyValue& Live::at(const std::string& key) const {
    static const KeyValue absent;
    const KeyValue* entry = outcome.find(key);
    return entry != nullptr ? *entry : absent;
}

std::vector<const KeyValue*> Live::under(const std::string& prefix) const {
    std::vector<const KeyValue*> entries;
    for (const KeyValue& entry : outcome.found)
        if (entry.key.starts_with(prefix)) entries.push_back(&entry);
    return entries;
}

}  // namespace svc::cluster
