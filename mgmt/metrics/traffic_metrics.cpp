// The counters and histograms of the node, its vdisks, hosts, mdisks and paths.
#include "mgmt/commands/mdisks.h"
#include "mgmt/metrics/metrics.h"

namespace svc::mgmt {
namespace {

struct MeteredObject {
    std::string_view kind;
    Labels labels;
    Meter meter;
};

void add_meter(Exposition& page, const MeteredObject& object) {
    const auto name = [&object](std::string_view end) { return fmt::format("{}_{}", object.kind, end); };
    const auto count = [&](std::string_view end, std::string_view help, const Labels& labels,
                           uint64_t value) {
        page.counter(name(end), help, labels, static_cast<double>(value));
    };
    const Meter& meter = object.meter;
    constexpr std::string_view commands_help = "Commands that succeeded.";
    for (const auto& [operation, tally] : {std::pair("read", &meter.reads), {"write", &meter.writes}}) {
        const Labels labels = with_label(object.labels, "op", operation);
        count("commands_total", commands_help, labels, tally->count());
        count("bytes_total", "Data that commands moved.", labels, tally->bytes);
        page.latencies(name("latency_seconds"), "How long commands took.", labels, *tally);
    }
    count("errors_total", "Commands that failed.", object.labels, meter.errors);
    if (object.kind == "path") return;
    count("commands_total", commands_help, with_label(object.labels, "op", "other"), meter.others);
    if (object.kind == "mdisk") return;
    count("read_hits_total", "Reads that the cache had all of.", object.labels, meter.read_hits);
    count("throttled_total", "Commands that a throttle delayed.", object.labels, meter.throttled);
    page.counter(name("throttled_seconds_total"), "Their delays, added up.", object.labels,
                 static_cast<double>(meter.throttled_time) / second);
}

// A shard is asked for only some hundreds at a time.
std::vector<Reading> own_readings(Job& job) {
    Question question{.topic = Question::Topic::meters,
                      .metered = metered_vdisks | metered_hosts | metered_mdisks};
    std::vector<Reading> readings;
    while (true) {
        const std::vector<Reading> part = job.ask(job.node_id(), question, {}).readings;
        readings.insert(readings.end(), part.begin(), part.end());
        if (part.size() < max_readings) return readings;
        question.from = part.back().serial + 1;
    }
}

}  // namespace

void add_traffic_metrics(Exposition& page, Job& job) {
    std::vector<MeteredObject> objects;
    for (const auto& [serial, meter] : own_readings(job)) {
        if (serial == 0) objects.push_back({"node", {}, meter});
        for (const auto& [kind, object] : std::initializer_list<std::pair<std::string_view, const Object*>>{
                 {"vdisk", job.config.vdisks.find(serial)},
                 {"host", job.config.hosts.find(serial)},
                 {"mdisk", job.config.mdisks.find(serial)}})
            if (object != nullptr) objects.push_back({kind, {{kind, object->name}}, meter});
    }
    for (const auto& [mdisk, status] : with_status(job, pooled_mdisks(job)))
        for (const backend::PathStatus& path : status.paths)
            objects.push_back({"path",
                               {{"mdisk", mdisk->name}, {"path", path.name}},
                               {.reads = path.reads, .writes = path.writes, .errors = path.errors}});
    job.unlocked([&] {
        for (const MeteredObject& object : objects) add_meter(page, object);
    });
}

}  // namespace svc::mgmt
