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

// The library's objects take several times the memory of their text.
constexpr size_t series_a_batch = 256;

struct PendingFamily {
    void write_batch() {
        const std::string text = prometheus::TextSerializer().Serialize(batch);
        // Only the first keeps the lines HELP and TYPE.
        parts.push_back(parts.empty() ? text : text.substr(text.find("\nsvcnode_") + 1));
        batch.front().metric.clear();
    }

    std::vector<prometheus::MetricFamily> batch;  // Of one.
    std::vector<std::string> parts;
};

}  // namespace

struct Exposition::Families {
    prometheus::ClientMetric& add(std::string_view name, std::string_view help, prometheus::MetricType type,
                                  const Labels& labels) {
        auto place = by_name.find(name);
        if (place == by_name.end())
            place =
                by_name
                    .emplace(name, PendingFamily{{{"svcnode_" + std::string(name), std::string(help), type}}})
                    .first;
        PendingFamily& family = place->second;
        if (family.batch.front().metric.size() == series_a_batch) family.write_batch();
        prometheus::ClientMetric& metric = family.batch.front().metric.emplace_back();
        for (const auto& [label, value] : labels)
            metric.label.push_back({std::string(label), as_utf8(value)});
        return metric;
    }

    std::map<std::string, PendingFamily, std::less<>> by_name;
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

std::string Exposition::finish() {
    size_t bytes = 0;
    for (auto& [name, family] : families_->by_name) {
        family.write_batch();
        for (const std::string& part : family.parts) bytes += part.size();
    }
    std::string text;
    text.reserve(bytes);
    for (const auto& [name, family] : std::exchange(families_->by_name, {}))
        for (const std::string& part : family.parts) text += part;
    return text;
}

}  // namespace svc::mgmt
