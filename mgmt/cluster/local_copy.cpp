#include "mgmt/cluster/local_copy.h"

#include <algorithm>

namespace svc::cluster {

void overlay(Records& records, const Changes& changes, bool whole) {
    for (const mgmt::StoreChange& change : changes)
        records[{std::string(change.kind), change.key}] = change.record;
    if (whole) std::erase_if(records, [](const auto& entry) { return !entry.second; });
}

LocalCopy::LocalCopy(mgmt::Store& store, std::vector<std::string_view> kinds)
    : store_(store), kinds_(std::move(kinds)) {
    for (const std::string& record : store.load(mgmt::membership_kind))
        membership_ = decode<Membership>(record);
    taken_sequence_ = membership_.position.sequence;
}

Membership LocalCopy::membership() const {
    const std::lock_guard lock(mutex_);
    return membership_;
}

Records LocalCopy::load() const {
    Records records;
    for (const std::string_view kind : kinds_)
        for (auto& [key, record] : store_.load_by_key(kind))
            records[{std::string(kind), key}] = std::move(record);
    return records;
}

void LocalCopy::write(const Membership& membership, Changes changes) {
    changes.push_back({mgmt::membership_kind, 0, encode(membership)});
    store_.commit(changes);
}

void LocalCopy::save(const Membership& membership) {
    if (membership == this->membership()) return;
    write(membership, {});
    const std::lock_guard lock(mutex_);
    membership_ = membership;
}

void LocalCopy::save_own(const Membership& membership, const Changes& changes) {
    write(membership, changes);
    const std::lock_guard lock(mutex_);
    membership_ = membership;
    taken_sequence_ = membership.position.sequence;
}

void LocalCopy::save_others(const Membership& membership, Records records, bool whole) {
    if (whole) {
        std::erase_if(records, [](const auto& entry) { return !entry.second; });
        records = difference_to(std::move(records));
    }
    write(membership, to_changes(records));
    const std::lock_guard lock(mutex_);
    membership_ = membership;
    for (auto& [name, record] : records) untaken_[name] = std::move(record);
}

void LocalCopy::forget_membership() {
    store_.commit({{mgmt::membership_kind, 0}});
    const std::lock_guard lock(mutex_);
    membership_ = {};
}

std::optional<Update> LocalCopy::take_update() {
    const std::lock_guard lock(mutex_);
    if (taken_sequence_ == membership_.position.sequence) return std::nullopt;
    taken_sequence_ = membership_.position.sequence;
    return Update{taken_sequence_, to_changes(std::exchange(untaken_, {}))};
}

uint64_t LocalCopy::taken_sequence() const {
    const std::lock_guard lock(mutex_);
    return taken_sequence_;
}

std::string_view LocalCopy::shared_kind(const std::string& kind) const {
    const auto known = std::find(kinds_.begin(), kinds_.end(), kind);
    // To pass it over would be to drop it from the next whole entry.
    if (known == kinds_.end())
        throw Error("this svcnode does not share {} records, which the cluster has; run the newer svcnode",
                    kind);
    return *known;
}

void LocalCopy::check_kinds(const Records& records) const {
    for (const auto& [name, record] : records) shared_kind(name.first);
}

Changes LocalCopy::to_changes(const Records& records) const {
    Changes changes;
    for (const auto& [name, record] : records)
        changes.push_back({shared_kind(name.first), name.second, record});
    return changes;
}

Records LocalCopy::difference_to(Records whole) const {
    for (const auto& [name, record] : load())
        if (const auto [entry, is_gone] = whole.try_emplace(name); !is_gone && entry->second == record)
            whole.erase(entry);
    return whole;
}

}  // namespace svc::cluster
