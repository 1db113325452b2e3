// How an execution gets its pages. It waits for its throttles, its path's share, its nexus's share, a write
// lease and a read lease, always in that order and holding nothing from before, so that no wait can deadlock.
#include <utility>

#include "drivers/scsi/inventory.h"

namespace svc::scsi {

namespace {

// A path may hold a sixteenth of its disk's pages, or one full piece if that is more.
uint32_t share_of(const Disk& disk, uint32_t pages) {
    const uint32_t allowed = std::clamp(disk.buffers.capacity_pages() / 16, max_io_pages, whole_page_share);
    return pages * (whole_page_share / allowed);
}

}  // namespace

void Execution::set_extent(uint64_t sector, uint64_t sectors) {
    extent_sector_ = sector;
    sectors_left_ = sectors;
}

void Execution::set_copy_extent(Path& source, uint64_t from, Path& destination, uint64_t to,
                                uint64_t sectors) {
    release_pages();
    if (copying_) stop_copying();
    copying_ = true;
    source_ = &source.disk;
    source_path_ = &source;
    destination_ = &destination.disk;
    destination_path_ = &destination;
    source_->add_user();
    destination_->add_user();
    source_distance_ = from - to;
    backwards_ = source_ == destination_ && from < to && to < from + sectors;
    set_extent(to, sectors);
}

void Execution::stop_copying() {
    copying_ = false;
    source_->remove_user();
    destination_->remove_user();
}

void Execution::take_whole_extent() {
    piece_sector_ = extent_sector_;
    io_.sectors = std::exchange(sectors_left_, 0);
    io_.data = {};
}

void Execution::take_piece(Pages pages, Step next) {
    release_pages();
    next_ = next;
    pages_ = pages;
    io_.sectors = std::min<uint64_t>(sectors_left_, max_io_sectors);
    sectors_left_ -= io_.sectors;
    piece_sector_ = backwards_ ? extent_sector_ + sectors_left_ : extent_sector_;
    if (!backwards_) extent_sector_ += io_.sectors;

    const auto count =
        static_cast<uint32_t>(divide_up(piece_sector_ % page_sectors + io_.sectors, page_sectors));
    share_ = 0;
    if (pages != Pages::to_read) share_ += share_of(*destination_, count);
    if (pages != Pages::to_write) share_ += share_of(*source_, count);
    share_ = std::min(share_, whole_page_share);
    block_bytes_ += piece_bytes();
    if (!copying_ || !source_path_->turnstile ||
        pay(*source_path_, piece_bytes(), then<&Execution::pay_destination>()))
        pay_destination();
}

void Execution::pay_destination() {
    if (!destination_path_->turnstile ||
        pay(*destination_path_, piece_bytes(), then<&Execution::claim_path_share>()))
        claim_path_share();
}

void Execution::claim_path_share() {
    if (path_->page_share.sched_wait_n(share_, wait_, then<&Execution::claim_nexus_share>()))
        claim_nexus_share();
}

void Execution::claim_nexus_share() {
    path_share_ = share_;
    if (nexus_->page_share.sched_wait_n(share_, wait_, then<&Execution::lease_for_write>()))
        return lease_for_write();
    nexus_->watch_for_slow_disks();
}

void Execution::lease_for_write() {
    nexus_share_ = share_;
    charged_at_ = inventory_.shard.now();
    if (pages_ == Pages::to_read) return lease_for_read();
    write_source_ = &destination_->buffers;
    if (write_source_->acquire(for_write_, PageLease::Purpose::write, piece_sector_, piece_bytes(),
                               then<&Execution::lease_for_read>()))
        lease_for_read();
}

void Execution::lease_for_read() {
    if (pages_ == Pages::to_write) return proceed();
    read_source_ = &source_->buffers;
    if (read_source_->acquire(for_read_, PageLease::Purpose::read, piece_sector_ + source_distance_,
                              piece_bytes(), then<&Execution::proceed>()))
        proceed();
}

void Execution::excuse_if_slow() {
    if (phase_ == Phase::running && inventory_.shard.now() - charged_at_ >= slow_disk_time)
        nexus_->page_share.sched_signal_n(std::exchange(nexus_share_, 0));
}

// The pages are in the host's hands again.
void Execution::restore_nexus_share() {
    nexus_->page_share.overdraw(path_share_);
    nexus_share_ = path_share_;
}

void Execution::return_nexus_share() {
    if (nexus_share_ != 0) nexus_->page_share.sched_signal_n(std::exchange(nexus_share_, 0));
    if (parameter_share_ != 0) nexus_->parameter_pages.sched_signal_n(std::exchange(parameter_share_, 0));
}

void Execution::release_pages() {
    if (read_source_ != nullptr) std::exchange(read_source_, nullptr)->release(for_read_);
    if (write_source_ != nullptr) std::exchange(write_source_, nullptr)->release(for_write_);
    if (path_share_ != 0) path_->page_share.sched_signal_n(std::exchange(path_share_, 0));
    return_nexus_share();
}

void Execution::lease_parameter_pages(uint32_t bytes, Step next) {
    release_pages();
    next_ = next;
    leased_parameter_bytes_ = bytes;
    share_ = std::min(static_cast<uint32_t>(divide_up(bytes, page_bytes)), nexus_->max_parameter_pages);
    const auto lease = [this] {
        parameter_share_ = share_;
        write_source_ = &inventory_.parameter_buffers;
        if (write_source_->acquire(for_write_, PageLease::Purpose::write, 0, leased_parameter_bytes_,
                                   then<&Execution::proceed>()))
            proceed();
    };
    if (nexus_->parameter_pages.sched_wait_n(share_, wait_, lease)) lease();
}

void Execution::receive_parameters(uint32_t bytes, Step next) {
    ASSERT(bytes > 0 && bytes <= scratch.size());
    wanted_out_bytes = std::max(wanted_out_bytes, bytes);
    if (task_->out_bytes < bytes) return refuse_short_data();
    parameter_bytes_ = bytes;
    after_parameters_ = next;
    static constexpr Step keep = [](Execution& self) {
        self.write_pages().copy_to(self.scratch.data());
        self.release_pages();
        self.after_parameters_(self);
    };
    lease_parameter_pages(bytes, [](Execution& self) { self.receive(self.write_pages(), keep); });
}

void Execution::reply(uint32_t allocation_bytes, Report report) {
    release_pages();
    allocation_bytes_ = std::min(allocation_bytes, max_io_bytes);
    report_ = report;
    leased_parameter_bytes_ = 0;
    send_report();
}

void Execution::reply_with(uint32_t allocation_bytes, Bytes data) {
    std::ranges::copy(data, scratch.begin());
    parameter_bytes_ = static_cast<uint32_t>(data.size());
    reply(allocation_bytes, [](const Execution& self, Composer& out) { out.add_bytes(self.parameters()); });
}

// The report is composed once to learn its size, and again when there are pages, as it may have changed.
void Execution::send_report() {
    Composer& composed = inventory_.reply;
    composed.clear();
    report_(*this, composed);
    wanted_in_bytes = static_cast<uint32_t>(std::min<size_t>(composed.size(), allocation_bytes_));
    const uint32_t bytes = std::min(wanted_in_bytes, task_->in_bytes);
    if (bytes == 0) return succeed();
    if (bytes > leased_parameter_bytes_)
        return lease_parameter_pages(bytes, [](Execution& self) { self.send_report(); });
    const PageSpan data = write_pages().subspan(0, bytes);
    data.copy_from(composed.bytes().data());
    succeed(data);
}

}  // namespace svc::scsi
