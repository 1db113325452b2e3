#include "core/crew.h"

#include <utility>

#include "core/assert.h"

namespace svc {

uint32_t least_loaded(uint32_t shards, const std::function<uint32_t(uint32_t shard)>& load_of) {
    uint32_t best = 0;
    uint32_t least = load_of(0);
    for (uint32_t shard = shards - 1; shard > 0; --shard) {
        const uint32_t load = load_of(shard);
        if (load > least) continue;
        best = shard;
        least = load;
    }
    return best;
}

void Crew::run(uint32_t shard, std::function<void()> job) {
    if (shard == 0)
        job();
    else
        mesh_->courier(0, shard).send_large(std::move(job));
}

void Crew::run_everywhere(const std::function<void(uint32_t shard, Callback ended)>& start, Callback done) {
    ASSERT(unfinished_ == 0);
    unfinished_ = size();
    done_ = done;
    for (uint32_t shard = 0; shard < size(); ++shard)
        run(shard, [this, start, shard] { start(shard, [this, shard] { report_from(shard); }); });
}

void Crew::report_from(uint32_t shard) {
    const Callback count = [this] {
        if (--unfinished_ == 0) done_();
    };
    if (shard == 0)
        count();
    else
        mesh_->courier(shard, 0).send(count);
}

}  // namespace svc
