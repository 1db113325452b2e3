#include "vdisk/front.h"

#include "vdisk/session.h"

namespace svc::vdisk {

void Front::submit(BlockIo& io) {
    const Replica& replica = exchange_.replica(vdisk_);
    RunQueue& run_queue = exchange_.shard.run_queue();
    if (replica.is_rolling_back()) return io.complete(run_queue, Status::offline);
    // What a secondary took before it was opened may still be waiting for pages, and must not land on top.
    if (own_changes_ > 0 && replica.role != Replica::Role::secondary) return held_.push_back(io);
    if (!replica || io.operation == Operation::read || io.operation == Operation::query)
        return cache_.submit(io);
    if (io.operation != Operation::flush && (replica.role == Replica::Role::secondary || replica.yielding))
        return io.complete(run_queue, Status::write_protected);
    exchange_.errands.spawn(change(io));
}

void Front::begin(Entry& entry) {
    entry.number = ++begun_;
    in_flight_.push_back(entry);
}

void Front::end(Entry& entry) {
    entry.unlink();
    ended_.sched_signal_all();
    if (is_idle() && exchange_.replica(vdisk_).is_rolling_back()) exchange_.review(vdisk_);
}

// The session is over before a write that only one side has is answered. So the secondary never gets one that
// depends on it.
Task<> Front::change(BlockIo& io) {
    Entry entry;
    begin(entry);
    const std::shared_ptr<Session> session = stream;
    Session::Call call;
    if (session) session->forward(call, member, io);
    const Callback done = io.done;
    co_await until_called([&](Callback resume) {
        io.done = resume;
        cache_.submit(io);
    });
    if (session) {
        if (io.status != Status::ok) session->end(remote::Outcome::failed_here);
        co_await call.answer();
    }
    io.done = done;
    end(entry);
    done();
}

Task<Stretch> Front::perform(Access access, bool fua) {
    if (is_closed_) co_return Stretch{Status::offline};
    const std::shared_ptr<Front> self = shared_from_this();
    Entry entry;
    begin(entry);
    const bool changes = access.operation != Operation::read && access.operation != Operation::query;
    if (changes) ++own_changes_;
    BlockIo io;
    io.fua = fua;
    co_await until_called([&](Callback resume) {
        io.prepare(access.operation, access.begin, access.size(), access.data, resume);
        plain_.submit(io);
    });
    if (changes) --own_changes_;
    while (own_changes_ == 0 && !held_.empty()) submit(held_.pop_front());
    end(entry);
    co_return Stretch{io.status, io.mapped, io.end()};
}

Task<> Front::outlast() {
    const uint64_t last = begun_;
    while (!in_flight_.empty() && in_flight_.front().number <= last) co_await next_signal(ended_);
}

}  // namespace svc::vdisk
