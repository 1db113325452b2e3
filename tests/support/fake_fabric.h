// An RDMA adapter and its hosts, in this process, for driving the real RDMA machines. Work requests run only
// when a test says so. Breaking a rule of the verbs (a queue's depth, the READ depth, an unregistered
// address) stops the process.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "drivers/rdma/fabric.h"
#include "tests/support/test_shard.h"

namespace svc::test {

class FakeFabric;
class FakeRdmaLink;

// A host's end of one connection. It may be destroyed at any time, as a host may lose power.
class FakePeer {
public:
    enum class State : uint8_t { unconnected, waiting, accepted, rejected, disconnected };
    struct Message {
        std::vector<std::byte> bytes;
        std::optional<uint32_t> invalidated_key;
    };

    FakePeer() = default;
    FakePeer(const FakePeer&) = delete;
    FakePeer& operator=(const FakePeer&) = delete;
    virtual ~FakePeer();

    // Lost unless the connection is accepted.
    void send(std::span<const std::byte> message);
    // Runs up to `limit` of the target's work requests, and returns how many.
    size_t run(size_t limit = SIZE_MAX);
    void disconnect();
    // With no word from the connection manager. The target learns of it from a failed completion.
    void break_queue_pair();

    // What a key names, from address 0; empty if it is invalid.
    virtual std::span<std::byte> memory(uint32_t key);
    virtual void on_message(std::span<const std::byte> message, std::optional<uint32_t> invalidated_key);

    State state = State::unconnected;
    std::vector<std::byte> answer;  // The private data of the accept or the reject.
    // What the two virtual functions use unless they are overridden.
    std::map<uint32_t, std::vector<std::byte>> regions;
    std::deque<Message> inbox;

    bool stalled = false;        // Runs no work request.
    bool never_flushes = false;  // The adapter completes nothing once this queue pair has failed.
    bool refuses_posts = false;

private:
    friend class FakeFabric;
    friend class FakeRdmaLink;
    FakeRdmaLink* link_ = nullptr;
};

class FakeFabric final : public rdma::Fabric, public rdma::Adapter {
public:
    struct Counts {
        uint64_t posts = 0;  // Each is one chain.
        uint64_t work_requests = 0;
        uint64_t inline_messages = 0;
        uint64_t send_completions = 0;
        uint64_t refills = 0;
        uint64_t armings = 0;
        uint64_t access_errors = 0;
    };

    // To the listener on `port`; if there is none, the peer is rejected.
    void connect(FakePeer& peer, uint16_t port, std::span<const std::byte> private_data,
                 uint32_t read_depth = 4);
    // Runs all that is posted, on every connection. True if there was any.
    bool run();
    // True if a work request that has yet to run names any of this memory.
    bool may_touch(std::span<const std::byte> memory) const;
    size_t registrations_of(std::span<const std::byte> memory) const;
    size_t free_receives() const { return receives_.size(); }

    std::unique_ptr<rdma::Listener> listen(
        const rdma::Address& address, std::function<void(std::unique_ptr<rdma::Link>)> requested) override;
    rdma::Adapter& share(rdma::Adapter& first) override;
    void take_over(rdma::Link& link) override;
    Limits limits() const override { return adapter_limits; }
    std::unique_ptr<rdma::Registration> register_memory(std::span<std::byte> memory) override;
    void post_receives(ibv_recv_wr& chain) override;
    size_t poll(std::span<ibv_wc> completions) override;
    void arm() override { ++counts.armings; }

    Limits adapter_limits{.completion_slots = 32767, .write_gather = 16, .read_gather = 16, .read_depth = 16};
    uint32_t inline_bytes = rdma::max_inline_bytes;
    bool moves_data = true;  // Off for a benchmark, as that is the adapter's work and not the processor's.
    bool has_no_queues = false;  // These two make it fail as a further shard's fabric.
    bool takes_no_links = false;
    Callback on_post;  // If set, runs inside each post.
    Counts counts;

private:
    friend class FakeRdmaLink;
    using Domain = std::vector<std::span<std::byte>>;  // Registered memory, by key.
    struct FakeListener;
    struct FakeRegistration;
    struct Receive {
        uint64_t id;
        ibv_sge buffer;
    };

    std::span<std::byte> registered(const ibv_sge& piece) const;
    void complete(const ibv_wc& completion);

    std::map<uint16_t, FakeListener*> listeners_;
    std::shared_ptr<Domain> domain_ = std::make_shared<Domain>(1);
    std::map<uint32_t, FakeRdmaLink*> links_;
    uint32_t next_number_ = 1;
    std::deque<Receive> receives_;
    std::deque<ibv_wc> completions_;
};

// Turns the shard, the adapter and `poller` until none has work. `poller` is the RDMA context.
template <class Poller>
void settle(TestShard& shard, FakeFabric& fabric, Poller& poller) {
    do shard.settle();
    while (poller.poll() || fabric.run());
}

}  // namespace svc::test
