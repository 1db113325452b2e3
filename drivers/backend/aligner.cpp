#include "drivers/backend/aligner.h"

namespace svc::backend {
namespace {

constexpr uint32_t bounces_per_mdisk = 8;

// True if each block of the disk falls within one page of the request.
bool pages_match_blocks(const BlockIo& io) {
    return io.operation == Operation::unmap || io.data.offset / sector_bytes == io.sector % page_sectors;
}

bool is_aligned(const BlockIo& io) {
    return io.sector % page_sectors == 0 && io.sectors % page_sectors == 0 && pages_match_blocks(io);
}

uint32_t bytes_in(uint64_t sectors) { return static_cast<uint32_t>(sectors * sector_bytes); }

}  // namespace

Aligner::Aligner(Shard& shard, Pool<Bounce>& bounces, CallbackOf<BlockIo&> forward)
    : shard_(shard),
      bounces_(bounces),
      forward_(forward),
      lock_(shard.run_queue()),
      share_(shard.run_queue(), bounces_per_mdisk),
      own_bounce_(shard.run_queue(), 1) {}

void Aligner::submit(BlockIo& io) {
    if (io.operation == Operation::read) return on_locked(io);
    const bool partial = io.sector % page_sectors != 0 || io.end() % page_sectors != 0;
    if (lock_.acquire(io.hold, round_down(io.sector, page_sectors), round_up(io.end(), page_sectors),
                      partial ? RangeLock::Mode::exclusive : RangeLock::Mode::shared,
                      [this, &io] { on_locked(io); }))
        on_locked(io);
}

void Aligner::on_locked(BlockIo& io) {
    if (io.operation == Operation::discard || is_aligned(io)) return forward_(io);
    if (share_.sched_wait(io.wait, [this, &io] { take_bounce(io); })) take_bounce(io);
}

void Aligner::take_bounce(BlockIo& io) {
    if (bounces_.slots().sched_try()) return start(io, bounces_);
    if (own_bounce_.slots().sched_wait(io.wait, [this, &io] { start(io, own_bounce_); }))
        start(io, own_bounce_);
}

void Aligner::start(BlockIo& io, Pool<Bounce>& pool) {
    Bounce& bounce = pool.take();
    bounce.pool = &pool;
    bounce.request = &io;
    bounce.position = io.sector;
    bounce.piece.charge_like(io);
    bounce.piece.stand_in = io.stand_in;
    step(bounce);
}

void Aligner::step(Bounce& bounce) {
    const BlockIo& io = *bounce.request;
    BlockIo& piece = bounce.piece;
    piece.sector = round_down(bounce.position, page_sectors);
    const uint64_t whole =
        piece.sector == bounce.position ? round_down(io.end() - piece.sector, page_sectors) : 0;
    if (whole > 0 && pages_match_blocks(io)) {
        piece.sectors = whole;
        if (io.operation != Operation::unmap)
            piece.data = io.data.subspan(bytes_in(piece.sector - io.sector), bytes_in(whole));
        return send(bounce, io.operation, [this, &bounce] { advance(bounce); });
    }
    piece.sectors = std::clamp<uint64_t>(whole, page_sectors, Bounce::pages * page_sectors);
    piece.data = bounce.buffer.span(0, bytes_in(piece.sectors));
    piece.status = Status::ok;
    if (io.operation != Operation::read && whole > 0) return exchange(bounce);
    send(bounce, Operation::read, [this, &bounce] { exchange(bounce); });
}

void Aligner::send(Bounce& bounce, Operation operation, Callback done) {
    bounce.piece.operation = operation;
    bounce.piece.done = done;
    forward_(bounce.piece);
}

void Aligner::exchange(Bounce& bounce) {
    const BlockIo& io = *bounce.request;
    const BlockIo& piece = bounce.piece;
    if (piece.status != Status::ok) return advance(bounce);
    const uint32_t bytes = bytes_in(std::min(io.end(), piece.end()) - bounce.position);
    const PageSpan ours = piece.data.subspan(bytes_in(bounce.position - piece.sector), bytes);
    const PageSpan theirs = io.operation == Operation::unmap
                                ? zero_span(bytes)
                                : io.data.subspan(bytes_in(bounce.position - io.sector), bytes);
    if (io.operation == Operation::read) {
        theirs.copy_from(ours);
        return advance(bounce);
    }
    ours.copy_from(theirs);
    send(bounce, Operation::write, [this, &bounce] { advance(bounce); });
}

void Aligner::advance(Bounce& bounce) {
    BlockIo& io = *bounce.request;
    const Status status = bounce.piece.status;
    bounce.position = bounce.piece.end();
    if (status == Status::ok && bounce.position < io.end()) return step(bounce);
    bounce.pool->give_back(bounce);
    share_.sched_signal();
    release(io);
    io.complete(shard_.run_queue(), status);
}

}  // namespace svc::backend
