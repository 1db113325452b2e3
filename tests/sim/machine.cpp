#include "tests/sim/machine.h"

#include <unistd.h>

#include <bit>
#include <filesystem>

#include "tests/sim/node.h"
#include "tests/sim/site.h"

namespace svc::sim {
namespace {

const Counter page_damaged("faults", "damaged page");
const Counter descriptor_damaged("faults", "damaged descriptor");
const Counter dump_cut("faults", "dump cut short");
const Counter dump_old("faults", "old dump put back");
const Counter stop_kept_cache("rare paths", "a planned stop had to dump its cache");

}  // namespace

Machine::Machine(Site& site, uint32_t node_id, const std::string& folder)
    : id(node_id),
      site_(site),
      memory_path_(fmt::format("{}/{}.cache", folder, id)),
      dump_path_(fmt::format("{}/{}.dump", folder, id)),
      old_dump_path_(dump_path_ + ".kept") {}

void Machine::wipe() {
    for (const std::string& path : {memory_path_, dump_path_, old_dump_path_}) unlink(path.c_str());
    has_cache_ = false;
    wiped_caches.insert(cache_id_);
    cache_id_ = floor = 0;
    states.clear();
}

void Machine::spoil_dump() {
    if (up() || access(memory_path_.c_str(), F_OK) == 0) return;
    if (has_cache_) {
        say("node {}'s dump is cut short", id);
        dump_cut();
        std::filesystem::resize_file(dump_path_, below(std::filesystem::file_size(dump_path_)));
        has_cache_ = false;
    } else if (rename(old_dump_path_.c_str(), dump_path_.c_str()) == 0) {
        say("node {} has an old dump again", id);
        dump_old();
    }
}

void Machine::start() {
    if (up() || retired_) return;
    say("node {} starts", id);
    node = new Node(site_, *this);
}

void Machine::start_after(Nanos delay) {
    after(delay, [this] { start(); });
}

void Machine::open_memory(Random& random) {
    memory = std::make_unique<cache::CacheMemory>(
        cache::CacheMemory::Options{.memory_path = memory_path_,
                                    .dump_path = dump_path_,
                                    .bytes = site_.plan.cache_bytes[place_of(id)],
                                    .dirty_id = cache_id_,
                                    .floor = floor,
                                    .set_aside = true},
        random);
    if (memory->id() != cache_id_) {
        if (has_cache_) fail("node {} did not take up its cache: {}", id, memory->set_aside_reason());
        damaged_ = false;
        if (site_.plan.single && memory->lost())
            site_.admin.record_loss({.whole_cache = true, .all_offline = site_.plan.ups});
    }
    cache_id_ = memory->id();
    has_cache_ = true;
}

void Machine::crash(Remains remains, bool damaged) {
    if (!up()) return;
    say("node {} ends, and leaves {}", id,
        std::array{"its memory", "a dump", "nothing"}[static_cast<size_t>(remains)]);
    std::exchange(node, nullptr)->process.kill();
    site_.wire.detach(id, remains == Remains::memory);
    site_.hosts.on_node_gone(id);
    if (memory && damaged) damage_a_page();
    if (memory && remains == Remains::dump) {
        memory->dump();
        memory->remove();
        unlink(old_dump_path_.c_str());
        if (!damaged_) ASSERT(link(dump_path_.c_str(), old_dump_path_.c_str()) == 0);
    }
    memory.reset();
    if (remains == Remains::nothing) lose_memory();
}

void Machine::lose_memory() {
    if (up()) return;
    unlink(memory_path_.c_str());
    has_cache_ &= access(dump_path_.c_str(), F_OK) == 0;
}

void Machine::damage_a_page() {
    std::vector<uint32_t> dirty;
    for (uint32_t frame = 0; frame < memory->slice(0).frame_count(); ++frame)
        if (memory->slice(0).descriptor(frame).sequence != 0) dirty.push_back(frame);
    if (dirty.empty()) return;
    const uint32_t frame = dirty[below(dirty.size())];
    auto& descriptor = const_cast<cache::Descriptor&>(memory->slice(0).descriptor(frame));
    say("node {}'s page {} of vdisk {} is damaged", id, descriptor.page(), descriptor.vdisk);
    damaged_ = site_.oracle.pages_damaged = true;
    if (one_in(3)) {
        descriptor_damaged();
        descriptor.place ^= uint64_t{1} << below(16);
    } else {
        page_damaged();
        memory->slice(0).frame(
            frame)[std::countr_zero(descriptor.dirty()) * sector_bytes + below(sector_bytes)] ^= std::byte{1};
    }
}

void Machine::stop(Action stopped) {
    if (!up()) return;
    node->stop([this, stopping = node, stopped = std::move(stopped)](bool spare) {
        if (node != stopping) return;
        if (!spare) stop_kept_cache();
        crash(spare ? Remains::memory : Remains::dump);
        if (spare) {
            lose_memory();
            cache_id_ = 0;
        }
        stopped();
    });
}

}  // namespace svc::sim
