#include "tests/sim/array.h"

#include "tests/sim/array_path.h"
#include "tests/sim/stamp.h"

namespace svc::sim {
namespace {

constexpr uint64_t junk = 0xdddd'dddd'dddd'dddd;
constexpr uint64_t table_mark = 0x7a;

const Counter write_undone("rare paths", "the array lost a sector that was not flushed");

std::deque<std::array<std::byte, sector_bytes>> whole_sectors;

class Source final : public backend::PathSource {
public:
    Task<std::vector<backend::FoundPath>> list() override { co_return found; }

    std::vector<backend::FoundPath> found;
};

}  // namespace

uint64_t Medium::encode(const std::byte* sector) {
    if (const uint64_t word = word_in(sector); word != mixed_sector && word >> 56 != table_mark) return word;
    std::memcpy(whole_sectors.emplace_back().data(), sector, sector_bytes);
    return table_mark << 56 | (whole_sectors.size() - 1);
}

void Medium::decode(uint64_t word, std::byte* sector) {
    if (word >> 56 != table_mark) return fill_sector(sector, word);
    std::memcpy(sector, whole_sectors[word & UINT32_MAX].data(), sector_bytes);
}

uint64_t Medium::read(uint64_t sector) const {
    const size_t chunk = sector / chunk_sectors;
    return chunk < chunks_.size() && !chunks_[chunk].empty() ? chunks_[chunk][sector % chunk_sectors] : junk;
}

uint64_t Medium::read_stable(uint64_t sector) const {
    const auto found = replaced_.find(sector);
    return found == replaced_.end() ? read(sector) : found->second;
}

void Medium::write(uint64_t sector, uint64_t word, bool stable) {
    if (!stable)
        replaced_.emplace(sector, read(sector));
    else if (!replaced_.empty())
        replaced_.erase(sector);
    const size_t chunk = sector / chunk_sectors;
    if (chunk >= chunks_.size()) chunks_.resize(chunk + 1);
    if (chunks_[chunk].empty()) chunks_[chunk].assign(chunk_sectors, junk);
    chunks_[chunk][sector % chunk_sectors] = word;
}

void Medium::spoil(uint64_t first, uint64_t sectors) {
    for (uint64_t sector = first; sector < first + sectors; ++sector)
        if (read(sector) != junk) write(sector, junk, true);
}

void Medium::scan(uint64_t offset, uint64_t stride, const std::function<void(uint64_t)>& visit) const {
    for (size_t chunk = 0; chunk < chunks_.size(); ++chunk)
        for (size_t at = offset; at < chunks_[chunk].size(); at += stride)
            visit(read_stable(chunk * chunk_sectors + at));
}

void Medium::lose_power() {
    for (const auto& [sector, word] : std::exchange(replaced_, {})) {
        if (one_in(2)) continue;
        write_undone();
        write(sector, word, true);
    }
}

Array::Array(const Plan& seed_plan, Oracle& judge, const Deeds& holders)
    : plan(seed_plan), oracle(judge), deeds(holders) {
    for (uint64_t serial = 1; serial <= plan.mdisks + plan.images; ++serial) {
        Disk& added = disks_.emplace_back(Disk{.serial = serial, .wwid = fmt::format("naa.{}", serial)});
        added.limits = {.transfer_sectors = one_of<uint64_t>({256, max_io_sectors}),
                        .zero_sectors = one_of<uint64_t>({0, 4096}),
                        .discard_sectors = one_of<uint64_t>({0, 4096})};
        if (plan.is_image(serial)) continue;
        std::array<std::byte, sector_bytes> label{};
        backend::Label{backend::Label::State::valid, system_id, serial, record(serial).extent_bytes,
                       disk_sectors}
            .store(label);
        added.medium.write(0, Medium::encode(label.data()), true);
    }
}

backend::MdiskRecord Array::record(uint64_t serial) {
    if (plan.is_image(serial))
        return {.serial = serial,
                .identity = disk(serial).wwid,
                .mode = backend::MdiskMode::image,
                .sectors = disk_sectors};
    return {.serial = serial,
            .identity = disk(serial).wwid,
            .fingerprint = disk(serial).wwid,
            .mode = backend::MdiskMode::managed,
            .sectors = disk_sectors,
            .extent_bytes = plan.extent_sectors * sector_bytes};
}

std::unique_ptr<backend::PathSource> Array::paths_for(Process& process) {
    auto source = std::make_unique<Source>();
    for (Disk& each : disks_) {
        for (uint32_t number = 0; number < plan.cables; ++number) {
            Cable& cable = cables_[place_of(process.node)][number];
            cable.number = number;
            source->found.push_back(
                {fmt::format("{}/{}", each.wwid, number), [this, &each, &cable, &process] {
                     return std::make_unique<ArrayPath>(*this, each, cable, process);
                 }});
        }
    }
    return source;
}

void Array::set_cable(uint32_t node, uint32_t number, Cable::State state) {
    Cable& cable = cables_[place_of(node)][number];
    cable.state = state;
    if (state == Cable::State::up)
        for (const Action& arrive : std::exchange(cable.stuck, {})) arrive();
    if (state != Cable::State::cut) return;
    for (Disk& each : disks_)
        for (Login& login : each.logins)
            if (login.path->runs_on(cable)) login.path->report_lost(login);
}

void Array::end_logins(Disk& disk) {
    for (Login& login : disk.logins) {
        login.ended_by_array = true;
        login.path->report_lost(login);
    }
}

void Array::set_absent(uint64_t pool, bool absent) {
    for (Disk& each : disks_) {
        if (plan.is_image(each.serial) || plan.pool_of(each.serial) != pool) continue;
        each.absent = absent;
        if (absent) end_logins(each);
    }
}

void Array::lose_power(bool keeps_reservations) {
    for (Disk& each : disks_) {
        each.medium.lose_power();
        end_logins(each);
        if (keeps_reservations) continue;
        each.keys.clear();
        each.reserved = false;
    }
}

}  // namespace svc::sim
