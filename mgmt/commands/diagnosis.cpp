// Finding out what happened: the event log, the trace ring, the log, and a bundle of them all.
#include "core/recent_log.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/job.h"

namespace svc::mgmt {
namespace {

std::string_view status_of(const Event& event) {
    if (event.expired) return "expired";
    return event.alert ? "alert" : "message";
}

Row event_row(const Event& event) {
    Row row;
    row.add("sequence_number", event.serial)
        .add("last_timestamp", timestamp_text(event.last_time))
        .add("object_type", event.object_type)
        .add("object_id", event.object.name.empty() ? "" : std::to_string(event.object.id))
        .add("object_name", event.object.name)
        .add("copy_id", "")
        .add("status", status_of(event))
        .add("fixed", yes_no(event.fixed))
        .add("event_id", event.id)
        .add("error_code", event.alert ? std::to_string(event.id) : "")
        .add("event_count", event.count)
        .add("description", event.description);
    return row;
}

Reply lseventlog(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Event& event : job.events.oldest_first()) {
        if (arguments.operand() && parse_number(arguments.object()) != event.serial) continue;
        if (arguments.text_or(event.alert ? "alert" : "message", "yes") == "no") continue;
        if (event.alert && !event.unfixed() && arguments.text_or("fixed", "yes") == "no") continue;
        rows.push_back(event_row(event));
        if (wants_details(arguments)) rows.back().add("first_timestamp", timestamp_text(event.first_time));
    }
    if (arguments.operand() && rows.empty())
        throw Refusal(Code::no_such_object, "The event {} does not exist", arguments.object());
    Reply reply = listing(arguments, std::move(rows));
    if (arguments.has("count")) reply.last_rows = arguments.number("count", 1, UINT32_MAX);
    return reply;
}

Reply cheventlog(Job& job, const Arguments& arguments) {
    if (!job.events.fix(arguments.number("fix", 1, INT64_MAX)))
        throw Refusal(Code::unsuitable_object,
                      "The event {} is not an unfixed alert; see lseventlog -fixed no -message no",
                      arguments.text("fix"));
    job.unlocked([&job] { job.events.flush(); });
    return {};
}

Reply lstrace(Job& job, const Arguments& /*arguments*/) {
    std::vector<Transition> steps;
    for (uint32_t shard = 0; shard < job.shards().size(); ++shard) {
        Reactor& reactor = job.shards().reactor(shard);
        reactor.call(
            [&] { std::ranges::copy(reactor.shard().trace().oldest_first(), back_inserter(steps)); });
    }
    std::ranges::stable_sort(steps, {}, &Transition::time);
    std::vector<Row> rows;
    for (const Transition& step : steps)
        rows.emplace_back()
            .add("time", fmt::format("{}.{:06}", step.time / second, step.time % second / microsecond))
            .add("machine", step.machine->name)
            .add("object", fmt::format("{}", step.object))
            .add("from", step.machine->states[step.edge.from])
            .add("event", step.machine->events[step.edge.event])
            .add("to", step.machine->states[step.edge.to]);
    return Reply::list(std::move(rows));
}

Reply showlog(Job& /*job*/, const Arguments& /*arguments*/) {
    return Reply::message(joined(log::recent_lines(), "\n"));
}

Reply showsettings(Job& job, const Arguments& /*arguments*/) {
    std::vector<std::string> lines = split(settings_summary(job.settings), "\n");
    lines.pop_back();  // It says that the file is valid, which may have changed since.
    return Reply::message(fmt::format("version {}\n{}", SVC_VERSION, joined(lines, "\n")));
}

Reply supportbundle(Job& /*job*/, const Arguments& /*arguments*/) {
    throw Refusal(Code::unknown_command, "Only svcctl can save a support bundle");
}

}  // namespace

Subject diagnosis_commands() {
    return {
        "Finding out",
        {
            {"lseventlog",
             "List this node's latest events, oldest first. An alert stays unfixed until its cause is "
             "gone or "
             "cheventlog marks it. At a restart it expires, unless it tells of lost data, and is raised "
             "again if it still holds.",
             Role::monitor,
             {{"alert", "yes|no", "Whether to list alerts; by default yes."},
              {"message", "yes|no", "Whether to list messages; by default yes."},
              {"fixed", "yes|no", "Whether to list fixed and expired alerts; by default yes."},
              {"count", "N", "Only the last N of those that match."}},
             {"SEQUENCE_NUMBER", Need::optional},
             lseventlog},
            {"cheventlog",
             "Mark an alert as fixed.",
             Role::service,
             {{"fix", "SEQUENCE_NUMBER", "The alert.", Need::required}},
             {},
             cheventlog,
             Effect::running_nodes},
            {"lstrace",
             "Dump the shards' trace rings of state machine transitions. Times are seconds since boot.",
             Role::monitor,
             {},
             {},
             lstrace},
            {"showlog",
             "Print the last 4,096 lines of this node's log, since it started.",
             Role::service,
             {},
             {},
             showlog,
             Effect::none},
            {"showsettings",
             "Print this node's version and the settings that it runs with, but for arrays' URLs.",
             Role::monitor,
             {},
             {},
             showsettings},
            {"supportbundle",
             "Save this node's versions, settings, listings, events, health, traces and log in a new tar.gz "
             "file. It holds no secrets. By default it is `svcnode-support-TIME.tar.gz`, in the current "
             "folder.",
             Role::local,
             {},
             {"FILE", Need::optional},
             supportbundle,
             Effect::none},
        }};
}

}  // namespace svc::mgmt
