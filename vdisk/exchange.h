// What all of a node's primaries and secondaries share.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "core/wire.h"
#include "vdisk/estate.h"
#include "vdisk/remote_messages.h"
#include "vdisk/stack.h"

namespace svc::vdisk {

class Front;
class Session;

// Bytes on the heap, as pages.
class Parcel {
public:
    explicit Parcel(std::span<const std::byte> contents) : bytes_(contents.begin(), contents.end()) {}
    explicit Parcel(size_t size) : bytes_(size) {}

    std::span<const std::byte> bytes() const { return bytes_; }
    PageSpan span();

private:
    std::vector<std::byte> bytes_;
    std::vector<std::byte*> pages_;
};

class Exchange {
public:
    // The way to one other system.
    struct Route {
        explicit Route(RunQueue& run_queue) : chunks(run_queue, 64), sends(run_queue, 32) {}

        std::vector<Wire*> wires;  // That this node dialled.
        WaitChannel chunks;        // That copies may have under way.
        // Those that may have data on the link. Requests for digests queue behind that, so if all could, the
        // link would idle for a round trip after each burst.
        WaitChannel sends;
        std::vector<std::unique_ptr<PageBuffer>> spare_buffers;
        uint64_t bytes_per_second = 0;
        Nanos busy_until = 0;
        uint64_t owed_bytes = 0;  // That its requests hold here, those of ended sessions too.
    };

    Exchange(Shard& its_shard, Estate& its_estate, std::function<int64_t()> its_wall_time,
             CallbackOf<uint64_t> review);
    ~Exchange();

    // Blank if the vdisk has gone.
    const Replica& replica(uint64_t vdisk) const;
    // Null unless it is served here.
    Stack* active(uint64_t vdisk) const;
    bool serves(const std::vector<uint64_t>& vdisks) const;
    bool has_lease() const { return estate.grounds_->steward.has_lease(); }
    Route& route(uint64_t partner) { return routes_.try_emplace(partner, shard.run_queue()).first->second; }
    void request(uint64_t vdisk, const RemoteRequest& request) const;
    uint64_t new_ticket() const { return shard.random().next() >> 1 | 1; }

    // Waits for the requests that they have in flight, and then for their caches.
    Task<Status> drain(const std::vector<uint64_t>& vdisks);
    Task<Status> visit_changes(uint64_t vdisk, CallbackOf<IntentLog&> visit) const;
    // Until the route may carry this much more, or the session is over.
    Task<> pace(Route& route, uint64_t bytes, const Session& session);

    Shard& shard;
    Estate& estate;
    std::function<int64_t()> wall_time;
    CallbackOf<uint64_t> review;
    std::map<uint64_t, std::shared_ptr<Front>> fronts;
    Errands errands;

private:
    Task<Status> drain_one(uint64_t vdisk);

    std::map<uint64_t, Route> routes_;
};

}  // namespace svc::vdisk
