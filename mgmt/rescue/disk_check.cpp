#include "mgmt/rescue/disk_check.h"

#include "core/error.h"
#include "mgmt/rescue/rebuilding.h"
#include "mgmt/shards.h"
#include "mgmt/space.h"
#include "vdisk/managed_disk.h"
#include "vdisk/thin_layout.h"

namespace svc::mgmt::rescue {
namespace {

using vdisk::Placement;
using vdisk::StripedRun;

class Tally {
public:
    template <class... Arguments>
    void damaged(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
        ++damages;
        fmt::print("damaged: {}\n", fmt::format(format, std::forward<Arguments>(arguments)...));
    }

    uint64_t damages = 0;
    uint64_t copies = 0;
    uint64_t extents = 0;
    uint64_t pages = 0;
};

// All the space that records hold, by mdisk.
class Ownership {
public:
    void claim(const Placement& placement, const std::string& owner) {
        for (const bool chunks : {false, true})
            for (const StripedRun& run : chunks ? placement.map_chunks : placement.extents)
                for (const StripedRun::Member& member : run.members)
                    claims_[{member.mdisk, chunks}].push_back({member.first, member.first + run.rows, owner});
    }

    void verify(const Configuration& config, Tally& tally) {
        for (auto& [place, claims] : claims_) {
            const Mdisk* mdisk = config.mdisks.find(place.first);
            if (mdisk == nullptr || mdisk->disk.extent_bytes == 0) {
                tally.damaged("{} has space on an mdisk that is in no pool", claims.front().owner);
                continue;
            }
            std::ranges::sort(claims, {}, &Holding::begin);
            verify(*mdisk, place.second, claims, tally);
        }
    }

private:
    struct Holding {
        uint64_t begin;
        uint64_t end;
        std::string owner;
    };

    static void verify(const Mdisk& mdisk, bool chunks, const std::vector<Holding>& claims, Tally& tally) {
        const std::string_view unit = chunks ? "map chunk" : "extent";
        const vdisk::MdiskLayout layout = layout_of(mdisk.disk);
        const Holding* furthest = nullptr;
        for (const Holding& claim : claims) {
            if (furthest != nullptr && claim.begin < furthest->end)
                tally.damaged("{} {} of the mdisk {} belongs to both {} and {}", unit, claim.begin,
                              mdisk.name, furthest->owner, claim.owner);
            if (claim.end > (chunks ? layout.map_chunks : layout.extents))
                tally.damaged("{} has {} {} of the mdisk {}, which is past its end", claim.owner, unit,
                              claim.end - 1, mdisk.name);
            if (furthest == nullptr || claim.end > furthest->end) furthest = &claim;
            tally.extents += chunks ? 0 : claim.end - claim.begin;
        }
    }

    std::map<std::pair<uint64_t, bool>, std::vector<Holding>> claims_;
};

class MapCheck {
public:
    MapCheck(const Survey& survey, Tally& tally) : survey_(survey), tally_(tally) {}

    // A log or a bitmap, which has all its space to itself.
    void check_area(const Placement& placement, const std::string& name) {
        check(placement, !placement.extents.empty(), 0, vdisk::PagedMap::sectors_for(1), UINT64_MAX, name);
    }

    void check_grain_map(const Placement& placement, const std::string& name) {
        if (placement.extents.empty()) return;
        if (!placement.thin) {
            const uint64_t pages = vdisk::GrainMap::map_pages_for(placement.sectors);
            const uint64_t start =
                vdisk::ManagedDisk::map_sectors_for(placement) - vdisk::PagedMap::sectors_for(pages);
            return check(placement, false, start, vdisk::PagedMap::sectors_for(1), pages, name);
        }
        const Disk* first = disk_of(placement.extents.front().members.front().mdisk);
        if (first == nullptr) return;
        const vdisk::ThinLayout layout(first->label.extent_bytes / sector_bytes,
                                       placement.thin.grain_sectors);
        check(placement, true, 0, layout.segment_slots * layout.grain_sectors, UINT64_MAX, name);
    }

private:
    const Disk* disk_of(uint64_t mdisk) const {
        const auto found = survey_.members().find(mdisk);
        return found != survey_.members().end() ? found->second : nullptr;
    }

