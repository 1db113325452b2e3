// What the meters of vdisks, hosts, mdisks and nodes have counted, in all or over an interval; and top.
#include <thread>

#include "mgmt/commands/statistics.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

// A node that is stopping waits for its commands.
constexpr uint64_t max_interval_seconds = 10;
constexpr uint64_t default_top_rows = 5;

// Of one object, on all nodes together.
struct Traffic {
    double iops() const { return read_iops + write_iops; }
    double mbps() const { return read_mbps + write_mbps; }

    Meter meter;
    // Each node has its own clock, so these are summed too. They are 0 without an interval.
    double read_iops = 0;
    double write_iops = 0;
    double read_mbps = 0;
    double write_mbps = 0;
};

struct TrafficSurvey {
    std::map<uint64_t, Traffic> objects;  // By serial, of those that have ever had any.
    std::map<uint32_t, Traffic> nodes;    // By id, of those that answered.
};

struct NodeMeters {
    Nanos taken = 0;
    std::map<uint64_t, Meter> by_serial;
};

std::map<uint32_t, NodeMeters> read_meters(Job& job, Question question) {
    const std::vector<NodeInfo> nodes = job.nodes();
    std::map<uint32_t, NodeMeters> by_node;
    question.from = 0;
    for (Report& report : job.survey(nodes, question)) {
        NodeMeters& meters = by_node[report.node];
        meters.taken = report.taken;
        while (true) {
            for (const Reading& reading : report.readings) meters.by_serial[reading.serial] = reading.meter;
            if (report.readings.size() < max_readings) break;
            question.from = report.readings.back().serial + 1;
            report = job.ask(report.node, question, std::chrono::seconds(5));
        }
    }
    return by_node;
}

void add_traffic(Traffic& traffic, const Meter& meter, Nanos elapsed) {
    traffic.meter += meter;
    if (elapsed <= 0) return;
    const auto rate = [elapsed](uint64_t count) {
        return static_cast<double>(count) * second / static_cast<double>(elapsed);
    };
    traffic.read_iops += rate(meter.reads.count());
    traffic.write_iops += rate(meter.writes.count());
    traffic.read_mbps += rate(meter.reads.bytes) / mib;
    traffic.write_mbps += rate(meter.writes.bytes) / mib;
}

// Other commands run meanwhile. With -total there is no interval.
TrafficSurvey survey_traffic(Job& job, const Arguments& arguments, uint8_t metered, uint64_t serial = 0) {
    const Question question{.topic = Question::Topic::meters, .subject = serial, .metered = metered};
    const bool is_total = arguments.has("total");
    std::map<uint32_t, NodeMeters> earlier;
    if (!is_total) {
        const std::chrono::seconds interval(
            arguments.has("interval") ? arguments.number("interval", 1, max_interval_seconds) : 1);
        earlier = read_meters(job, question);
        job.unlocked([interval] { std::this_thread::sleep_for(interval); });
    }
    TrafficSurvey survey;
    for (const auto& [node, now] : read_meters(job, question)) {
        if (!is_total && !earlier.contains(node)) continue;
        NodeMeters& before = earlier[node];
        for (const auto& [each, meter] : now.by_serial)
            add_traffic(each == 0 ? survey.nodes[node] : survey.objects[each],
                        meter.since(before.by_serial[each]), is_total ? 0 : now.taken - before.taken);
    }
    return survey;
}

std::string whole(double value) { return fmt::format("{:.0f}", value); }
std::string hundredths(double value) { return fmt::format("{:.2f}", value); }
std::string in_ms(Nanos time) { return fmt::format("{:.3f}", static_cast<double>(time) / millisecond); }
std::string percent(uint64_t part, uint64_t all) { return all == 0 ? "" : std::to_string(100 * part / all); }

Tally both_ways(const Meter& meter) { return Tally(meter.reads) += meter.writes; }
std::string hit_percent(const Meter& meter) { return percent(meter.read_hits, meter.reads.count()); }
std::string throttled_percent(const Meter& meter) { return percent(meter.throttled, meter.requests()); }

