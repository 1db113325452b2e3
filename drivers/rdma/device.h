// What a shard's connections on one adapter share: registered memory, the receive queue, the completion
// queue, and the work requests that wait for the end of the turn.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/page_buffer.h"
#include "core/shard.h"
#include "drivers/rdma/connection.h"
#include "drivers/rdma/fabric.h"

namespace svc::rdma {

struct Region {
    // How many bytes of the region lie from `at` on; 0 if that is outside it.
    size_t room_at(const std::byte* at) const {
        const size_t offset = reinterpret_cast<uintptr_t>(at) - reinterpret_cast<uintptr_t>(memory.data());
        return offset < memory.size() ? memory.size() - offset : 0;
    }

    std::span<std::byte> memory;
    std::shared_ptr<Registration> registration;
};

inline constexpr uint32_t refill_batch = 32;

class Device {
public:
    // Throws Error.
    Device(Shard& shard, Adapter& adapter, std::span<std::byte> pages);
    // For another shard than that of `first`, whose registered pages and limit on connections it shares.
    Device(Shard& shard, Adapter& adapter, const Device& first);

    Shard& shard() { return shard_; }
    Adapter& adapter() { return adapter_; }
    const Adapter::Limits& limits() const { return limits_; }
    // Any work request may complete, signalled or not, if its queue pair fails. So each takes a slot.
    WaitChannel& completion_slots() { return completion_slots_; }

    // Null if the adapter cannot reach that memory.
    const Region* region_of(const std::byte* at) const {
        if (pages_.room_at(at) > 0) return &pages_;
        return zeros_.room_at(at) > 0 ? &zeros_ : nullptr;
    }

    bool has_room() const { return *adapter_connections_ < max_connections; }
    void add(uint32_t number, Connection& connection);
    void remove(uint32_t number);
    // Keeps a failed queue pair a little longer. Destroying it would discard its last receive completions,
    // and their buffers with them; and not every adapter says when the last has come.
    void linger(std::unique_ptr<Link> link);

    // A work request with room for `max_gather` pieces, valid until `connection` is told to post.
    ibv_send_wr& stage(Connection& connection);

    // Gives receive buffers back once it has `refill_batch` of them, or finds nothing else to do.
    bool poll();
    // Asks for a completion event, unless hosts are due back so soon that it keeps the shard awake instead.
    void prepare_to_sleep();
    bool at_rest() const;

private:
    static constexpr size_t poll_batch = 64;
    static constexpr size_t staging_slots = 64;

    struct Staged {
        ibv_send_wr request;
        std::array<ibv_sge, max_gather> pieces;
    };
    struct Receive {
        ibv_recv_wr request;
        ibv_sge buffer;
    };
    struct Lingering {
        Nanos since;
        std::unique_ptr<Link> link;
    };

    Device(Shard& shard, Adapter& adapter, Region pages, Region zeros,
           std::shared_ptr<std::atomic<uint32_t>> adapter_connections);

    std::byte* receive_buffer(size_t index) const {
        return &receive_memory_.bytes()[index * max_message_bytes];
    }
    Connection* find(uint32_t number);
    void dispatch(std::span<const ibv_wc> completions);
    void refill();
    void post_staged();
    void keep_ticking();
    void on_tick();
    void destroy_lingering();

    Shard& shard_;
    Adapter& adapter_;
    Adapter::Limits limits_;
    WaitChannel completion_slots_;
    Region pages_;
    Region zeros_;
    PageBuffer receive_memory_;
    Region receive_region_;
    std::vector<Receive> receives_;
    ibv_recv_wr* spent_ = nullptr;  // A chain of those that have been read.
    uint32_t spent_count_ = 0;

    std::unordered_map<uint32_t, Connection*> connections_;
    std::shared_ptr<std::atomic<uint32_t>> adapter_connections_;  // Those of all shards.
    Connection* last_found_ = nullptr;
    std::deque<Lingering> lingering_;
    WaitEntry destroying_;
    Timer tick_;

    std::array<Staged, staging_slots> staging_{};
    size_t staged_count_ = 0;
    List<Connection> with_staged_work_;
    WaitEntry end_of_turn_;
    Nanos awake_until_ = 0;
    WaitEntry staying_awake_;
};

}  // namespace svc::rdma