    // A missing mdisk has been reported, and what follows it in the map is passed over.
    void check(const Placement& placement, bool in_extents, uint64_t first_sector, uint64_t stride,
               uint64_t pages, const std::string& name) {
        uint64_t page = 0;
        uint64_t unit_start = 0;
        for (const StripedRun& run : in_extents ? placement.extents : placement.map_chunks) {
            for (uint64_t unit = 0; unit < run.units() && page < pages; ++unit) {
                const StripedRun::Member& member = run.members[unit % run.members.size()];
                const Disk* disk = disk_of(member.mdisk);
                if (disk == nullptr) return;
                const uint64_t size =
                    in_extents ? disk->label.extent_bytes / sector_bytes : vdisk::map_chunk_sectors;
                const uint64_t origin =
                    (in_extents ? disk->layout().data_sector : disk->layout().map_sector) +
                    (member.first + unit / run.members.size()) * size;
                for (; page < pages && first_sector + page * stride < unit_start + size; ++page)
                    check_page(*disk, (origin + first_sector + page * stride - unit_start) * sector_bytes,
                               stamp_of(placement, page), page, name);
                unit_start += size;
            }
        }
    }

    static uint64_t stamp_of(const Placement& placement, uint64_t page) {
        const auto later = std::ranges::upper_bound(placement.eras, page, {}, &vdisk::Era::first_page);
        return later == placement.eras.begin() ? placement.stamp : std::prev(later)->stamp;
    }

    void check_page(const Disk& disk, uint64_t address, uint64_t stamp, uint64_t page,
                    const std::string& name) {
        using enum vdisk::MapPage::Condition;
        const auto condition_at = [&](uint64_t place) {
            const auto bytes = disk.read(place, page_bytes);
            return bytes ? read_struct<vdisk::MapPage>(std::as_bytes(std::span(*bytes)))->check(stamp, page)
                         : damaged;
        };
        const auto first = condition_at(address);
        const auto last = condition_at(address + page_bytes);
        if (first == blank && last == blank) return;
        ++tally_.pages;
        // The first copy is written first, so a crash may leave the second blank.
        if (first == valid && (last == valid || last == blank)) return;
        std::string_view verdict = "is damaged in one copy, which the node mends when it reads the page";
        if (first != valid && last == damaged)
            verdict = "is damaged in both copies; restore the vdisk from a backup";
        if (first == too_new || last == too_new) verdict = "was written by a newer svcnode; run that one";
        tally_.damaged("page {} of {}, at byte {} of {}, {}", page, name, address, disk.name, verdict);
    }