void add_histogram(Row& row, const Meter& meter) {
    row.group_name = "histogram";
    for (size_t bucket = 0; bucket < Tally::bucket_count; ++bucket)
        if (meter.reads.buckets[bucket] + meter.writes.buckets[bucket] > 0)
            row.group.emplace_back()
                .add("up_to_ms", bucket + 1 < Tally::bucket_count ? in_ms(Tally::bound_of(bucket)) : "")
                .add("read_count", meter.reads.buckets[bucket])
                .add("write_count", meter.writes.buckets[bucket]);
}

// An mdisk lies under the cache and the throttles.
Row traffic_row(const Object& object, const Traffic& traffic, const Arguments& arguments, bool is_mdisk) {
    const Meter& meter = traffic.meter;
    Row row;
    row.add("id", object.id).add("name", object.name);
    if (arguments.has("total")) {
        row.add("reads", meter.reads.count()).add_capacity("read_capacity", meter.reads.bytes);
        row.add("writes", meter.writes.count()).add_capacity("write_capacity", meter.writes.bytes);
    } else {
        row.add("read_iops", whole(traffic.read_iops)).add("read_mbps", hundredths(traffic.read_mbps));
        row.add("write_iops", whole(traffic.write_iops)).add("write_mbps", hundredths(traffic.write_mbps));
    }
    row.add("read_ms", in_ms(meter.reads.mean())).add("write_ms", in_ms(meter.writes.mean()));
    if (!is_mdisk) row.add("hit_pc", hit_percent(meter)).add("throttled_pc", throttled_percent(meter));
    row.add("errors", meter.errors);
    if (!wants_details(arguments)) return row;

    row.add("other_commands", meter.others)
        .add("read_p50_ms", in_ms(meter.reads.quantile(0.5)))
        .add("read_p99_ms", in_ms(meter.reads.quantile(0.99)))
        .add("write_p50_ms", in_ms(meter.writes.quantile(0.5)))
        .add("write_p99_ms", in_ms(meter.writes.quantile(0.99)));
    if (!is_mdisk)
        row.add("read_hits", meter.read_hits)
            .add("throttled_commands", meter.throttled)
            .add("throttled_ms",
                 in_ms(static_cast<Nanos>(meter.throttled_time / std::max<uint64_t>(meter.throttled, 1))));
    add_histogram(row, meter);
    return row;
}

template <auto registry, Metered metered>
Reply list_traffic(Job& job, const Arguments& arguments) {
    arguments.refuse_together("total", "interval");
    std::vector<Object> objects;
    for (const Object* object : chosen(job.config.*registry, arguments)) objects.push_back(*object);
    TrafficSurvey survey =
        survey_traffic(job, arguments, metered, arguments.operand() ? objects[0].serial : 0);
    std::vector<Row> rows;
    rows.reserve(objects.size());
    for (const Object& object : objects)
        rows.push_back(
            traffic_row(object, survey.objects[object.serial], arguments, metered == metered_mdisks));
    return listing(arguments, std::move(rows));
}

Reply lsnodeiostats(Job& job, const Arguments& arguments) {
    arguments.refuse_together("total", "interval");
    const std::vector<NodeInfo> nodes = chosen_nodes(job, arguments);
    const TrafficSurvey survey = survey_traffic(job, arguments, metered_node);
    std::vector<Row> rows;
    for (const NodeInfo& node : nodes)
        if (const auto traffic = survey.nodes.find(node.id); traffic != survey.nodes.end())
            rows.push_back(
                traffic_row({.id = node.id, .name = node.name}, traffic->second, arguments, false));
    if (arguments.operand() && rows.empty()) refuse_silent(nodes[0]);
    return listing(arguments, std::move(rows));
}

