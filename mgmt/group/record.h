// What the arbiter holds for an I/O group: whose caches are current. All that may change who serves is a
// compare-and-swap of this record.
#pragma once

#include <cstdint>
#include <vector>

#include "core/clock.h"

namespace svc::group {

inline constexpr uint32_t max_groups = 4;

// A node's id is its place, so a replacement has the names, ports and reservation keys of the node before it.
constexpr uint32_t node_id_at(uint32_t group, uint32_t place) { return 2 * group + place + 1; }
constexpr uint32_t group_of(uint32_t node) { return (node - 1) / 2; }
constexpr uint32_t partner_of(uint32_t node) { return ((node - 1) ^ 1) + 1; }

// A vdisk has two saved states: its reservations and mode pages under its tenure, and its marks under this
// key.
inline constexpr uint64_t marks_bit = uint64_t{1} << 62;
constexpr uint64_t marks_key(uint64_t tenure) { return tenure | marks_bit; }
constexpr uint64_t tenure_of(uint64_t key) { return key & ~marks_bit; }

// Worst first.
enum class Condition : uint8_t {
    abandoned,  // An admin has given the node up.
    lost,       // The node is back without that cache.
    damaged,    // It is back with the cache, but pages fail their checksums.
    current,    // As far as anyone knows.
};

struct ListedCache {
    bool operator==(const ListedCache&) const = default;

    uint32_t node = 0;
    uint64_t cache = 0;
    Condition condition = Condition::current;
};

// The default is that of a group that has never served.
struct Record {
    bool operator==(const Record&) const = default;

    const ListedCache* find(uint32_t node) const;
    // For recovervdisk and rmnode: lets the group go on without the cache of a node that is away.
    void abandon(uint32_t node);

    uint64_t epoch = 0;  // Rises whenever the list changes hands.
    std::vector<ListedCache> caches;
    // The back end holds every acknowledged write, and the arbiter every reservation, so any node can serve.
    bool drained = true;
    bool published = false;  // The arbiter has every reservation, drained or not.
    bool ups = false;        // Writes were acknowledged by a node with `ups = true`.
    // The listed node has just deposed another, whose lease may not have run out.
    bool contested = false;
    Nanos lease = 0;  // The longest that a listed node can hold.
};

}  // namespace svc::group
