// Readings as they go between nodes. The keys are short, as there are many.
#include "mgmt/archive.h"
#include "mgmt/readings.h"

namespace svc::mgmt::archive {

void describe(Archive& field, Tally& tally) { field("b", tally.bytes)("t", tally.time)("h", tally.buckets); }

void describe(Archive& field, Reading& reading) {
    Meter& meter = reading.meter;
    field("s", reading.serial)("t", reading.taken)("h", reading.read_hits)("m", reading.read_misses);
    field("r", meter.reads)("w", meter.writes)("o", meter.others)("e", meter.errors);
    field("d", meter.throttled)("l", meter.throttled_time);
}

void describe(Archive& field, Statistic& statistic) {
    field("name", statistic.name)("current", statistic.current);
    field("peak", statistic.peak)("peak_time", statistic.peak_time);
}

}  // namespace svc::mgmt::archive
