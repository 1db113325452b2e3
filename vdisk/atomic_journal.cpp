#include "vdisk/atomic_journal.h"

#include <utility>

#include "core/crc32c.h"
#include "core/endian.h"
#include "vdisk/events.h"

namespace svc::vdisk {
namespace {

// It lies within one sector, so it cannot be torn. One without the vdisk's stamp is no record.
struct Record {
    static constexpr uint32_t current_version = 1;
    uint32_t checksum() const { return crc32c(bytes_of(*this).subspan(sizeof crc)); }

    Le32 crc;
    Le32 version;
    Le64 stamp;
    Le64 sector;
    Le32 sectors;
    Le32 data_crc;
};
static_assert(sizeof(Record) == 32);

Record& record_in(AtomicJournal::Workspace& workspace) {
    return *reinterpret_cast<Record*>(workspace.buffer.bytes().data());
}

uint32_t checksum(PageSpan data) {
    uint32_t crc = 0;
    data.for_each_run([&crc](std::span<std::byte> run) { crc = crc32c(run, crc); });
    return crc;
}

}  // namespace

AtomicJournal::AtomicJournal(Shard& shard, Pool<Workspace>& workspaces, BlockDevice& lower,
                             BlockDevice& store, const Options& options)
    : shard_(shard),
      workspaces_(workspaces),
      lower_(lower),
      store_(store),
      options_(options),
      activity_(shard.run_queue()),
      turn_(shard.run_queue(), 1),
      retry_timer_(shard) {}

bool AtomicJournal::needs_replay(const BlockIo& io) const {
    if (io.operation == Operation::write_atomic) return doubtful_.end != 0;
    return io.sector < doubtful_.end && doubtful_.begin < io.end();
}

void AtomicJournal::submit(BlockIo& io) {
    if (!needs_replay(io) && io.operation != Operation::write_atomic) return lower_.submit(io);
    activity_.begin();
    if (turn_.sched_wait(io.wait, [this, &io] { take_turn(io); })) take_turn(io);
}

void AtomicJournal::take_turn(BlockIo& io) {
    io_ = &io;
    const auto begin = [this] {
        workspace_ = &workspaces_.take();
        workspace_->io.charge_like(*io_);
        proceed();
    };
    if (workspaces_.slots().sched_wait(io.wait, begin)) begin();
}

void AtomicJournal::proceed() {
    replaying_ = needs_replay(*io_);
    if (replaying_)
        return run(store_, Operation::read, 0, workspace_->buffer.span(0, page_bytes),
                   &AtomicJournal::check_record);
    if (io_->operation == Operation::write_atomic) {
        ASSERT(io_->sectors <= options_.max_sectors);
        sector_ = io_->sector;
        data_ = io_->data;
        // A record that lacked space could be neither replayed nor dropped, and would block its range.
        if (lower_.is_sparse())
            return run(lower_, Operation::reserve, sector_, data_, &AtomicJournal::write_data);
        return write_data();
    }
    workspaces_.give_back(*workspace_);
    turn_.sched_signal();
    lower_.submit(*io_);
    activity_.end();
}

void AtomicJournal::end_turn(Status status) {
    workspaces_.give_back(*workspace_);
    turn_.sched_signal();
    io_->complete(shard_.run_queue(), status);
    activity_.end();
}

void AtomicJournal::run(BlockDevice& device, Operation operation, uint64_t sector, PageSpan data, Step next) {
    next_ = next;
    workspace_->io.prepare(operation, sector, data.size / sector_bytes, data, [this] { on_step_done(); });
    workspace_->io.fua = operation == Operation::reserve;
    device.submit(workspace_->io);
}

void AtomicJournal::on_step_done() {
    const Status status = workspace_->io.status;
    if (status == Status::ok) return (this->*next_)();
    if (replaying_) return on_replay_failed(status);
    if (next_ != &AtomicJournal::write_data) doubtful_ = {io_->sector, io_->end()};
    end_turn(status);
}

void AtomicJournal::on_replay_failed(Status status) {
    const Operation failed = workspace_->io.operation;
    if (!needs_replay(*io_)) return proceed();  // The record has turned out to be for other sectors.
    if (failed == Operation::read && status == Status::medium_error) {
        constexpr uint32_t max_failed_reads = 4;
        if (++failed_reads_ >= max_failed_reads) return give_up("the back end has a bad sector");
        return retry_timer_.start(second, [this] { proceed(); });
    }
    // An unmap of all that cannot be written is the way out. The record goes only after it, or a crash
    // between the two would leave the write torn.
    const bool covers = io_->sector <= doubtful_.begin && doubtful_.end <= io_->end();
    if (failed != Operation::write || io_->operation != Operation::unmap || !covers ||
        next_ != &AtomicJournal::erase_record)
        return end_turn(status);
    workspace_->io.prepare(Operation::unmap, io_->sector, io_->sectors, {}, [this] { on_step_done(); });
    lower_.submit(workspace_->io);
}

void AtomicJournal::check_record() {
    const Record& record = record_in(*workspace_);
    if (record.stamp.get() != options_.stamp) return on_erased();
    if (record.crc.get() != record.checksum()) return give_up("its record is damaged");
    if (record.version.get() > Record::current_version) {
        shard_.events().raise(map_unreadable, {EventObject::Type::vdisk, options_.vdisk},
                              "its journal was written by a newer svcnode; upgrade this node");
        return end_turn(Status::failed);
    }
    sector_ = record.sector.get();
    doubtful_ = {sector_, sector_ + record.sectors.get()};
    data_ = workspace_->buffer.span(1, record.sectors.get() * sector_bytes);
    run(store_, Operation::read, page_sectors, data_, &AtomicJournal::check_data);
}

void AtomicJournal::check_data() {
    if (checksum(data_) != record_in(*workspace_).data_crc.get()) return give_up("its data is damaged");
    write_in_place();
}

void AtomicJournal::give_up(const char* why) {
    shard_.events().raise(atomic_write_lost, {EventObject::Type::vdisk, options_.vdisk}, why);
    erase_record();
}

void AtomicJournal::write_data() {
    run(store_, Operation::write, page_sectors, data_, &AtomicJournal::write_record);
}

void AtomicJournal::write_record() {
    const PageSpan page = workspace_->buffer.span(0, page_bytes);
    page.fill_with_zeros();
    Record& record = record_in(*workspace_);
    record.version.set(Record::current_version);
    record.stamp.set(options_.stamp);
    record.sector.set(sector_);
    record.sectors.set(data_.size / sector_bytes);
    record.data_crc.set(checksum(data_));
    record.crc.set(record.checksum());
    run(store_, Operation::write, 0, page, &AtomicJournal::write_in_place);
}

void AtomicJournal::write_in_place() {
    run(lower_, Operation::write, sector_, data_, &AtomicJournal::erase_record);
}

void AtomicJournal::erase_record() {
    run(store_, Operation::write, 0, zero_span(page_bytes), &AtomicJournal::on_erased);
}

void AtomicJournal::on_erased() {
    if (!replaying_) return end_turn(Status::ok);
    doubtful_ = {};
    failed_reads_ = 0;
    proceed();
}

}  // namespace svc::vdisk
