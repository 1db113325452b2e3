#include "cache/space.h"

#include <utility>

namespace svc::cache {

Space::Space(const Backing& backing, Partition& partition, const WriteBack& write_back,
             const uint32_t& pending_writes, CallbackOf<BlockIo&> reserved)
    : backing_(backing),
      partition_(partition),
      write_back_(write_back),
      pending_writes_(pending_writes),
      reserved_(reserved),
      idle_(backing.shard.run_queue(), 0) {}

bool Space::open() {
    if (busy_) return false;
    if (!std::exchange(unreserved_, false) || is_clean()) return true;
    busy_ = true;
    const auto pay = [this] {
        backing_.shard.run_queue().sched_async(chore_io_.wait, [this] { pay_arrears(); });
    };
    pending_writes_ > 0 ? backing_.outbox->follow(chore_io_, pay) : pay();
    return false;
}

void Space::pay_arrears() {
    made_ = true;
    arrears_ = std::make_unique<Arrears>(backing_, partition_.writes, write_back_.list_dirty_pages());
    arrears_->pay([this](Status status) {
        arrears_.reset();
        short_ = short_ || status != Status::ok;
        end_chore();
    });
}

void Space::end_chore() {
    busy_ = false;
    idle_.sched_signal_all();
    give_back_unused();
}

bool Space::try_reserve(const BlockIo& write) {
    const Reserved answer = backing_.device.reserve(write.sector, write.sectors, write.data);
    made_ = made_ || answer == Reserved::made;
    return answer != Reserved::must_wait;
}

void Space::reserve(BlockIo& write) {
    ++asking_;
    made_ = true;  // Even if it fails, as a part may have been set aside.
    if (partition_.reserves.slots().sched_wait(write.wait, [this, &write] { send_reserve(write); }))
        send_reserve(write);
}

void Space::send_reserve(BlockIo& write) {
    BlockIo& request = partition_.reserves.take();
    request.prepare(Operation::reserve, write.sector, write.sectors, write.data, [this, &write, &request] {
        write.status = request.status;
        partition_.reserves.give_back(request);
        reserved_(write);
        --asking_;
        give_back_unused();
    });
    backing_.submit(request);
}

void Space::give_back_unused() {
    if (!is_clean()) return;
    short_ = false;
    if (asking_ > 0 || busy_ || !std::exchange(made_, false)) return;
    busy_ = true;
    // One that fails costs only space, and the next write's flush gives that back.
    chore_io_.prepare(Operation::flush, 0, 0, {}, [this] { end_chore(); });
    backing_.submit(chore_io_);
}

bool Space::settle() {
    give_back_unused();
    return !busy_;
}

}  // namespace svc::cache
