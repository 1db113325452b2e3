#include "core/ring_mesh.h"

#include <sys/eventfd.h>

#include <array>
#include <atomic>

#include "core/error.h"
#include "core/page_span.h"

namespace svc {
namespace {

// A sleeper sets the flag and then looks for work; a sender publishes work and then looks at the flag. All
// four steps are sequentially consistent, so at least one of them sees the other's.
class alignas(cpu_line_bytes) Bell {
public:
    explicit Bell(Reactor& reactor)
        : watch_(reactor, descriptor_.get(), EPOLLIN, [this](uint32_t) {
              eventfd_t rings = 0;
              eventfd_read(descriptor_.get(), &rings);
          }) {}

    void arm() { armed_ = true; }
    void ring() {
        if (armed_ && armed_.exchange(false)) eventfd_write(descriptor_.get(), 1);
    }

private:
    std::atomic<bool> armed_ = false;
    FileDescriptor descriptor_{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
    Watch watch_;
};

}  // namespace

// A ring of segments. Where the sender would run into the receiver, it links in another.
class RingMesh::Ring final : public Courier {
public:
    Ring(Shard& sender, Bell& bell) : sender_(sender), bell_(bell) {
        segments_.push_back(std::make_unique<Segment>());
        filling_ = draining_ = segments_.back().get();
        filling_->next = filling_;
    }
    ~Ring() { wait_cancel(publish_entry_); }

    void send(Callback job) override {
        filling_->jobs[sent_ % segment_jobs] = job;
        if (++sent_ % segment_jobs == 0) move_to_next_segment();
        // A long turn would otherwise leave the receiver idle.
        if (sent_ % early_batch == 0) published_.store(sent_, std::memory_order_release);
        if (publish_entry_.linked()) return;
        sender_.end_of_turn().sched_async(publish_entry_, [this] {
            published_ = sent_;
            bell_.ring();
        });
    }

    bool deliver() {
        const uint64_t end = published_;
        uint64_t next = taken_.load(std::memory_order_relaxed);
        if (next == end) return false;
        while (next != end) {
            draining_->jobs[next % segment_jobs]();
            if (++next % segment_jobs == 0) draining_ = draining_->next;
        }
        taken_.store(next, std::memory_order_release);
        return true;
    }

private:
    static constexpr uint64_t segment_jobs = 256;
    static constexpr uint64_t early_batch = 32;

    struct alignas(cpu_line_bytes) Segment {
        std::array<Callback, segment_jobs> jobs;
        Segment* next = nullptr;
    };

    void move_to_next_segment() {
        const uint64_t in_use =
            (sent_ / segment_jobs) - taken_.load(std::memory_order_acquire) / segment_jobs;
        if (in_use == segments_.size()) {
            Segment& added = *segments_.emplace_back(std::make_unique<Segment>());
            added.next = std::exchange(filling_->next, &added);
        }
        filling_ = filling_->next;
    }

    Shard& sender_;
    Bell& bell_;
    std::vector<std::unique_ptr<Segment>> segments_;
    Segment* filling_;
    uint64_t sent_ = 0;
    WaitEntry publish_entry_;

    alignas(cpu_line_bytes) std::atomic<uint64_t> published_ = 0;

    alignas(cpu_line_bytes) std::atomic<uint64_t> taken_ = 0;
    Segment* draining_;
};

class RingMesh::Receiver final : public Poller {
public:
    Receiver(Reactor& reactor, const std::vector<Reactor*>& senders) : bell_(reactor) {
        for (Reactor* sender : senders) rings_.push_back(std::make_unique<Ring>(sender->shard(), bell_));
        reactor.add_poller(*this);
    }

    Ring& from(uint32_t sender) { return *rings_.at(sender); }

    bool poll() override {
        bool worked = false;
        for (const auto& ring : rings_) worked |= ring->deliver();
        return worked;
    }
    void prepare_to_sleep() override { bell_.arm(); }

private:
    Bell bell_;
    std::vector<std::unique_ptr<Ring>> rings_;
};

RingMesh::RingMesh(const std::vector<Reactor*>& reactors) {
    for (Reactor* reactor : reactors) receivers_.push_back(std::make_unique<Receiver>(*reactor, reactors));
}

RingMesh::~RingMesh() = default;

Courier& RingMesh::courier(uint32_t from, uint32_t to) { return receivers_.at(to)->from(from); }

}  // namespace svc
