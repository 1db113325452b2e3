// All of a node's shards, as shard 0 sees them when it deals work out. It belongs to shard 0, and is alone
// until it is given a mesh. Nothing here is for the I/O path.
#pragma once

#include <cstdint>
#include <functional>

#include "core/courier.h"

namespace svc {

// The shard with the least load. Shard 0 loses a tie, since it also has the back end.
uint32_t least_loaded(uint32_t shards, const std::function<uint32_t(uint32_t shard)>& load_of);

class Crew {
public:
    void use(Mesh& mesh) { mesh_ = &mesh; }
    uint32_t size() const { return mesh_ != nullptr ? mesh_->shards() : 1; }

    // Each shard runs its jobs in order; shard 0 does so inside this call.
    void run(uint32_t shard, std::function<void()> job);
    // Runs `start` on every shard, after the jobs that were sent to it before. `done` runs on shard 0 once
    // each has run its `ended`. One at a time.
    void run_everywhere(const std::function<void(uint32_t shard, Callback ended)>& start, Callback done);

private:
    void report_from(uint32_t shard);

    Mesh* mesh_ = nullptr;
    uint32_t unfinished_ = 0;
    Callback done_;
};

}  // namespace svc
