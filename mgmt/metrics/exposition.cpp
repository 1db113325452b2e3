#include "mgmt/metrics/exposition.h"

#include <prometheus/text_serializer.h>

#include <limits>
#include <map>
#include <nlohmann/json.hpp>

namespace svc::mgmt {
namespace {

// A path's name may be any bytes, and one label that is not UTF-8 would cost the whole scrape.
std::string as_utf8(const std::string& text) {
    using nlohmann::json;
    if (std::ranges::all_of(text, [](unsigned char letter) { return letter < 0x80; })) return text;
    return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

double in_seconds(uint64_t nanos) { return static_cast<double>(nanos) / second; }

}  // namespace

struct Exposition::Families {
    prometheus::ClientMetric& add(std::string_view name, std::string_view help, prometheus::MetricType type,
                                  const Labels& labels) {
        auto place = places.find(name);
        if (place == places.end()) {
            place = places.emplace(name, list.size()).first;
            list.push_back({"svcnode_" + std::string(name), std::string(help), type});
        }
        prometheus::ClientMetric& metric = list[place->second].metric.emplace_back();
        for (const auto& [label, value] : labels)
            metric.label.push_back({std::string(label), as_utf8(value)});
        return metric;
    }

    std::vector<prometheus::MetricFamily> list;
    std::map<std::string, size_t, std::less<>> places;
};

Exposition::Exposition() : families_(std::make_unique<Families>()) {}
Exposition::~Exposition() = default;

void Exposition::gauge(std::string_view name, std::string_view help, const Labels& labels, double value) {
    families_->add(name, help, prometheus::MetricType::Gauge, labels).gauge.value = value;
}

void Exposition::counter(std::string_view name, std::string_view help, const Labels& labels, double value) {
    families_->add(name, help, prometheus::MetricType::Counter, labels).counter.value = value;
}

// Each bucket is a series to store, so only every second bound is kept.
void Exposition::latencies(std::string_view name, std::string_view help, const Labels& labels,
                           const Tally& tally) {
    auto& histogram = families_->add(name, help, prometheus::MetricType::Histogram, labels).histogram;
    histogram.sample_sum = in_seconds(tally.time);
    for (size_t bucket = 0; bucket < Tally::bucket_count; ++bucket) {
        histogram.sample_count += tally.buckets[bucket];
        if (bucket + 1 == Tally::bucket_count)
            histogram.bucket.push_back({histogram.sample_count, std::numeric_limits<double>::infinity()});
        else if (bucket % 2 == 0)
            histogram.bucket.push_back({histogram.sample_count, in_seconds(Tally::bound_of(bucket))});
    }
}

std::string Exposition::text() const { return prometheus::TextSerializer().Serialize(families_->list); }

}  // namespace svc::mgmt
