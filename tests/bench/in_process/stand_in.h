// A stand-in for an adapter's verbs queues that costs little and allocates nothing once it is connected. The
// processor does the adapter's work: `run` copies every byte that an adapter would move.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "core/list.h"
#include "drivers/rdma/fabric.h"

namespace svc::bench {

template <class T, size_t capacity>
class Fifo {
public:
    size_t size() const { return pushed_ - popped_; }
    bool empty() const { return size() == 0; }
    T& push() {
        ASSERT(size() < capacity);
        return items_[pushed_++ % capacity];
    }
    T& pop() {
        ASSERT(!empty());
        return items_[popped_++ % capacity];
    }

private:
    size_t pushed_ = 0;
    size_t popped_ = 0;
    std::array<T, capacity> items_{};
};

// A host's end of a queue pair.
class Peer {
public:
    static constexpr uint32_t key = 7;

    virtual void on_message(std::span<const std::byte> message) = 0;

    std::span<std::byte> memory;    // What `key` names, from address 0.
    std::vector<std::byte> answer;  // The private data of the accept.
    uint32_t queue_pair = 0;        // Not 0 while it is connected.

protected:
    ~Peer() = default;
};

class StandIn final : public rdma::Fabric, public rdma::Adapter {
public:
    void connect(Peer& peer, uint16_t port, std::span<const std::byte> private_data);
    // Returns the receive buffer, to be filled at once.
    std::byte* send(const Peer& from, size_t bytes);
    // Carries out all that the target has posted. True if there was any.
    bool run();

    std::unique_ptr<rdma::Listener> listen(
        const rdma::Address& address, std::function<void(std::unique_ptr<rdma::Link>)> requested) override;
    Limits limits() const override { return {completion_slots, rdma::max_gather, rdma::max_gather, 16}; }
    std::unique_ptr<rdma::Registration> register_memory(std::span<std::byte> memory) override;
    void post_receives(ibv_recv_wr& chain) override;
    size_t poll(std::span<ibv_wc> completions) override;
    void arm() override {}
    rdma::Adapter& share(rdma::Adapter&) override { PANIC(not_shared); }
    void take_over(rdma::Link&) override { PANIC(not_shared); }

private:
    class QueuePair;
    static constexpr uint32_t completion_slots = 4096;
    static constexpr const char* not_shared = "each shard listens on a stand-in of its own";

    struct Receive {
        uint64_t id;
        ibv_sge buffer;
    };
    struct Completion {
        uint64_t id;
        uint32_t bytes;
        uint16_t queue_pair;
        bool flushed;
    };

    std::byte* registered(const ibv_sge& piece) const;

    std::map<uint16_t, std::function<void(std::unique_ptr<rdma::Link>)>> listeners_;
    std::vector<std::span<std::byte>> registrations_;  // By key.
    List<QueuePair> queue_pairs_;
    uint16_t last_number_ = 0;
    Fifo<Receive, rdma::receive_slots> receives_;
    Fifo<Completion, completion_slots> completions_;
};

}  // namespace svc::bench
