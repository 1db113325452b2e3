// Gathers a node's meters and samples from its shards. For any thread but a shard.
#pragma once

#include <deque>

#include "mgmt/report.h"
#include "mgmt/sampler.h"
#include "mgmt/shards.h"

namespace svc::mgmt {

class MeterReader {
public:
    // Starts sampling. Destroy it once the shards have stopped.
    MeterReader(Shards& shards, Storage& storage, Homes& homes);

    // In the order of their serials. Those that have counted nothing are left out, but for the node's.
    std::vector<Reading> readings(const Question& question) const;
    std::vector<Sample> samples() const;

private:
    Shards& shards_;
    Storage& storage_;
    Homes& homes_;
    std::deque<Sampler> samplers_;  // By shard.
};

}  // namespace svc::mgmt
