// The one copier. All background work is done in short steps, each of which looks at how things stand, does
// the next piece, and says how long to pause. What a step has done is in the maps or the marks, so the work
// resumes anywhere after a crash.
#pragma once

#include <functional>
#include <list>

#include "vdisk/grounds.h"

namespace svc::vdisk {

inline constexpr Nanos until_stirred = -1;
inline constexpr Nanos retry_pause = second;
inline constexpr Nanos buffer_pause = 20 * millisecond;

// Sizes the steps of a copy, and spaces them, for one of the plans' rates.
class Pace {
public:
    Pace(Shard& shard, uint32_t rate) : shard_(shard), rate_(bytes_per_second(rate)), start_(shard.now()) {}

    bool is_paused() const { return rate_ == 0; }
    uint64_t step_sectors() const {
        return std::clamp<uint64_t>(rate_ / 8 / sector_bytes, max_io_sectors / 4, max_io_sectors);
    }
    Nanos pause_after(uint64_t sectors) const {
        const auto due = static_cast<Nanos>(sectors * sector_bytes * second / rate_);
        return std::max<Nanos>(0, start_ + due - shard_.now());
    }

private:
    Shard& shard_;
    uint64_t rate_;
    Nanos start_;
};

// One vdisk's kinds of work, which run side by side. None that is waiting to be stirred has a timer running.
class Chores {
public:
    using Step = std::function<Task<Nanos>()>;

    Chores(Grounds& grounds, Callback on_rest) : grounds_(grounds), on_rest_(on_rest) {}

    void add(Step step) { chores_.emplace_back(grounds_.shard, std::move(step)); }
    void set_enabled(bool enabled);
    bool is_enabled() const { return enabled_; }
    bool is_resting() const { return running_ == 0; }
    // Something has changed. It does not cut a pause short.
    void stir();

private:
    struct Chore {
        Chore(Shard& shard, Step its_step) : timer(shard), step(std::move(its_step)) {}

        Timer timer;
        Step step;
        bool running = false;
        bool stirred = false;
    };

    void schedule(Chore& chore, Nanos pause);
    Task<> run(Chore& chore);

    Grounds& grounds_;
    Callback on_rest_;
    std::list<Chore> chores_;
    bool enabled_ = false;
    uint32_t running_ = 0;
};

}  // namespace svc::vdisk
