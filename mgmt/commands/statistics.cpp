// lssystemstats and lsnodestats, in SAN Volume Controller's form; and lssystemload, which is finer.
#include <ctime>

#include "mgmt/commands/statistics.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

// Some clients go by position, so those of hardware that we lack are listed too.
constexpr std::string_view statistic_names =
    "compression_cpu_pc cpu_pc fc_mb fc_io sas_mb sas_io iscsi_mb iscsi_io write_cache_pc total_cache_pc "
    "vdisk_mb vdisk_io vdisk_ms mdisk_mb mdisk_io mdisk_ms drive_mb drive_io drive_ms "
    "vdisk_r_mb vdisk_r_io vdisk_r_ms vdisk_w_mb vdisk_w_io vdisk_w_ms "
    "mdisk_r_mb mdisk_r_io mdisk_r_ms mdisk_w_mb mdisk_w_io mdisk_w_ms "
    "drive_r_mb drive_r_io drive_r_ms drive_w_mb drive_w_io drive_w_ms power_w temp_c temp_f "
    "iplink_mb iplink_io iplink_comp_mb cloud_up_mb cloud_up_ms cloud_down_mb cloud_down_ms iser_mb iser_io";

bool is_of_enclosure(const std::string& name) { return name == "power_w" || name.starts_with("temp_"); }

uint64_t rounded_ratio(uint64_t dividend, uint64_t divisor) {
    return divisor == 0 ? 0 : (dividend + divisor / 2) / divisor;
}

uint64_t value_of(std::string_view name, const Sample& sample) {
    using enum Sample::Index;
    const auto& values = sample.values;
    if (name == "cpu_pc") return rounded_ratio(100 * values[busy_time], values[shard_time]);
    if (name == "write_cache_pc") return rounded_ratio(100 * values[dirty_pages], values[cache_pages]);
    if (name == "total_cache_pc") return rounded_ratio(100 * values[used_pages], values[cache_pages]);

    constexpr auto flows = std::to_array<std::pair<std::string_view, Sample::Index>>({
        {"vdisk", vdisk_reads},
        {"vdisk", vdisk_writes},
        {"vdisk_r", vdisk_reads},
        {"vdisk_w", vdisk_writes},
        {"mdisk", mdisk_reads},
        {"mdisk", mdisk_writes},
        {"mdisk_r", mdisk_reads},
        {"mdisk_w", mdisk_writes},
        {"iscsi", iscsi},
        {"iser", iser},
    });
    uint64_t requests = 0;
    uint64_t bytes = 0;
    uint64_t time = 0;
    for (const auto& [subject, flow] : flows) {
        if (subject != name.substr(0, name.rfind('_'))) continue;
        requests += values[flow];
        bytes += values[flow + 1];
        time += values[flow + 2];
    }
    if (name.ends_with("_mb")) return rounded_ratio(bytes, mib);
    return name.ends_with("_ms") ? rounded_ratio(time, requests * millisecond) : requests;
}

std::vector<std::string> chosen_statistics(const Arguments& arguments, bool of_node) {
    std::vector<std::string> known = split(statistic_names, " ");
    if (of_node) std::erase_if(known, is_of_enclosure);
    if (!arguments.has("history")) return known;
    std::vector<std::string> names = arguments.list("history");
    if (names.empty()) throw Refusal(Code::option_missing, "-history needs a statistic, such as vdisk_io");
    for (const std::string& name : names)
        if (std::ranges::count(known, name) == 0)
            throw Refusal(Code::invalid_value, "There is no statistic {} among those that {} lists{}", name,
                          arguments.command().name, suggestion(name, known));
    return names;
}

// Each begins as `start` does.
void add_rows(std::vector<Row>& rows, const Row& start, const std::vector<std::string>& names,
              std::vector<Sample> samples, bool as_history) {
    if (samples.empty()) samples.emplace_back();
    const auto time_of = [now = std::time(nullptr)](size_t age) {
        return timestamp_text(now - static_cast<int64_t>(age));
    };
    for (const std::string& name : names) {
        std::vector<uint64_t> values;
        values.reserve(samples.size());
        for (const Sample& sample : samples) values.push_back(value_of(name, sample));
        if (as_history) {
            for (size_t age = values.size(); age-- > 0;)
                rows.emplace_back(start)
                    .add("sample_time", time_of(age))
                    .add("stat_name", name)
                    .add("stat_value", values[age]);
            continue;
        }
        const auto peak = std::ranges::max_element(values);
        rows.emplace_back(start)
            .add("stat_name", name)
            .add("stat_current", values.front())
            .add("stat_peak", *peak)
            .add("stat_peak_time", time_of(peak - values.begin()));
    }
}

