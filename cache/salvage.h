// Finds what the last run left dirty. Nothing stored is changed until all has been checked and any loss
// recorded, and then only what is worthless is forgotten, so recovery can be interrupted and repeated.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "cache/page_table.h"

namespace svc::cache {

struct Salvage {
    std::vector<Page*> pages;         // Indexed and pinned, oldest write first.
    std::vector<uint32_t> worthless;  // Frames: half committed, superseded, or of no vdisk.
    std::vector<uint32_t> damaged;    // Frames.
    std::set<uint64_t> damaged_vdisks;
    std::set<uint64_t> unwanted_vdisks;  // Those with pages and no key.
    bool owner_unknown = false;          // A descriptor is damaged, so any vdisk may have lost a page.
};

// The table must be unused. `key_of` gives a vdisk's key in the index, or nothing if its pages are unwanted.
Salvage salvage(PageTable& table, const std::function<std::optional<uint64_t>(uint64_t vdisk)>& key_of);

}  // namespace svc::cache
