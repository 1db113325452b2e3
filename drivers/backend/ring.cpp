#include "drivers/backend/ring.h"

#include "core/error.h"

namespace svc::backend {
namespace {

constexpr unsigned submission_entries = 256;
// Room for every command, and a label read and a sync for every mdisk.
constexpr unsigned completion_entries = 16384;

bool is_passing(int result) {
    return result == -EINTR || result == -EAGAIN || result == -EBUSY || result == -ENOMEM;
}

}  // namespace

Ring::Ring(Reactor& reactor) : shard_(reactor.shard()) {
    io_uring_params parameters{};
    parameters.flags = IORING_SETUP_CQSIZE;
    parameters.cq_entries = completion_entries;
    if (const int result = io_uring_queue_init_params(submission_entries, &ring_, &parameters); result < 0)
        throw Error(
            "cannot set up io_uring: {}; check the sysctl kernel.io_uring_disabled, the memlock limit and, "
            "in a "
            "container, the seccomp profile",
            errno_text(-result));
    // By default there are only four threads a core for requests that block, and one silent disk would take
    // them all. The kernel starts another only when all are asleep. Before Linux 5.15 this is refused.
    std::array<unsigned, 2> threads{completion_entries, 0};
    io_uring_register_iowq_max_workers(&ring_, threads.data());
    watch_.emplace(reactor, ring_.ring_fd, EPOLLIN, [](uint32_t) {});  // Only to wake the reactor.
    reactor.add_poller(*this);
}

Ring::~Ring() {
    watch_.reset();
    io_uring_queue_exit(&ring_);
}

void Ring::keep_open(int descriptor) {
    if (const int result = io_uring_register_files(&ring_, &descriptor, 1); result < 0)
        throw Error("cannot register a file with io_uring: {}", errno_text(-result));
}

io_uring_sqe& Ring::next_entry() {
    io_uring_sqe* entry = nullptr;
    while (!(entry = io_uring_get_sqe(&ring_))) flush();
    if (!flush_entry_.linked()) shard_.end_of_turn().sched_async(flush_entry_, [this] { flush(); });
    return *entry;
}

void Ring::flush() {
    const int result = io_uring_submit(&ring_);
    ASSERT(result >= 0 || is_passing(result));
    if (io_uring_sq_ready(&ring_) > 0 && !flush_entry_.linked())
        shard_.end_of_turn().sched_async(flush_entry_, [this] { flush(); });
}

bool Ring::poll() {
    bool found = false;
    for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(&ring_, &entry) == 0; found = true) {
        const auto* request = static_cast<RingRequest*>(io_uring_cqe_get_data(entry));
        const int result = entry->res;
        io_uring_cqe_seen(&ring_, entry);
        request->done(result);
    }
    return found;
}

}  // namespace svc::backend