    const Survey& survey_;
    Tally& tally_;
};

void check_vdisk(const Vdisk& vdisk, Ownership& ownership, MapCheck& maps) {
    const std::string name = "the vdisk " + vdisk.name;
    for (const Placement& placement : vdisk.plan.holdings()) ownership.claim(placement, name);
    if (vdisk.plan.retired) return;
    for (const vdisk::CopyPlan& copy : vdisk.plan.copies) {
        maps.check_grain_map(copy.placement, fmt::format("the map of copy {} of {}", copy.number, name));
        maps.check_area(copy.log, fmt::format("the mirror log of copy {} of {}", copy.number, name));
    }
    maps.check_area(vdisk.plan.replica.log, "the remote copy log of " + name);
}

void check_members(const Survey& survey, const Configuration& config, Tally& tally) {
    for (const auto& [id, mdisk] : config.mdisks.by_id()) {
        if (mdisk.disk.mode != backend::MdiskMode::managed) continue;
        const auto [first, last] = survey.members().equal_range(mdisk.serial);
        if (first == last)
            tally.damaged("the mdisk {} ({}) is missing, or has lost its label", mdisk.name,
                          mdisk.disk.identity);
        for (auto member = first; member != last; ++member) {
            const Disk& disk = *member->second;
            if (member != first)
                tally.damaged("{} and {} both have the label of the mdisk {}", first->second->name, disk.name,
                              mdisk.name);
            if (disk.label.sectors != mdisk.disk.sectors ||
                disk.label.extent_bytes != mdisk.disk.extent_bytes)
                tally.damaged("the label on {} does not match the mdisk {}", disk.name, mdisk.name);
            if (!disk.read(round_down(disk.label.sectors * sector_bytes, page_bytes) - page_bytes,
                           page_bytes))
                tally.damaged("the end of the mdisk {} cannot be read; {} may have shrunk", mdisk.name,
                              disk.name);
        }
    }
}

void check_system(const std::vector<Disk>& disks, uint64_t system, Tally& tally) {
    const Survey survey(disks, system);
    for (const Copy& copy : survey.copies()) {
        ++tally.copies;
        if (!copy.damage.empty()) tally.damaged("{}: {}", copy.name(), copy.damage);
    }
    try {
        const Configuration config = configuration_in(survey, survey.records());
        fmt::print("system {:016X}: {} vdisk(s) on {} mdisk(s), by {}\n", system, config.vdisks.size(),
                   survey.members().size(), survey.source());
        check_members(survey, config, tally);
        Ownership ownership;
        MapCheck maps(survey, tally);
        for (const auto& [id, vdisk] : config.vdisks.by_id()) check_vdisk(vdisk, ownership, maps);
        for (const auto& [serial, retiree] : config.retirees) check_vdisk(retiree, ownership, maps);
        for (const auto& [id, map] : config.flash_maps.by_id()) {
            ownership.claim(map.plan.bitmap, "the mapping " + map.name);
            maps.check_area(map.plan.bitmap, "the bitmap of the mapping " + map.name);
        }
        ownership.verify(config, tally);
    } catch (const Error& error) {
        tally.damaged("system {:016X}: {}", system, error.what());
    }
    if (const uint32_t node = survey.find_running_node(); node != 0)
        fmt::print("node {} is running, so what it was writing may have looked damaged\n", node);
}

void check_all(const std::vector<Disk>& disks, Tally& tally) {
    using State = backend::Label::State;
    for (const Disk& disk : disks) {
        if (!disk.is_readable) tally.damaged("{} cannot be read", disk.name);
        if (disk.label.state == State::damaged)
            tally.damaged("the label on {} fails its checksum", disk.name);
        if (disk.label.state == State::newer)
            tally.damaged("the label on {} was written by a newer svcnode; run that one", disk.name);
    }
    const std::map<uint64_t, size_t> systems = systems_on(disks);
    if (systems.empty() && tally.damages == 0)
        throw Error("none of the {} disk(s) found has a system's label; see backend.paths", disks.size());
    for (const auto& [system, count] : systems) check_system(disks, system, tally);
}

// Every disk is an unmanaged mdisk of a system that does not exist, so the back end refuses to write.
class Onlooker final : private EventSink {
public:
    explicit Onlooker(const Settings& settings) {
        const uint64_t nobody = SystemRandom().next();
        shards_.reactor().call([&] {
            back_end_.emplace(shards_.reactor(),
                              backend::BackendConfig{nobody, nobody, settings.paths, settings.timeouts,
                                                     settings.initiator_name});
        });
    }
    ~Onlooker() override {
        shards_.reactor().call_and_wait([this](Callback done) { back_end_->stop(done); });
        shards_.stop();
    }

    std::vector<Disk> find_disks() {
        std::vector<uint64_t> serials;
        for (backend::MdiskRecord& record : back_end_->rescan()) {
            record.serial = serials.emplace_back(serials.size() + 1);
            shards_.reactor().call([&] { back_end_->add(record); });
        }
        back_end_->rescan();  // It waits for the paths to join them.
        return read_labels(shards_.reactor(), *back_end_, serials);
    }

private:
    void raise(const EventKind& /*kind*/, EventObject /*object*/, std::string /*detail*/) override {}
    void clear(const EventKind& /*kind*/, EventObject /*object*/) override {}

    Shards shards_{*this, {}};
    std::optional<backend::Backend> back_end_;
};

}  // namespace

bool check_disks(const Settings& settings) {
    Onlooker onlooker(settings);
    const std::vector<Disk> disks = onlooker.find_disks();
    Tally tally;
    check_all(disks, tally);
    fmt::print(
        "checked {} disk(s), {} copies of the configuration, {} extents and {} map pages: {} damaged\n",
        disks.size(), tally.copies, tally.extents, tally.pages, tally.damages);
    return tally.damages == 0;
}

}  // namespace svc::mgmt::rescue
