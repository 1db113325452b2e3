#include "vdisk/paged_map.h"

#include <fmt/core.h>

#include "vdisk/events.h"

namespace svc::vdisk {

PagedMap::Frame::Frame(PageBuffer& buffer, size_t first_page)
    : spans{buffer.span(first_page, page_bytes), buffer.span(first_page + 1, page_bytes)} {}

PagedMap::PagedMap(Shard& shard, BlockDevice& store, const Options& options)
    : shard_(shard), store_(store), options_(options), frame_idle_(shard.run_queue(), 0) {}

void PagedMap::grow(uint64_t pages) {
    if (pages <= resident_.size()) return;
    resident_.resize(pages);
    const size_t added = std::min<uint64_t>(pages, options_.max_resident_pages) - frames_.size();
    if (added == 0) return;
    PageBuffer& buffer = buffers_.emplace_back(2 * added);
    for (size_t i = 0; i < added; ++i) idle_.push_front(frames_.emplace_back(buffer, 2 * i));
}

bool PagedMap::inspect(Request& request) {
    Frame* frame = resident_.at(request.page);
    if (frame == nullptr || !frame->loaded) {
        enqueue(request, &Frame::inspectors);
        return false;
    }
    if (frame->linked()) {
        frame->unlink();
        idle_.push_back(*frame);
    }
    request.status = Status::ok;
    request.visit(frame->copy(0).payload);
    return true;
}

void PagedMap::update(Request& request) { enqueue(request, &Frame::updaters); }

void PagedMap::forget() {
    for (Frame& frame : frames_) {
        ASSERT(frame.linked());
        frame.loaded = false;
    }
}

uint64_t PagedMap::stamp_of(uint64_t page) const {
    const auto later = std::ranges::upper_bound(eras_, page, {}, &Era::first_page);
    return later == eras_.begin() ? options_.stamp : std::prev(later)->stamp;
}

void PagedMap::enqueue(Request& request, Queue queue) {
    Frame*& frame = resident_.at(request.page);
    if (frame == nullptr) {
        if (idle_.empty()) {
            if (queue == &Frame::inspectors)
                frame_idle_.sched_wait(request.wait,
                                       [this, &request] { enqueue(request, &Frame::inspectors); });
            else
                frame_idle_.sched_wait(request.wait, [this, &request] { update(request); });
            return;
        }
        Frame& reused = idle_.front();
        if (resident_[reused.page] == &reused) resident_[reused.page] = nullptr;
        reused.page = request.page;
        reused.loaded = false;
        frame = &reused;
    }
    (frame->*queue).push_back(request);
    if (!frame->linked()) return;
    frame->unlink();
    serve(*frame);
}

void PagedMap::serve(Frame& frame) {
    if (!frame.loaded && !(frame.inspectors.empty() && frame.updaters.empty())) return load(frame);
    for (const Request& request : frame.inspectors) request.visit(frame.copy(0).payload);
    finish(frame.inspectors, Status::ok);
    if (!frame.updaters.empty()) return commit(frame);
    idle_.push_back(frame);
    frame_idle_.sched_signal_all();
}

void PagedMap::transfer(Frame& frame, Operation operation, int stored_copy, int memory_copy, Callback done) {
    const uint64_t sector =
        options_.first_sector + frame.page * options_.stride_sectors + uint64_t{page_sectors} * stored_copy;
    frame.io.prepare(operation, sector, page_sectors, frame.spans[memory_copy], done);
    store_.submit(frame.io);
}

void PagedMap::load(Frame& frame) {
    // One copy at a time, so that a bad sector costs only its own.
    transfer(frame, Operation::read, 0, 0, [this, &frame] {
        frame.first_unreadable = frame.io.status == Status::medium_error;
        if (frame.io.status != Status::ok && !frame.first_unreadable) return fail(frame, frame.io.status);
        transfer(frame, Operation::read, 1, 1, [this, &frame] { choose_copy(frame); });
    });
}

void PagedMap::choose_copy(Frame& frame) {
    using enum MapPage::Condition;
    const bool second_unreadable = frame.io.status == Status::medium_error;
    if (frame.io.status != Status::ok && !second_unreadable) return fail(frame, frame.io.status);
    const auto first =
        frame.first_unreadable ? damaged : frame.copy(0).check(stamp_of(frame.page), frame.page);
    const auto last = second_unreadable ? damaged : frame.copy(1).check(stamp_of(frame.page), frame.page);
    if (first == too_new || last == too_new)
        return refuse(frame, "was written by a newer svcnode; upgrade this node");
    if (first != valid && last == damaged)
        return refuse(frame, "is damaged in both copies; restore the vdisk from a backup");

    const uint64_t first_generation = first == valid ? frame.copy(0).generation.get() : 0;
    const uint64_t last_generation = last == valid ? frame.copy(1).generation.get() : 0;
    if (first_generation == last_generation) {
        // With no second copy, no update has ever completed, whatever the first one holds.
        if (first != valid) frame.copy(0) = {};
        frame.loaded = true;
        return serve(frame);
    }

    // Nothing may rely on the better copy until the other matches it. Even a bad sector may be read again one
    // day, and win; so beside one, the page serves only reads.
    const int worse = first_generation < last_generation ? 0 : 1;
    if (worse == 0) frame.copy(0) = frame.copy(1);
    if (worse == 0 || last == damaged)
        shard_.events().raise(map_repaired, {EventObject::Type::vdisk, options_.vdisk},
                              fmt::format("map page {}", frame.page));
    const bool has_no_rival = (worse == 0 ? first : last) == damaged;
    transfer(frame, Operation::write, worse, 0, [this, &frame, has_no_rival] {
        if (has_no_rival && frame.io.status == Status::medium_error) serve_readers(frame);
        if (frame.io.status != Status::ok) return fail(frame, frame.io.status);
        frame.loaded = true;
        serve(frame);
    });
}

void PagedMap::serve_readers(Frame& frame) {
    List<Request> readers;
    for (Request& request : frame.inspectors) {
        if (!request.only_reads) continue;
        request.visit(frame.copy(0).payload);
        request.unlink();
        readers.push_back(request);
    }
    finish(readers, Status::ok);
}

void PagedMap::refuse(Frame& frame, const char* why) {
    shard_.events().raise(map_unreadable, {EventObject::Type::vdisk, options_.vdisk},
                          fmt::format("map page {} {}", frame.page, why));
    fail(frame, Status::failed);
}

void PagedMap::commit(Frame& frame) {
    frame.committing.splice_back(frame.updaters);
    frame.copy(1) = frame.copy(0);
    for (const Request& request : frame.committing) request.visit(frame.copy(1).payload);
    frame.copy(1).seal(stamp_of(frame.page), frame.page);
    transfer(frame, Operation::write, 0, 1, [this, &frame] {
        if (frame.io.status != Status::ok) return fail(frame, frame.io.status);
        transfer(frame, Operation::write, 1, 1, [this, &frame] {
            if (frame.io.status != Status::ok) return fail(frame, frame.io.status);
            std::swap(frame.spans[0], frame.spans[1]);
            finish(frame.committing, Status::ok);
            serve(frame);
        });
    });
}

void PagedMap::finish(List<Request>& requests, Status status) {
    while (!requests.empty()) {
        Request& request = requests.pop_front();
        request.status = status;
        shard_.run_queue().sched_async(request.wait, request.done);
    }
}

void PagedMap::fail(Frame& frame, Status status) {
    frame.loaded = false;  // The back end may now hold either version, so only a fresh load can tell.
    finish(frame.committing, status);
    finish(frame.updaters, status);
    finish(frame.inspectors, status);
    serve(frame);
}

}  // namespace svc::vdisk