Row top_row(std::string_view type, const std::string& name, const Traffic& traffic) {
    const Meter& meter = traffic.meter;
    const Tally both = both_ways(meter);
    const bool is_mdisk = type == "mdisk";
    Row row;
    row.add("type", type)
        .add("name", name)
        .add("iops", whole(traffic.iops()))
        .add("mbps", hundredths(traffic.mbps()))
        .add("write_pc", percent(meter.writes.count(), both.count()))
        .add("ms", in_ms(both.mean()))
        .add("p99_ms", in_ms(both.quantile(0.99)))
        .add("hit_pc", is_mdisk ? "" : hit_percent(meter))
        .add("throttled_pc", is_mdisk ? "" : throttled_percent(meter));
    return row;
}

double noise_of(const Traffic& traffic, std::string_view measure) {
    if (measure == "ms") return static_cast<double>(both_ways(traffic.meter).mean());
    return measure == "mbps" ? traffic.mbps() : traffic.iops();
}

Reply top(Job& job, const Arguments& arguments) {
    const size_t most = arguments.has("rows") ? arguments.number("rows", 1, max_vdisks) : default_top_rows;
    const std::string measure = arguments.text_or("sort", "iops");
    const TrafficSurvey survey =
        survey_traffic(job, arguments, metered_vdisks | metered_hosts | metered_mdisks);

    std::vector<Row> rows;
    for (const NodeInfo& node : job.nodes())
        if (const auto traffic = survey.nodes.find(node.id); traffic != survey.nodes.end())
            rows.push_back(top_row("node", node.name, traffic->second));
    std::multimap<double, uint64_t, std::greater<>> ranking;
    for (const auto& [serial, traffic] : survey.objects)
        if (traffic.iops() > 0) ranking.emplace(noise_of(traffic, measure), serial);
    const auto add_noisiest = [&](std::string_view type, const auto& registry) {
        const size_t end = rows.size() + most;
        for (const auto& [noise, serial] : ranking)
            if (const Object* object = registry.find(serial); object != nullptr && rows.size() < end)
                rows.push_back(top_row(type, object->name, survey.objects.at(serial)));
    };
    add_noisiest("host", job.config.hosts);
    add_noisiest("vdisk", job.config.vdisks);
    add_noisiest("mdisk", job.config.mdisks);
    return Reply::list(std::move(rows));
}

}  // namespace

std::vector<Command> traffic_listings() {
    const Option interval{"interval", "SECONDS", "Measure for this long, up to 10; by default 1."};
    const std::vector<Option> options{
        interval,
        {"total", "", "Instead, answer at once with all that was counted since each node started."}};
    return {
        {"lsvdiskstats",
         "Measure vdisks' rates, latencies and cache hits. A named one has its latency histogram too.",
         Role::monitor,
         options,
         {"VDISK", Need::optional},
         list_traffic<&Configuration::vdisks, metered_vdisks>},
        {"lshoststats",
         "Measure hosts in the same way.",
         Role::monitor,
         options,
         {"HOST", Need::optional},
         list_traffic<&Configuration::hosts, metered_hosts>},
        {"lsmdiskstats",
         "Measure mdisks in the same way. These are the commands that the arrays get, after merging.",
         Role::monitor,
         options,
         {"MDISK", Need::optional},
         list_traffic<&Configuration::mdisks, metered_mdisks>},
        {"lsnodeiostats",
         "Measure nodes in the same way. A command counts at the owner of its vdisk.",
         Role::monitor,
         options,
         {"NODE", Need::optional},
         lsnodeiostats},
        {"top",
         "Show the nodes, and the noisiest hosts, vdisks and mdisks. On a terminal it goes on until Ctrl-C.",
         Role::monitor,
         {interval,
          {"sort", "iops|mbps|ms", "What counts as noisy; by default iops."},
          {"rows", "N", "How many to show of each kind; by default 5."},
          {"count", "N", "End after this many intervals; by default 1, if it is not on a terminal."}},
         {},
         top},
    };
}

}  // namespace svc::mgmt
