// Counts of finished requests, which only ever grow. Rates come from the difference of two copies.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>

#include "core/clock.h"

namespace svc {

// Of the requests in one direction.
struct Tally {
    static constexpr size_t bucket_count = 23;
    static constexpr Nanos first_bound = 16 * microsecond;
    // The longest latency in a bucket; each is twice the one before. The last bucket has no bound.
    static constexpr Nanos bound_of(size_t bucket) { return first_bound << bucket; }

    void add(uint64_t moved_bytes, Nanos latency) {
        bytes += moved_bytes;
        time += static_cast<uint64_t>(latency);
        const size_t bucket = std::bit_width(static_cast<uint64_t>((latency - 1) / first_bound));
        ++buckets[std::min(bucket, bucket_count - 1)];
    }

    uint64_t count() const;
    // Both are 0 if there were no requests. A quantile is interpolated within its bucket.
    Nanos mean() const;
    Nanos quantile(double fraction) const;

    Tally& operator+=(const Tally& other);

    uint64_t bytes = 0;
    uint64_t time = 0;  // The sum of the latencies.
    std::array<uint64_t, bucket_count> buckets{};
};

struct Meter {
    Meter& operator+=(const Meter& other);
    // All of this one, if it has been started afresh since.
    Meter since(const Meter& earlier) const;
    bool is_blank() const { return (reads.bytes | writes.bytes | others | errors) == 0; }

    uint64_t requests() const { return reads.count() + writes.count() + others + errors; }

    uint64_t read_hits = 0;  // Reads that the cache had all of.
    Tally reads;
    Tally writes;
    uint64_t others = 0;
    uint64_t errors = 0;     // They are counted as none of the above.
    uint64_t throttled = 0;  // Those that a throttle delayed, and by how long in all.
    uint64_t throttled_time = 0;
};

// Gathers the meters of a range of serials from several owners.
struct MeterSums {
    // Takes the `most` lowest that are not blank, so that no shard is held up for long.
    template <class Object, class MeterOf>
    void add(const std::map<uint64_t, Object>& objects, MeterOf meter_of) {
        size_t taken = 0;
        for (auto next = objects.lower_bound(first); next != objects.end(); ++next) {
            if (next->first > last || taken == most) return;
            const Meter& meter = meter_of(next->second);
            if (meter.is_blank()) continue;
            by_serial[next->first] += meter;
            ++taken;
        }
    }

    uint64_t first = 0;
    uint64_t last = UINT64_MAX;
    size_t most = SIZE_MAX;
    std::map<uint64_t, Meter> by_serial;
};

}  // namespace svc
