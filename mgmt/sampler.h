// Keeps the last five minutes of what one shard has done, second by second. It belongs to that shard.
#pragma once

#include <vector>

#include "core/shard.h"
#include "mgmt/readings.h"

namespace svc::backend {
class Backend;
}

namespace svc::mgmt {

struct Home;

class Sampler {
public:
    // Either may be null, if the shard has none.
    Sampler(Shard& shard, Home* home, const backend::Backend* back_end);

    // The newest first.
    std::vector<Sample> samples() const;

private:
    Sample totals() const;
    void await_next_second();
    void take_sample();

    Shard& shard_;
    Home* const home_;
    const backend::Backend* const back_end_;
    Sample last_totals_;
    std::vector<Sample> ring_ = std::vector<Sample>(max_samples);
    size_t taken_ = 0;
    Timer timer_;
};

}  // namespace svc::mgmt
