#include "vdisk/errands.h"

namespace svc::vdisk {

Errands::Root Errands::run(Errands& /*owner*/, Task<> task) { co_await task; }

void Errands::abandon() {
    while (!running_.empty())
        std::coroutine_handle<Root::promise_type>::from_promise(running_.back()).destroy();
}

Task<> Fork::branch(Task<Status> task) {
    const Status status = co_await task;
    if (status_ == Status::ok) status_ = status;
    ended_.sched_signal();
}

Task<Status> Fork::join() {
    WaitEntry entry;
    const uint32_t branches = std::exchange(added_, 0);
    co_await unless_ready([&](Callback resume) { return ended_.sched_wait_n(branches, entry, resume); });
    co_return status_;
}

Task<> next_signal(WaitChannel& channel) {
    WaitEntry entry;
    co_await unless_ready([&](Callback resume) { return channel.sched_wait(entry, resume); });
}

Access Access::within(Range range) const {
    Access part = *this;
    part.begin = std::max(begin, range.begin);
    part.end = std::max(part.begin, std::min(end, range.end));
    if (data.size != 0 && !part.empty())
        part.data = data.subspan(static_cast<uint32_t>((part.begin - begin) * sector_bytes),
                                 static_cast<uint32_t>(part.size() * sector_bytes));
    return part;
}

Task<Status> perform(BlockDevice& device, Access access) {
    BlockIo io;
    io.owner = access.owner;
    io.weight = access.weight;
    const PageSpan data = access.operation == Operation::unmap ? PageSpan() : access.data;
    co_await until_called([&](Callback resume) {
        io.prepare(access.operation, access.begin, access.size(), data, resume);
        device.submit(io);
    });
    co_return io.status;
}

Task<Stretch> probe(BlockDevice& device, Range range) {
    BlockIo io;
    co_await until_called([&](Callback resume) {
        io.prepare(Operation::query, range.begin, range.size(), {}, resume);
        device.submit(io);
    });
    co_return Stretch{io.status, io.mapped, io.end()};
}

}  // namespace svc::vdisk