// The newest first.
std::vector<Sample> system_samples(Job& job) {
    std::vector<Sample> sums;
    for (const Report& report : job.survey(job.nodes(), {Question::Topic::samples}))
        add_samples(sums, report.samples);
    return sums;
}

Reply lssystemstats(Job& job, const Arguments& arguments) {
    const std::vector<std::string> names = chosen_statistics(arguments, false);
    std::vector<Row> rows;
    add_rows(rows, {}, names, system_samples(job), arguments.has("history"));
    return Reply::list(std::move(rows));
}

Row load_row(const Sample& sample, int64_t unix_seconds) {
    struct FlowFields {
        Sample::Index flow;
        std::string_view iops, mbps, ms;
    };
    constexpr auto flows = std::to_array<FlowFields>({
        {Sample::vdisk_reads, "read_iops", "read_mbps", "read_ms"},
        {Sample::vdisk_writes, "write_iops", "write_mbps", "write_ms"},
        {Sample::mdisk_reads, "mdisk_read_iops", "mdisk_read_mbps", "mdisk_read_ms"},
        {Sample::mdisk_writes, "mdisk_write_iops", "mdisk_write_mbps", "mdisk_write_ms"},
    });
    Row row;
    row.add("sample_time", timestamp_text(unix_seconds));
    for (const auto& [flow, iops, mbps, ms] : flows) {
        const uint64_t requests = sample.values[flow];
        const uint64_t mean_latency = rounded_ratio(sample.values[flow + 2], requests);
        row.add(iops, requests)
            .add(mbps, fmt::format("{:.2f}", static_cast<double>(sample.values[flow + 1]) / mib))
            .add(ms, fmt::format("{:.3f}", static_cast<double>(mean_latency) / millisecond));
    }
    for (const std::string_view name : {"cpu_pc", "write_cache_pc"}) row.add(name, value_of(name, sample));
    return row;
}

Reply lssystemload(Job& job, const Arguments& /*arguments*/) {
    const std::vector<Sample> samples = system_samples(job);
    const int64_t now = std::time(nullptr);
    std::vector<Row> rows;
    for (size_t age = samples.size(); age-- > 0;)
        rows.push_back(load_row(samples[age], now - static_cast<int64_t>(age)));
    return Reply::list(std::move(rows));
}

Reply lsnodestats(Job& job, const Arguments& arguments) {
    const std::vector<std::string> names = chosen_statistics(arguments, true);
    const std::vector<NodeInfo> nodes = chosen_nodes(job, arguments);
    std::vector<Row> rows;
    for (const Report& report : job.survey(nodes, {Question::Topic::samples})) {
        const NodeInfo& node = *std::ranges::find(nodes, report.node, &NodeInfo::id);
        add_rows(rows, Row().add("node_id", node.id).add("node_name", node.name), names, report.samples,
                 arguments.has("history"));
    }
    if (arguments.operand() && rows.empty()) refuse_silent(nodes[0]);
    return Reply::list(std::move(rows));
}

}  // namespace

void refuse_silent(const NodeInfo& node) {
    throw Refusal(Code::failed, "The node {0} does not answer; see lsnode {0}, or run this there", node.name);
}

Subject statistics_commands() {
    const Option history{"history", "STAT:...", "List these statistics second by second instead."};
    Subject subject{"Statistics",
                    {{"lssystemstats",
                      "List the system's load in the last second, and its peak in the last five minutes.",
                      Role::monitor,
                      {history},
                      {},
                      lssystemstats},
                     {"lsnodestats",
                      "List the same for each node that answers.",
                      Role::monitor,
                      {history},
                      {"NODE", Need::optional},
                      lsnodestats},
                     {"lsnodecanisterstats",
                      "Another name for lsnodestats.",
                      Role::monitor,
                      {history},
                      {"NODE", Need::optional},
                      lsnodestats},
                     {"lssystemload",
                      "List the system's load in each second of the last five minutes, oldest first. Unlike "
                      "lssystemstats, it keeps fractions of a millisecond and of a MiB.",
                      Role::monitor,
                      {},
                      {},
                      lssystemload}}};
    std::ranges::copy(traffic_listings(), back_inserter(subject.commands));
    return subject;
}

}  // namespace svc::mgmt
