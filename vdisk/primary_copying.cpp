// Primary: sending what differs. The secondary gives a digest of each page, so a region that was logged for
// the sake of one sector costs the link little more than that.
#include <deque>

#include "vdisk/front.h"
#include "vdisk/primary.h"

namespace svc::vdisk {

using remote::chunk_sectors;
using remote::Kind;

// One of the route's places, and its buffer.
class Primary::Chunk {
public:
    explicit Chunk(Exchange::Route& its_route) : route(its_route), turn(route.chunks) {}
    ~Chunk() {
        if (buffer_) route.spare_buffers.push_back(std::move(buffer_));
    }

    PageSpan borrow_pages() {
        if (route.spare_buffers.empty())
            route.spare_buffers.push_back(std::make_unique<PageBuffer>(chunk_sectors / page_sectors));
        buffer_ = std::move(route.spare_buffers.back());
        route.spare_buffers.pop_back();
        return buffer_->span(0, static_cast<uint32_t>(watch.range.size() * sector_bytes));
    }

    Exchange::Route& route;
    Turn turn;
    Session::Watch watch;

private:
    std::unique_ptr<PageBuffer> buffer_;
};

Task<bool> Primary::copy() {
    Fork fork(exchange_.shard.run_queue());
    uint64_t done = 0;
    for (uint32_t member = 0; member < shape_.vdisks.size(); done += shape_.sectors[member++]) {
        for (Range rest{0, shape_.sectors[member]}; !rest.empty() && !session_->is_over();) {
            Range next;
            const Status status =
                co_await exchange_.visit_changes(shape_.vdisks[member], [&rest, &next](IntentLog& log) {
                    // No one request should keep the secondary busy for long.
                    next.begin = log.next_difference(rest);
                    next.end = std::min(rest.end, next.begin + 1024 * mib_sectors);
                    if (!next.empty()) next.end = log.next_agreement(next);
                });
            if (!check(status)) break;
            swept_sectors_ = done + next.begin;
            co_await copy_range(fork, member, next);
            rest.begin = next.end;
        }
    }
    const Status status = co_await fork.join();
    co_return check(status);
}

Task<Stretch> Primary::access(uint32_t member, Access what) {
    const auto front = exchange_.fronts.find(shape_.vdisks[member]);
    Stack* snapshot = exchange_.active(shape_.change_vdisks[member]);
    if (session_->is_over() || front == exchange_.fronts.end() || snapshot == nullptr)
        co_return Stretch{Status::offline};
    if (!shape_.cycles) co_return co_await front->second->perform(what);
    // Nothing writes to a change volume, so its cache has nothing to add.
    if (what.operation == Operation::query) co_return co_await probe(*snapshot, what);
    const Status status = co_await perform(*snapshot, what);
    co_return Stretch{status};
}

Task<> Primary::copy_range(Fork& fork, uint32_t member, Range range) {
    uint64_t mapped_end = range.size() <= chunk_sectors ? range.end : range.begin;
    while (!range.empty() && !session_->is_over()) {
        auto chunk = std::make_unique<Chunk>(exchange_.route(partner_));
        co_await chunk->turn.take();
        Session::Watch& watch = chunk->watch;
        watch.member = member;
        watch.range = range;
        session_->watch(watch);
        if (range.begin >= mapped_end) {
            const Stretch mapped = co_await access(member, Access::of(Operation::query, range));
            if (!check(mapped.status)) break;
            watch.range.end = mapped.end;
            if (mapped.is_set) mapped_end = mapped.end;
        }
        const bool is_hole = range.begin >= mapped_end;
        if (!is_hole) watch.range.end = std::min(mapped_end, round_up(range.begin + 1, chunk_sectors));
        swept_sectors_ += watch.range.size();
        range.begin = watch.range.end;
        if (is_hole)
            fork.add(send_hole(std::move(chunk)));
        else
            fork.add(send_data(std::move(chunk)));
    }
}

Task<Status> Primary::send_hole(std::unique_ptr<Chunk> chunk) {
    const std::vector<Access> parts{Access::of(Operation::unmap, chunk->watch.range)};
    co_return co_await send_parts(*chunk, parts);
}

Task<Status> Primary::send_data(std::unique_ptr<Chunk> chunk) {
    const Range range = chunk->watch.range;
    const Access all = Access::of(Operation::write, range, chunk->borrow_pages());
    Session::Call call;
    session_->send(call, {Kind::digest, chunk->watch.member, range});
    const Stretch read = co_await access(chunk->watch.member, all.as(Operation::read));
    check(read.status);
    co_await call.answer();
    const uint64_t pages = divide_up(range.size(), page_sectors);
    if (!call.reply.empty() && call.reply.size() != pages * sizeof(remote::Digest))
        session_->end(remote::Outcome::failed);
    if (session_->is_over()) co_return Status::offline;

    std::vector<Access> parts;
    uint64_t bytes = 0;
    for (uint64_t i = 0; i < pages; ++i) {
        const Access page =
            all.within({range.begin + i * page_sectors, range.begin + (i + 1) * page_sectors});
        const remote::Digest theirs =
            read_struct<remote::Digest>(call.reply, i * sizeof theirs).value_or(remote::Digest());
        if (theirs == remote::Digest() ? page.data.is_zero()
                                       : theirs == remote::digest_of(page.data.first_run()))
            continue;
        bytes += page.data.size;
        if (!parts.empty() && parts.back().end == page.begin)
            parts.back() = all.within({parts.back().begin, page.end});
        else
            parts.push_back(page);
    }
    if (bytes > 0 && all.data.is_zero()) {
        parts.assign(1, Access::of(Operation::unmap, range));
        bytes = 0;
    }
    facts_.sent_bytes += bytes + call.reply.size();
    Turn sending(chunk->route.sends);
    if (bytes > 0) co_await sending.take();
    co_await exchange_.pace(chunk->route, bytes, *session_);
    co_return co_await send_parts(*chunk, parts);
}

// All at one instant, so that each host's write is either left out of them or comes after.
Task<Status> Primary::send_parts(const Chunk& chunk, const std::vector<Access>& parts) {
    std::deque<Session::Call> calls;
    for (const Access& part : parts) {
        const Kind kind = part.operation == Operation::unmap ? Kind::unmap : Kind::write;
        for (const Range range : chunk.watch.undisturbed(part))
            session_->send(calls.emplace_back(),
                           {kind, chunk.watch.member, range, 0, part.within(range).data});
    }
    for (Session::Call& call : calls) co_await call.answer();
    co_return Status::ok;
}

}  // namespace svc::vdisk
