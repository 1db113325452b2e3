#include "core/meter.h"

#include <functional>
#include <numeric>

namespace svc {
namespace {

template <class Combine>
Tally& combine(Tally& into, const Tally& other, Combine with) {
    into.bytes = with(into.bytes, other.bytes);
    into.time = with(into.time, other.time);
    std::ranges::transform(into.buckets, other.buckets, into.buckets.begin(), with);
    return into;
}

template <class Combine>
Meter& combine(Meter& into, const Meter& other, Combine with) {
    combine(into.reads, other.reads, with);
    combine(into.writes, other.writes, with);
    for (const auto counter :
         {&Meter::read_hits, &Meter::others, &Meter::errors, &Meter::throttled, &Meter::throttled_time})
        into.*counter = with(into.*counter, other.*counter);
    return into;
}

}  // namespace

uint64_t Tally::count() const { return std::accumulate(buckets.begin(), buckets.end(), uint64_t{0}); }

Nanos Tally::mean() const { return static_cast<Nanos>(time / std::max<uint64_t>(count(), 1)); }

Nanos Tally::quantile(double fraction) const {
    double rank = fraction * static_cast<double>(count());
    for (size_t bucket = 0; bucket + 1 < bucket_count; ++bucket) {
        const auto within = static_cast<double>(buckets[bucket]);
        if (within > 0 && rank <= within) {
            const Nanos floor = bucket == 0 ? 0 : bound_of(bucket - 1);
            return floor + static_cast<Nanos>(static_cast<double>(bound_of(bucket) - floor) * rank / within);
        }
        rank -= within;
    }
    return buckets.back() > 0 ? bound_of(bucket_count - 2) : 0;
}

Tally& Tally::operator+=(const Tally& other) { return combine(*this, other, std::plus()); }
Meter& Meter::operator+=(const Meter& other) { return combine(*this, other, std::plus()); }

Meter Meter::since(const Meter& earlier) const {
    bool has_fallen = false;
    Meter growth = *this;
    combine(growth, earlier, [&has_fallen](uint64_t now, uint64_t before) {
        has_fallen |= now < before;
        return now - before;
    });
    return has_fallen ? *this : growth;
}

}  // namespace svc
