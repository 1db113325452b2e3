// What monitors ask: what is wrong now, what to do about it, and the metrics.
#include "mgmt/commands/subjects.h"
#include "mgmt/health/problems.h"
#include "mgmt/job.h"
#include "mgmt/metrics/metrics.h"

namespace svc::mgmt {
namespace {

Reply health(Job& job, const Arguments& /*arguments*/) {
    std::vector<Row> rows;
    for (const Problem& problem : find_problems(job))
        rows.emplace_back()
            .add("severity", severity_text(problem.severity))
            .add("event_id", problem.alert.id)
            .add("object_type", problem.alert.object_type)
            .add("object_name", problem.alert.object.name)
            .add("since", timestamp_text(problem.alert.first_time))
            .add("description", problem.alert.description)
            .add("hosts", joined(problem.hosts, ","))
            .add("data_at_risk", yes_no(problem.is_data_at_risk))
            .add("remedy", problem.remedy);
    return Reply::list(std::move(rows));
}

Reply lsremedy(Job& /*job*/, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Remedy& remedy : remedies())
        if (!arguments.operand() || parse_number(arguments.object()) == remedy.event_id)
            rows.emplace_back()
                .add("event_id", remedy.event_id)
                .add("severity", severity_text(remedy.severity))
                .add("remedy", remedy.text);
    if (rows.empty())
        throw Refusal(Code::no_such_object, "No alert has the event_id {}; lsremedy lists all",
                      arguments.object());
    return listing(arguments, std::move(rows));
}

Reply metrics(Job& job, const Arguments& /*arguments*/) {
    Exposition page;
    add_state_metrics(page, job);
    add_traffic_metrics(page, job);
    Reply reply{Reply::Shape::message};
    job.unlocked([&] { reply.rows.emplace_back().add("message", trimmed(page.finish())); });
    return reply;
}

}  // namespace

Subject health_commands() {
    return {
        "Monitoring",
        {
            {"health",
             "Say what is wrong in the whole system, and what to do. Each problem has its time, the hosts "
             "that it hurts, and whether data is at risk. svcctl exits with 0 if all is well, 1 for a "
             "warning, 2 if a problem is critical, and 3 if it gets no answer.",
             Role::monitor,
             {{"timeout", "SECONDS", "How long svcctl waits for the node; by default 30."}},
             {},
             health},
            {"lsremedy",
             "List what to do about each kind of alert.",
             Role::monitor,
             {},
             {"EVENT_ID", Need::optional},
             lsremedy},
            {"metrics",
             "Print this node's metrics for Prometheus, as `listen.metrics` serves them.",
             Role::monitor,
             {},
             {},
             metrics},
        }};
}

}  // namespace svc::mgmt
