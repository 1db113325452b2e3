// All that the RDMA machines know of adapters and the connection manager. It is as thin as it can be, down to
// the verbs' own work requests, so that a stand-in can drive the real machines without hardware.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/callback.h"
#include "drivers/rdma/address.h"

namespace svc {
class Reactor;
}

namespace svc::rdma {

inline constexpr uint32_t receive_slots = 1024;   // In each adapter's shared receive queue.
inline constexpr uint32_t max_gather = 16;        // Local pieces in one work request.
inline constexpr uint32_t max_inline_bytes = 96;  // A status fits, and most adapters take this much.

// Memory that an adapter may use until this is destroyed. No host can name it.
class Registration {
public:
    virtual ~Registration() = default;
    uint32_t key = 0;
};

// One shard's completion queue and shared receive queue, in a protection domain that all shards share.
class Adapter {
public:
    struct Limits {
        uint32_t completion_slots;
        uint32_t write_gather;
        uint32_t read_gather;
        uint32_t read_depth;
    };

    virtual ~Adapter() = default;
    virtual Limits limits() const = 0;
    // Throws Error.
    virtual std::unique_ptr<Registration> register_memory(std::span<std::byte> memory) = 0;
    virtual void post_receives(ibv_recv_wr& chain) = 0;
    virtual size_t poll(std::span<ibv_wc> completions) = 0;
    // The next completion wakes the reactor.
    virtual void arm() = 0;
};

struct ConnectRequest {
    std::vector<std::byte> private_data;
    SocketAddress local;  // The address that the host dialled.
    SocketAddress peer;
    uint32_t read_depth = 0;  // RDMA READs that the host serves at once.
};

// A host's request to connect, and then its queue pair. Once it is destroyed, the adapter touches no memory
// on its behalf.
class Link {
public:
    virtual ~Link() = default;
    // Returns the queue pair's number. Throws Error.
    virtual uint32_t accept(std::span<const std::byte> private_data, uint32_t send_slots,
                            uint32_t read_depth) = 0;
    virtual void reject(std::span<const std::byte> private_data) = 0;
    // False if some of the chain was not taken.
    virtual bool post(ibv_send_wr& chain) = 0;
    // Tells the host, and makes all that is posted complete, in order.
    virtual void disconnect() = 0;

    Adapter* adapter = nullptr;
    ConnectRequest request;
    uint32_t inline_bytes = max_inline_bytes;  // The longest inline message; `accept` may lower it.
    CallbackOf<const char*> lost;              // If set, hears why the connection manager gave the link up.
};

// Stops listening when destroyed.
class Listener {
public:
    virtual ~Listener() = default;
    std::vector<Adapter*> adapters;  // Those that it hears on at the start.
};

class Fabric {
public:
    virtual ~Fabric() = default;
    // Throws Error.
    virtual std::unique_ptr<Listener> listen(const Address& address,
                                             std::function<void(std::unique_ptr<Link>)> requested) = 0;

    // This shard's queues on the device that another shard knows as `first`. Throws Error.
    virtual Adapter& share(Adapter& first) = 0;
    // Makes an unanswered link report to this fabric. The shard that heard the request calls it, and may
    // then only pass the link on. Throws Error.
    virtual void take_over(Link& link) = 0;
};

// This machine's adapters, through librdmacm and libibverbs. Throws Error if it has none.
std::unique_ptr<Fabric> open_system_fabric(Reactor& reactor);

}  // namespace svc::rdma
