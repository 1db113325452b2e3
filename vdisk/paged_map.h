// An array of small pages on the back end, checksummed, crash-safe and read in as needed: the one format for
// all fine-grained state. A page that was never written holds zeros.
//
// Each page is stored twice, and an update writes first one copy and then the other. So a crash tears at most
// one, and at rest either is enough. An update becomes visible only once both are stable; those that arrive
// meanwhile share the next pair of writes.
#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "core/block_device.h"
#include "core/page_buffer.h"
#include "core/shard.h"
#include "vdisk/errands.h"
#include "vdisk/map_page.h"
#include "vdisk/placement.h"

namespace svc::vdisk {

class PagedMap {
public:
    using Payload = std::span<std::byte, MapPage::payload_bytes>;

    struct Request : ListNode {
        uint64_t page = 0;
        CallbackOf<Payload> visit;  // Reads or changes the page, and does nothing else.
        Callback done;
        bool only_reads = false;  // No write will rely on what it sees.
        Status status = Status::ok;
        WaitEntry wait;
    };

    struct Options {
        uint64_t first_sector = 0;
        uint64_t stamp = 0;
        uint64_t vdisk = 0;  // Its serial, for events.
        uint32_t max_resident_pages = 1024;
        uint64_t stride_sectors = uint64_t{2} * page_sectors;  // From one page to the next.
    };

    static constexpr uint64_t sectors_for(uint64_t pages) { return 2 * pages * page_sectors; }

    PagedMap(Shard& shard, BlockDevice& store, const Options& options);

    // Allocates, so it is not for the I/O path. It never shrinks.
    void grow(uint64_t pages);
    void set_eras(const std::vector<Era>& eras) { eras_ = eras; }

    // True: `visit` has run. False: `done` will, after `visit` unless `status` is an error.
    bool inspect(Request& request);
    // `done` runs once the change is stable. After an error the page holds the change or does not.
    void update(Request& request);
    // Every page will be read again. No request may be in flight.
    void forget();

    // `inspect` and `update`, for coroutines.
    template <class Visit>
    Task<Status> read(uint64_t page, Visit visit) {
        Request request;
        request.page = page;
        request.visit = [&visit](Payload payload) { visit(payload); };
        co_await unless_ready([&](Callback resume) {
            request.done = resume;
            return inspect(request);
        });
        co_return request.status;
    }
    template <class Visit>
    Task<Status> change(uint64_t page, Visit visit) {
        Request request;
        request.page = page;
        request.visit = [&visit](Payload payload) { visit(payload); };
        co_await until_called([&](Callback resume) {
            request.done = resume;
            update(request);
        });
        co_return request.status;
    }

private:
    struct Frame : ListNode {  // Linked while it is idle, least recently used first.
        explicit Frame(PageBuffer& buffer, size_t first_page);
        MapPage& copy(int which) const { return *reinterpret_cast<MapPage*>(spans[which].pages[0]); }

        std::array<PageSpan, 2> spans;  // Once it is loaded, what is visible and what is being written.
        uint64_t page = 0;
        bool loaded = false;
        bool first_unreadable = false;
        List<Request> inspectors;
        List<Request> updaters;
        List<Request> committing;
        BlockIo io;
    };
    using Queue = List<Request> Frame::*;

    uint64_t stamp_of(uint64_t page) const;
    void enqueue(Request& request, Queue queue);
    void serve(Frame& frame);
    void transfer(Frame& frame, Operation operation, int stored_copy, int memory_copy, Callback done);
    void load(Frame& frame);
    void choose_copy(Frame& frame);
    void serve_readers(Frame& frame);
    void refuse(Frame& frame, const char* why);
    void commit(Frame& frame);
    void finish(List<Request>& requests, Status status);
    void fail(Frame& frame, Status status);

    Shard& shard_;
    BlockDevice& store_;
    Options options_;
    std::vector<Era> eras_;
    std::list<PageBuffer> buffers_;
    std::list<Frame> frames_;
    std::vector<Frame*> resident_;  // By page.
    List<Frame> idle_;
    WaitChannel frame_idle_;
};

}  // namespace svc::vdisk
