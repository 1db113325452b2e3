// Readings as they go between nodes. They are terse, as there are many.
#include "mgmt/archive.h"
#include "mgmt/readings.h"

namespace svc::mgmt::archive {

void describe(Archive& field, Tally& tally) { field("b", tally.bytes)("t", tally.time)("h", tally.buckets); }

void describe(Archive& field, Reading& reading) {
    Meter& meter = reading.meter;
    field("s", reading.serial)("h", meter.read_hits)("r", meter.reads)("w", meter.writes);
    field("o", meter.others)("e", meter.errors)("d", meter.throttled)("l", meter.throttled_time);
}

void describe(Archive& field, Sample& sample) { field("v", sample.values); }

}  // namespace svc::mgmt::archive
