#include "tests/sim/oracle.h"

#include "tests/sim/stamp.h"

namespace svc::sim {

void Model::observe(uint32_t sector, uint64_t word, Tick start, Tick end, const char* reader) {
    const Stamp stamp = Stamp::of(word).value_or(Stamp{serial, sector, 0});
    if (word != Stamp{serial, sector, stamp.write}.word())
        fail("foreign data: {} found {:016x} in sector {} of vdisk {}{}", reader, word, sector, serial,
             sectors.describe(sector));
    if (!sectors.observe(sector, stamp.write, start, end))
        fail("stale data: {}, from tick {} to {}, found {} in sector {} of vdisk {}{}", reader, start, end,
             stamp.write, sector, serial, sectors.describe(sector));
}

void Model::observe_reservation(uint32_t cell, uint32_t value, Tick start) {
    if (!reservations.observe(cell, value, start, next_tick()))
        fail("stale reservation: a command from tick {} found {} in cell {} of vdisk {}{}", start, value,
             cell, serial, reservations.describe(cell));
}

bool Model::is_as_new_as(uint32_t sector, uint64_t word, uint32_t write) const {
    const std::optional<Stamp> stamp = Stamp::of(word);
    const bool ours = stamp && stamp->vdisk == serial && stamp->sector == sector;
    return sectors.is_as_new_as(sector, ours ? stamp->write : 0, write);
}

void Model::forgive(bool even_durable) {
    sectors.forgive(even_durable);
    swapped.clear();
}

Model& Oracle::add(uint64_t serial) {
    models_[serial].serial = serial;
    return models_[serial];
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

void Oracle::check_overwrite(uint64_t old_word, uint64_t new_word) const {
    const std::optional<Stamp> before = Stamp::of(old_word);
    const std::optional<Stamp> now = Stamp::of(new_word);
    if (!before || !now || before->vdisk != now->vdisk || before->sector != now->sector || pages_damaged)
        return;
    const History& history = models_.at(now->vdisk).sectors;
    if (history.writes[now->write].acknowledged < history.writes[before->write].start)
        fail("older over newer: the back end got {} on top of {} for sector {} of vdisk {}{}", now->write,
             before->write, now->sector, now->vdisk, history.describe(now->sector));
}

}  // namespace svc::sim
