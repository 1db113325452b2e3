// One host's queue pair. Messages arrive through its owner; everything that leaves goes through a `Dma`.
// What is posted in one turn reaches the adapter as one chain. A host that takes nothing for `stall_limit`,
// or no longer answers the probe of an idle connection, breaks it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/page_buffer.h"
#include "core/sched.h"
#include "drivers/rdma/dma.h"
#include "drivers/rdma/fabric.h"

namespace svc::rdma {

inline constexpr uint32_t max_message_bytes = 8320;  // Either way. SRP needs 8,260 and iSER's login 8,268.
inline constexpr uint32_t max_connections = 1024;    // On one adapter.
inline constexpr Nanos stall_limit = 15 * second;
inline constexpr Nanos probe_interval = 10 * second;

class Device;

class Connection : public ListNode {
public:
    class Owner {
    public:
        // The bytes lie in the adapter's shared receive queue, and go back to it when this returns. So no
        // host can hold buffers that others need.
        virtual void on_message(std::span<const std::byte> message) = 0;
        // The host left or the queue pair failed: `close` the connection. It runs from the run queue, at most
        // once. Neither call is made after `close`.
        virtual void on_broken(const char* why) = 0;

    protected:
        ~Owner() = default;
    };

    Connection(Device& device, std::unique_ptr<Link> link);
    // Once accepted, destroy it only after `closed`. If it was neither accepted nor rejected, this rejects
    // it.
    ~Connection();

    const ConnectRequest& request() const { return request_; }

    // The answer may wait some seconds. `send_slots` is the depth of the send queue: a message takes one, and
    // so does each `max_gather` pieces of data. False, with the reason logged, if the host has gone or the
    // adapter has no room; the connection can then only be rejected or destroyed.
    bool accept(Owner& owner, std::span<const std::byte> private_data, uint32_t send_slots);
    void reject(std::span<const std::byte> private_data);

    // Disconnects and fails every Dma, those started later too; what is not yet delivered is lost. `closed`
    // runs from the run queue, after the `done` of each Dma that is under way now. Call it at most once.
    void close(Callback closed);

private:
    friend class Context;
    friend class Device;
    friend class Dma;

    enum class Phase : uint8_t { requested, refused, open, flushing };
    struct Posted {
        Dma* dma;
        bool is_read;
    };

    // For Dma, which has won the slots.
    bool is_open() const { return phase_ == Phase::open; }
    ibv_send_wr& stage(Dma& dma, ibv_wr_opcode opcode);
    void report_if_closed();

    // For Context. The link leaves unanswered, as it came.
    std::unique_ptr<Link> release_link();

    // For Device.
    void post_staged();
    void on_received(std::span<const std::byte> message);
    void on_completed(uint64_t sequence);
    void on_tick();
    void fail(const char* why);

    void shut_down();
    void abandon_link();
    Posted& posted(uint64_t sequence) { return posted_[sequence & (posted_.size() - 1)]; }

    Device& device_;
    std::unique_ptr<Link> link_;
    ConnectRequest request_;
    Owner* owner_ = nullptr;
    Phase phase_ = Phase::requested;
    uint32_t number_ = 0;

    WaitChannel send_slots_;
    WaitChannel read_slots_;
    // Carries what lies in unregistered memory, such as a descriptor table or a long message.
    WaitChannel bounce_turn_;
    std::optional<PageBuffer> bounce_;
    std::unique_ptr<Registration> bounce_registration_;

    std::vector<Posted> posted_;  // A ring, by sequence number.
    uint64_t next_sequence_ = 0;
    uint64_t oldest_sequence_ = 0;
    ibv_send_wr* first_staged_ = nullptr;
    ibv_send_wr* last_staged_ = nullptr;

    List<Dma> transfers_;
    Dma probe_;
    Nanos last_progress_ = 0;
    WaitEntry notice_;
    WaitEntry abandoning_;
    Callback closed_;
};

}  // namespace svc::rdma
