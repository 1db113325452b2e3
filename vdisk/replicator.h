// Remote copy, for all the vdisks of this node. It lies above their caches, on the estate's shard, follows
// the estate's plans, and does nothing for a vdisk that is not active here.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/wire.h"
#include "vdisk/estate.h"

namespace svc::vdisk {

class Exchange;
class Primary;
class Secondary;

struct ReplicaFacts {
    enum class Partner : uint8_t { unreachable, secondary, not_secondary, unfit };

    // All but `is_receiving` are the primary's, while it is running.
    Partner partner = Partner::unreachable;
    bool is_synchronized = false;  // Each write that is acknowledged is on both systems.
    bool is_level = false;         // It is yielding, and the secondary has everything.
    bool is_receiving = false;     // The secondary has a primary at the other end.
    uint32_t progress = 0;         // Of the copy or cycle that is under way, in percent.
    int64_t freeze_time = 0;       // Of the far copy, if it knows a later one than the plan does.
    uint64_t sent_bytes = 0;       // By copies and cycles, for its whole set, since this node has had it.
    std::string trouble;           // Why the last attempt failed, and the way out.
};

class Replicator final : public Wire::Receiver {
public:
    // `wall_time` gives milliseconds since 1970. It must be destroyed before the estate.
    Replicator(Shard& shard, Estate& estate, std::function<int64_t()> wall_time);
    ~Replicator();

    // Hosts' requests to a vdisk with a replica go to the device that this returns, in place of `cache`;
    // attach it only once they all will. For a vdisk without one, that passes them on. `plain` is the same
    // cache behind a `PlainPages`.
    BlockDevice& attach(uint64_t vdisk, BlockDevice& cache, BlockDevice& plain);
    // Once hosts have let go of it. `done` runs from the run queue when neither device is in use.
    void detach(uint64_t vdisk, Callback done);
    // For copies and cycles, from this node. 0 is no limit.
    void set_bandwidth(uint64_t partner, uint64_t bytes_per_second);
    ReplicaFacts facts(uint64_t vdisk) const;

    void on_open(Wire& wire) override;
    void on_message(Wire& wire, std::span<const std::byte> message) override;
    void on_close(Wire& wire) override;

private:
    void review(uint64_t vdisk);
    void review_set(uint64_t set);

    std::unique_ptr<Exchange> exchange_;
    std::map<uint64_t, std::shared_ptr<Primary>> primaries_;  // By set.
    std::map<uint64_t, std::shared_ptr<Secondary>> secondaries_;
    std::map<uint64_t, uint64_t> sets_;  // By vdisk, as they were last seen.
    std::set<uint64_t> rolling_back_;
};

}  // namespace svc::vdisk
