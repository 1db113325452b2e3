// What outlasts a node's process: its memory file, its dump, and what it has stored on its own disk.
#pragma once

#include <memory>
#include <set>

#include "cache/cache_memory.h"
#include "mgmt/group/arbiter.h"
#include "tests/sim/process.h"

namespace svc::sim {

class Node;
struct Site;

class Machine {
public:
    enum class Remains : uint8_t { memory, dump, nothing };

    Machine(Site& site, uint32_t node_id, const std::string& folder);

    // Each does nothing if it makes no sense at the time.
    void start();
    void start_after(Nanos delay);
    void crash(Remains remains, bool damaged = false);
    void stop(Action stopped);
    void lose_memory();
    // Cuts its dump short or, if it has no cache, puts an old dump back.
    void spoil_dump();
    void wipe();
    // From now on, `start` does nothing.
    void retire() { retired_ = true; }

    bool up() const { return node != nullptr; }
    bool retired() const { return retired_; }
    // It has that cache, with every page sound.
    bool keeps(uint64_t cache) const { return cache == cache_id_ && has_cache_ && !damaged_; }
    void open_memory(Random& random);

    const uint32_t id;
    Node* node = nullptr;
    std::unique_ptr<cache::CacheMemory> memory;
    uint64_t floor = 0;
    size_t configuration = 0;  // The version that it has a copy of.
    group::States states;
    bool disk_fails = false;
    std::set<uint64_t> wiped_caches;  // Those that went together with `states`.

private:
    void damage_a_page();

    Site& site_;
    const std::string memory_path_;
    const std::string dump_path_;
    const std::string old_dump_path_;
    uint64_t cache_id_ = 0;
    bool has_cache_ = false;
    bool damaged_ = false;
    bool retired_ = false;
};

}  // namespace svc::sim
