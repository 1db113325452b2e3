#include "mgmt/rescue/lane.h"

#include "core/page_buffer.h"

namespace svc::mgmt::rescue {
namespace {

constexpr Nanos lane_patience = 2 * second;
constexpr Nanos pause_after_fault = 5 * second;
constexpr Nanos pause_after_outage = 50 * millisecond;
constexpr Nanos refit_interval = 60 * second;

}  // namespace

void Lane::set_chosen(bool chosen) {
    chosen_ = chosen;
    if (!chosen && !running_) forget();
    resume();
}

void Lane::close() {
    closed_ = true;
    set_chosen(false);
}

void Lane::forget() {
    opened_ = following_ = awaits_snapshot_ = overflowed_ = beat_due_ = head_due_ = false;
    used_pages_ = 0;
    snapshot_ = {};
    unwritten_.clear();
}

void Lane::take(const Instalment& instalment) {
    latest_ = instalment.milestone;
    if (awaits_snapshot_ && instalment.snapshot) {
        awaits_snapshot_ = false;
        following_ = true;
        snapshot_ = {.milestone = latest_, .snapshot = instalment.snapshot};
        unwritten_.clear();
    } else if (following_) {
        unwritten_ += instalment.changes;
        following_ = frame_pages(unwritten_.size()) < area_.slot_pages();
    }
    resume();
}

void Lane::start(bool& due) {
    due = chosen_;
    resume();
}

void Lane::resume() {
    if (!running_ && shard_.now() >= retry_at_ && has_work()) run(shared_from_this());
}

bool Lane::is_late() const { return running_ && shard_.now() - request_began_ > lane_patience; }

bool Lane::has_work() {
    if (!chosen_ || !device_.online()) return false;
    if (!opened_ || snapshot_.snapshot) return true;
    const bool is_behind = saved_.ticket < latest_.ticket;
    if (following_ && used_pages_ + frame_pages(unwritten_.size()) > area_.slot_pages() &&
        !unwritten_.empty())
        following_ = false;
    if (overflowed_ && shard_.now() < refit_at_) return is_behind || beat_due_ || head_due_;
    if (following_) return is_behind || beat_due_ || head_due_;
    if (!std::exchange(awaits_snapshot_, true)) keeper_.want_snapshot();
    return false;
}

Detached Lane::run(std::shared_ptr<Lane> /*keep_alive*/) {
    running_ = true;
    excuse();
    co_await sleep_for(shard_, 0);  // So that the keeper is never called back inside its own call.
    while (shard_.now() >= retry_at_ && has_work()) {
        const Status status = co_await step();
        if (closed_) co_return;
        if (status != Status::ok) {
            // The write may have landed, so only the head can say which slot is in use.
            forget();
            retry_at_ = shard_.now() + (status == Status::offline ? pause_after_outage : pause_after_fault);
            if (status != Status::offline && fault_.empty()) fault_ = describe(status);
        }
        keeper_.on_progress(*this);
    }
    running_ = false;
    if (!chosen_) forget();
    if (!closed_) keeper_.on_progress(*this);
}

Task<Status> Lane::step() {
    if (!opened_ || std::exchange(beat_due_, false)) co_return co_await check_heads();
    if (snapshot_.snapshot) co_return co_await write_snapshot();
    // Under a stream of changes the head is written with each beat, and otherwise after each entry.
    if (saved_.ticket < latest_.ticket && !overflowed_) co_return co_await append();
    const Milestone reached = overflowed_ ? latest_ : saved_;
    const Status status = co_await write_head(reached.position);
    if (status == Status::ok) saved_ = reached;
    co_return status;
}

// One that cannot be read counts as damaged, and a write may mend it.
Task<Status> Lane::read_tag(uint64_t address, Tag& found) {
    std::string page(page_bytes, '\0');
    const Status status = co_await transfer(Operation::read, address, page);
    found = status == Status::ok ? Tag::parse(page) : Tag{Tag::Condition::damaged};
    co_return status == Status::medium_error ? Status::ok : status;
}

Task<Status> Lane::read_heads(std::array<Tag, lanes>& heads) {
    std::string pages(size_t{lanes} * page_bytes, '\0');
    const Status status = co_await transfer(Operation::read, area_.head(1), pages);
    if (status != Status::ok && status != Status::medium_error) co_return status;
    for (uint32_t lane = 0; lane < lanes; ++lane) {
        if (status == Status::ok) {
            heads[lane] = Tag::parse(std::string_view(pages).substr(size_t{lane} * page_bytes));
            continue;
        }
        const Status alone = co_await read_tag(area_.head(lane + 1), heads[lane]);
        if (alone != Status::ok) co_return alone;
    }
    co_return Status::ok;
}

// Its tag stands in for a damaged head.
Task<Status> Lane::read_newer_snapshot(Tag& newer) {
    const Tag own = tag(Tag::Kind::head, {});
    for (uint32_t slot = 0; slot < 2; ++slot) {
        Tag first;
        const Status status = co_await read_tag(area_.address(own.node, slot, 0), first);
        if (status != Status::ok) co_return status;
        first.slot = slot;
        if (first.condition == Tag::Condition::too_new) {
            newer = first;
            break;
        }
        if (!first.is(Tag::Kind::snapshot) || !first.is_of(own.system, mdisk_, own.node)) continue;
        if (!keeper_.tolerates(first)) co_return Status::offline;
        if (first.position > newer.position) newer = first;
    }
    co_return Status::ok;
}

Task<Status> Lane::check_heads() {
    std::array<Tag, lanes> heads;
    Status status = co_await read_heads(heads);
    if (status != Status::ok) co_return status;
    const Tag own = tag(Tag::Kind::head, {});
    Tag found{Tag::Condition::blank};
    for (uint32_t node = 1; node <= lanes; ++node) {
        const Tag& head = heads[node - 1];
        if (head.is(Tag::Kind::head) && !head.is_of(own.system, mdisk_, node)) continue;
        if (head.is(Tag::Kind::head) && !keeper_.tolerates(head)) co_return Status::offline;
        if (node == own.node) found = head;
    }
    if (found.condition == Tag::Condition::damaged) {
        status = co_await read_newer_snapshot(found);
        if (status != Status::ok) co_return status;
        if (has_copy() && found.condition != Tag::Condition::too_new)
            co_return co_await write_head(saved_.position);
    }
    if (found.condition == Tag::Condition::too_new) {
        fault_ = "a newer svcnode has written its copy there";
        co_return Status::failed;
    }
    if (opened_ && found.run == own.run && found.snapshot == snapshot_id_)
        co_return co_await write_head(saved_.position);
    forget();
    opened_ = true;
    slot_ = found.slot;
    snapshot_id_ = found.snapshot;
    co_return Status::ok;
}

// The other slot counts only once the head names it, so a crash leaves the one in use whole.
Task<Status> Lane::write_snapshot() {
    const Instalment snapshot = std::exchange(snapshot_, {});
    snapshot_bytes_ = snapshot.snapshot->size();
    const uint64_t pages = frame_pages(snapshot_bytes_);
    const bool fits = pages <= area_.snapshot_pages();
    if (fits) {
        snapshot_id_ = shard_.random().next();
        slot_ ^= 1;
        const Tag own = tag(Tag::Kind::snapshot, snapshot.milestone.position);
        std::string frame = own.frame(*snapshot.snapshot);
        const Status status = co_await transfer(Operation::write, area_.address(own.node, slot_, 0), frame);
        if (status != Status::ok) co_return status;
    } else {
        following_ = false;
        refit_at_ = shard_.now() + refit_interval;
    }
    overflowed_ = !fits;
    const Status status = co_await write_head(snapshot.milestone.position);
    if (status != Status::ok) co_return status;
    used_pages_ = fits ? pages : 0;
    saved_ = snapshot.milestone;
    fault_.clear();
    co_return Status::ok;
}

Task<Status> Lane::append() {
    const Milestone reached = latest_;
    if (const std::string changes = std::exchange(unwritten_, {}); !changes.empty()) {
        Tag own = tag(Tag::Kind::entry, reached.position);
        own.page = used_pages_;
        std::string frame = own.frame(changes);
        const uint64_t address = area_.address(own.node, slot_, own.page);
        const Status status = co_await transfer(Operation::write, address, frame);
        if (status != Status::ok) co_return status;
        used_pages_ += frame_pages(changes.size());
        head_due_ = true;
    }
    saved_ = reached;
    co_return Status::ok;
}

Task<Status> Lane::write_head(Position position) {
    if (closed_) co_return Status::offline;
    head_due_ = false;
    Tag head = tag(Tag::Kind::head, position);
    head.slot = slot_;
    head.beat = ++beats_;
    head.overflowed = overflowed_;
    std::string frame = head.frame();
    co_return co_await transfer(Operation::write, area_.head(head.node), frame);
}

Tag Lane::tag(Tag::Kind kind, Position position) {
    Tag own = keeper_.new_tag();
    own.kind = kind;
    own.mdisk = mdisk_;
    own.position = position;
    own.snapshot = snapshot_id_;
    return own;
}

Task<Status> Lane::transfer(Operation operation, uint64_t address, std::string& bytes) {
    bytes.resize(round_up(bytes.size(), page_bytes));
    PageBuffer buffer(std::min<size_t>(bytes.size(), max_io_bytes) / page_bytes);
    for (size_t done = 0; done < bytes.size(); done += max_io_bytes) {
        const PageSpan data =
            buffer.span(0, static_cast<uint32_t>(std::min<size_t>(bytes.size() - done, max_io_bytes)));
        auto* const place = reinterpret_cast<std::byte*>(&bytes[done]);
        if (operation == Operation::write) data.copy_from(place);
        excuse();
        BlockIo io;
        co_await until_called([&](Callback then) {
            io.prepare(operation, (address + done) / sector_bytes, data.size / sector_bytes, data, then);
            device_.submit(io);
        });
        if (closed_) co_return Status::offline;
        if (io.status != Status::ok) co_return io.status;
        if (operation == Operation::read) data.copy_to(place);
    }
    co_return Status::ok;
}

}  // namespace svc::mgmt::rescue
