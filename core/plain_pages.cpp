#include "core/plain_pages.h"

namespace svc {
namespace {

bool has_data(const BlockIo& io) { return io.operation <= Operation::write_atomic; }

}  // namespace

void PlainPages::submit(BlockIo& io) {
    waiting_.push_back(io);
    admit();
}

void PlainPages::admit() {
    while (!is_leasing_ && !waiting_.empty()) {
        BlockIo& io = waiting_.pop_front();
        Twin& twin = idle_twins_.empty() ? twins_.emplace_back() : idle_twins_.pop_front();
        const auto purpose =
            io.operation == Operation::read ? PageLease::Purpose::read : PageLease::Purpose::write;
        is_leasing_ = has_data(io) &&
                      !buffers_.acquire(twin.lease, purpose, io.sector, io.data.size, [this, &io, &twin] {
                          is_leasing_ = false;
                          send(io, twin);
                          admit();
                      });
        if (!is_leasing_) send(io, twin);
    }
}

void PlainPages::send(BlockIo& io, Twin& twin) {
    const PageSpan data = has_data(io) ? twin.lease.span() : PageSpan();
    if (io.operation != Operation::read) data.copy_from(io.data);
    twin.io.prepare(io.operation, io.sector, io.sectors, data, [this, &io, &twin] { finish(io, twin); });
    twin.io.fua = io.fua;
    cache_.submit(twin.io);
}

void PlainPages::finish(BlockIo& io, Twin& twin) {
    if (io.operation == Operation::read && twin.io.status == Status::ok) io.data.copy_from(twin.lease.span());
    buffers_.release(twin.lease);
    io.sectors = twin.io.sectors;
    io.mapped = twin.io.mapped;
    idle_twins_.push_front(twin);
    io.complete(run_queue_, twin.io.status);
}

}  // namespace svc
