// HostCommand: what a status means for the model.
#include "tests/sim/audit.h"
#include "tests/sim/host_command.h"
#include "tests/sim/stamp.h"
#include "tests/support/scsi_command.h"

namespace svc::sim {
namespace {

using Kind = Order::Kind;

const Counter sectors_read("commands", "reads checked");
const Counter swaps("commands", "COMPARE AND WRITE that wrote");
const Counter conflicts("commands", "writes refused by a reservation");
const Counter lacked_space("layers", "a write was refused for lack of space");
const Counter found_hole("layers", "GET LBA STATUS found a hole");
const Counter read_copy("layers", "a host read another vdisk's data from a copy");
const Counter wrote_copy("layers", "a host wrote to a copy");

}  // namespace

bool HostCommand::is_vdisk_in_place() const {
    const Configuration& configuration = site_.etcd.configuration();
    const auto found = configuration.find(order.vdisk);
    // An image has no journal, so a migration to one fails the atomic writes that are under way.
    if (order.kind == Kind::write_atomic && site_.plan.images > 0 && model_.ever_copied) return false;
    return found != configuration.end() && found->second.fate == VdiskRecord::Fate::stays &&
           found->second.tenure == tenure_;
}

void HostCommand::give_up() {
    if (write_ == 0) return;
    History::Write& write = (order.changes_data() ? model_.sectors : model_.reservations).writes[write_];
    if (write.acknowledged != never || write.given_up != never) return;
    write.given_up = next_tick();
    if (order.changes_data() && result != Result::conflict && one_in(2))
        site_.hosts.try_again(session_.path ^ 1, order);
}

void HostCommand::judge() {
    if (result != Result::good) give_up();
    if (result == Result::no_space || result == Result::space_pending) return judge_lack_of_space();
    if (order.changes_data()) return judge_write();
    if (result != Result::good) return;
    if (order.kind == Kind::flush) return judge_flush();
    if (order.kind == Kind::lba_status) return judge_lba_status();
    if (order.kind != Kind::read) return judge_reservations();

    if (words_.size() != order.count) fail("{} got its status without all its data", describe());
    sectors_read();
    const Tick end = next_tick();
    for (uint32_t i = 0; i < order.count; ++i) {
        add_to_hash(words_[i]);
        model_.observe(order.first + i, words_[i], start_, end, "a host");
    }
    if (const std::optional<Stamp> stamp = Stamp::of(words_[0]); stamp && stamp->vdisk != order.vdisk)
        read_copy();
}

// A hole is as good as a read of zeros.
void HostCommand::judge_lba_status() {
    const Tick end = next_tick();
    uint32_t holes = 0;
    for (size_t at = 8; at + 16 <= parameters_.size(); at += 16) {
        if ((parameters_[at + 12] & 0x0f) != 1) continue;
        const uint64_t first = test::number_at(parameters_, at, 8);
        const uint64_t last =
            std::min<uint64_t>(first + test::number_at(parameters_, at + 8, 4), order.first + order.count);
        for (uint64_t sector = std::max<uint64_t>(first, order.first); sector < last; ++sector, ++holes)
            model_.observe(sector, 0, start_, end, "GET LBA STATUS");
    }
    if (holes > 0 && model_.ever_thin) found_hole();
    deallocated = holes == order.count;
}

void HostCommand::judge_lack_of_space() {
    lacked_space();
    // A target must fetch the rest of a grain that it is to change, and a second copy may lack what the first
    // has.
    bool may_need_space = order.changes_data() && model_.ever_copied;
    if (order.changes_data() && value_ != 0)
        for (uint32_t i = 0; i < order.count && !may_need_space; ++i)
            may_need_space = model_.sectors.may_be(order.first + i, 0, start_);
    if (!may_need_space || !model_.ever_thin) fail("needless lack of space: {} needed none", describe());
}

void HostCommand::judge_write() {
    History& history = model_.sectors;
    History& reservations = model_.reservations;
    if (result == Result::conflict) {
        conflicts();
        if (!reservations.may_be(paths, 1, start_) || !reservations.may_be(session_.path, 0, start_))
            fail("stale reservation: {} met a conflict that it should not have", describe());
    }
    if (result == Result::miscompare) {
        history.writes[write_].refused = true;
        if (!history.may_differ_from(order.first, expected_, start_))
            fail("stale data: {} did not find {}{}", describe(), describe_value(expected_),
                 history.describe(order.first));
    }
    if (result != Result::good) return;

    if (!reservations.may_be(paths, 0, start_) && !reservations.may_differ_from(session_.path, 0, start_))
        fail("stale reservation: {} got past one", describe());
    if (order.kind == Kind::compare_and_write) {
        swaps();
        model_.observe(order.first, Stamp::from(expected_, order.first).word(), start_, next_tick(),
                       "a COMPARE AND WRITE");
        // A FlashCopy may bring a value back.
        if (expected_ != 0 && !model_.was_copied_onto() &&
            !model_.swapped.emplace(order.first, expected_).second)
            fail("{} is the second to replace {}{}", describe(), describe_value(expected_),
                 history.describe(order.first));
    }
    History::Write& write = history.writes[write_];
    write.acknowledged = next_tick();
    if (model_.was_copied_onto()) wrote_copy();

    const auto found = site_.etcd.configuration().find(order.vdisk);
    if (found == site_.etcd.configuration().end() || found->second.fate == VdiskRecord::Fate::ends) return;
    const VdiskRecord& vdisk = found->second;
    write.durable = !vdisk.cached || order.kind == Kind::unmap || order.kind == Kind::write_atomic ||
                    (order.kind == Kind::write_fua && !site_.plan.ups);
    if (value_ == 0) return;
    write.durable ? check_stable(site_, vdisk, write_)
                  : check_safe(site_, vdisk, write_, site_.etcd.record().epoch == epoch_);
}

void HostCommand::judge_flush() {
    const auto found = site_.etcd.configuration().find(order.vdisk);
    if (site_.plan.ups || found == site_.etcd.configuration().end() ||
        found->second.fate == VdiskRecord::Fate::ends)
        return;
    std::vector<History::Write>& writes = model_.sectors.writes;
    for (uint32_t write = 0; write < writes.size(); ++write)
        if (writes[write].acknowledged < start_ && !std::exchange(writes[write].durable, true) &&
            writes[write].value != 0)
            check_stable(site_, found->second, write);
}

void HostCommand::judge_reservations() {
    if (write_ != 0) {
        model_.reservations.writes[write_].acknowledged = next_tick();
        return;
    }
    const uint64_t bytes = test::number_at(parameters_, 4, 4);
    if (order.kind == Kind::read_reservation)
        return model_.observe_reservation(paths, bytes > 0 ? 1 : 0, start_);
    std::array<uint32_t, paths> values{};
    for (size_t at = 8; at < 8 + bytes; at += 8) {
        uint32_t& value = values.at(test::number_at(parameters_, at, 4));
        if (value != 0) fail("{} found two keys for one path", describe());
        value = test::number_at(parameters_, at + 4, 4);
    }
    for (uint32_t path = 0; path < paths; ++path) model_.observe_reservation(path, values[path], start_);
}

}  // namespace svc::sim
