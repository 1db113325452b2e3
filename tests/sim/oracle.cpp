#include "tests/sim/oracle.h"

#include "tests/sim/stamp.h"

namespace svc::sim {

void Model::observe(uint32_t sector, uint64_t word, Tick start, Tick end, const char* reader) {
    const Stamp stamp = Stamp::of(word).value_or(Stamp{serial, sector, 0});
    if (word != Stamp{stamp.vdisk, sector, stamp.write}.word() || !lineage.contains(stamp.vdisk))
        fail("foreign data: {} found {:016x} in sector {} of vdisk {}{}", reader, word, sector, serial,
             sectors.describe(sector));
    if (!sectors.observe(sector, stamp.value(), start, end))
        fail("stale data: {}, from tick {} to {}, found {} in sector {} of vdisk {}{}", reader, start, end,
             describe_value(stamp.value()), sector, serial, sectors.describe(sector));
}

void Model::observe_reservation(uint32_t cell, uint32_t value, Tick start) {
    if (!reservations.observe(cell, value, start, next_tick()))
        fail("stale reservation: a command from tick {} found {} in cell {} of vdisk {}{}", start, value,
             cell, serial, reservations.describe(cell));
}

bool Model::is_as_new_as(uint32_t sector, uint64_t word, uint32_t write) const {
    const std::optional<Stamp> stamp = Stamp::of(word);
    const bool ours = stamp && stamp->vdisk == serial && stamp->sector == sector;
    return sectors.is_as_new_as(sector, ours ? stamp->value() : 0, write);
}

uint32_t Model::next_value() const { return Stamp{serial, 0, sectors.next_write()}.value(); }

Model& Oracle::add(uint64_t serial) { return models_[serial] = {.serial = serial, .lineage = {serial}}; }

void Oracle::begin_copy(Instant& instant, uint64_t source, uint64_t target, uint32_t sectors) {
    Model& model = of(target);
    Origin& origin = origins_.emplace_back(instant, source == 0 ? nullptr : &of(source).sectors);
    instant.sweeps.emplace_back(&model.sectors, model.sectors.begin_sweep(0, sectors, &origin));
    if (source == 0) return;
    model.ever_copied = true;
    // Those that descend from the target may have yet to take their copy.
    for (auto& [serial, heir] : models_)
        if (heir.lineage.contains(target)) heir.lineage.merge(std::set(of(source).lineage));
}

void Oracle::forgive(uint64_t vdisk, bool even_durable) {
    Model& model = of(vdisk);
    if (!origins_.empty()) forgiven_.push_back(model.sectors);
    for (Origin& origin : origins_) origin.on_forgiven(model.sectors, forgiven_.back());
    model.sectors.forgive(even_durable);
    model.swapped.clear();
    on_forgiven(vdisk, even_durable);
}

void Oracle::note_written(uint32_t first, uint32_t count) {
    for (uint32_t range = first / range_sectors; range * range_sectors < first + count; ++range)
        written_ranges_.insert(range);
}

void Oracle::for_each_written_range(uint32_t end,
                                    const std::function<void(uint32_t, uint32_t)>& visit) const {
    for (const uint32_t range : written_ranges_)
        if (const uint32_t first = range * range_sectors; first < end)
            visit(first, std::min(range_sectors, end - first));
}

void Oracle::check_writer(uint64_t vdisk, const std::string& wwid, const Process& writer, Nanos sent) {
    Model& model = of(vdisk);
    if (model.released) fail("late write: node {} wrote to vdisk {} after its release", writer.node, vdisk);
    Model::Writer& last = model.last_writers[wwid];
    if (last.process != &writer && sent < last.sent)
        fail("two writers: node {}'s write to vdisk {} landed after one that another process sent later",
             writer.node, vdisk);
    last = {&writer, std::max(last.sent, sent)};
}

void Oracle::check_overwrite(uint64_t vdisk, uint64_t old_word, uint64_t new_word) const {
    const std::optional<Stamp> before = Stamp::of(old_word);
    const std::optional<Stamp> now = Stamp::of(new_word);
    const Model& model = models_.at(vdisk);
    if (!now || model.ever_moved) return;
    if (!model.lineage.contains(now->vdisk))
        fail("stray write: vdisk {}'s data landed in vdisk {}'s space", now->vdisk, vdisk);
    if (!before || before->vdisk != now->vdisk || before->sector != now->sector || pages_damaged ||
        model.ever_copied)
        return;
    const History& history = model.sectors;
    if (history.writes[now->write].acknowledged < history.writes[before->write].start)
        fail("older over newer: the back end got {} on top of {} for sector {} of vdisk {}{}", now->write,
             before->write, now->sector, now->vdisk, history.describe(now->sector));
}

}  // namespace svc::sim
