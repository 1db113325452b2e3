#include "cache/stream_detector.h"

#include "core/page_span.h"

namespace svc::cache {

StreamDetector::Range StreamDetector::observe(uint64_t sector, uint64_t sectors, uint64_t max_lead,
                                              uint64_t device_sectors) {
    constexpr uint32_t requests_to_be_sure = 3;
    constexpr uint64_t min_lead = 256;
    for (Stream& stream : streams_) {
        if (stream.next != sector) continue;
        stream.next += sectors;
        stream.requests = std::min(stream.requests + 1, requests_to_be_sure);
        if (stream.requests < requests_to_be_sure) return {};

        // The lead grows with the stream, and is topped up in halves so that the back end sees large reads.
        const uint64_t lead = std::min(std::max(2 * (stream.next - stream.first), min_lead), max_lead);
        const uint64_t from = std::max(stream.read_until, round_up(stream.next, page_sectors));
        const uint64_t step = round_up(std::min<uint64_t>(lead / 2, max_io_sectors), page_sectors);
        if (from + step > stream.next + lead || from >= device_sectors) return {};
        stream.read_until = std::min(from + step, device_sectors);
        return {from, stream.read_until - from};
    }
    streams_[oldest_++ % streams_.size()] = {.first = sector, .next = sector + sectors, .requests = 1};
    return {};
}

}  // namespace svc::cache
