#include "mgmt/cluster/config_log.h"

#include "core/crc32c.h"
#include "core/random.h"

namespace svc::cluster {
namespace {

constexpr size_t max_inline_bytes = 16 * mgmt::kib;
// Well under etcd's limit, as the arbiter's writes queue behind these inside etcd.
constexpr size_t part_bytes = 256 * mgmt::kib;
constexpr uint64_t entries_a_page = 128;
constexpr uint64_t entry_overhead = 256;
constexpr uint64_t min_long_log_bytes = 256 * mgmt::kib;

uint32_t checksum(const std::string& bytes) { return crc32c(std::as_bytes(std::span(bytes))); }

Error damaged(uint64_t sequence) {
    return Error(
        "change {} of the configuration is missing or damaged in etcd; docs/etcd.md says how to restore etcd "
        "from a node",
        sequence);
}

}  // namespace

bool ConfigLog::is_long(const Position& head) {
    return head.later_bytes > std::max(head.whole_bytes, min_long_log_bytes);
}

std::optional<ConfigLog::Staged> ConfigLog::stage(const Position& previous, const Records& records,
                                                  bool whole, const std::vector<Condition>& conditions) {
    const std::string bytes = encode(records);
    const Position position{previous.sequence + 1, SystemRandom().next(),
                            whole ? bytes.size() : previous.whole_bytes,
                            whole ? 0 : previous.later_bytes + bytes.size() + entry_overhead};
    Entry entry{position, previous.id, whole, checksum(bytes)};
    const std::string parts = keys_.parts(position.sequence, position.id);
    if (bytes.size() <= max_inline_bytes) entry.records = bytes;
    for (size_t offset = entry.records.size(); offset < bytes.size(); offset += part_bytes) {
        const Operation put =
            Operation::put(parts + std::to_string(entry.parts++), bytes.substr(offset, part_bytes));
        if (!etcd_.run({conditions, {put}}).succeeded) return std::nullopt;
    }

    const std::string key = keys_.entry(position.sequence);
    Txn txn{conditions, {Operation::put(key, encode(entry)), Operation::put(keys_.head(), encode(position))}};
    // The parts of commits that were never made go too.
    txn.then.push_back(Operation::erase(whole ? keys_.parts() : keys_.parts(position.sequence), parts));
    txn.then.push_back(Operation::erase(end_of(parts), end_of(keys_.parts())));
    if (whole) {
        txn.then.push_back(Operation::erase(keys_.log(), key));
        txn.then.push_back(Operation::erase(just_after(key), end_of(keys_.log())));
    }
    return Staged{position, std::move(txn)};
}

bool ConfigLog::fetch_parts(Entry& entry) {
    const Position& position = entry.position;
    for (uint32_t part = 0; part < entry.parts; ++part) {
        const Outcome outcome =
            etcd_.run({{Condition::exists(keys_.entry(position.sequence))},
                       {Operation::get(keys_.parts(position.sequence, position.id) + std::to_string(part))}});
        if (!outcome.succeeded) return false;
        if (!outcome.found.empty()) entry.records += outcome.found.front().value;
    }
    if (checksum(entry.records) != entry.checksum) throw damaged(position.sequence);
    return true;
}

std::optional<ConfigLog::Span> ConfigLog::read_after(const Position& from) {
    Span span{from};
    for (bool more = true; more;) {
        const uint64_t next = span.position.sequence + 1;
        const Outcome page =
            etcd_.run({.then = {Operation::get(keys_.entry(next), end_of(keys_.log()), entries_a_page)}});
        if (page.found.empty()) throw damaged(next);
        more = page.more;
        for (const KeyValue& found : page.found) {
            auto entry = decode<Entry>(found.value);
            const bool is_next = entry.position.sequence == span.position.sequence + 1;
            if (is_next && entry.previous_id != span.position.id) return std::nullopt;
            if (!is_next && !entry.whole) throw damaged(span.position.sequence + 1);
            if (!fetch_parts(entry)) {
                more = true;
                break;
            }
            if (entry.whole) span = {.whole = true};
            for (auto& [name, record] : decode<Records>(entry.records))
                span.records[name] = std::move(record);
            span.position = entry.position;
        }
    }
    return span;
}

}  // namespace svc::cluster
