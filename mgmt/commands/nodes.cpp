// Naming, stopping and removing nodes.
#include "mgmt/commands/nodes.h"

#include "mgmt/commands/subjects.h"
#include "mgmt/events.h"
#include "mgmt/loss.h"

namespace svc::mgmt {
namespace {

using group::Condition;

constexpr std::chrono::seconds question_patience{5};
constexpr std::chrono::minutes node_stop_patience{5};

std::optional<NodeInfo> find_node(const Job& job, uint32_t id) {
    for (const NodeInfo& node : job.nodes())
        if (node.id == id) return node;
    return std::nullopt;
}

bool holds_data(const Configuration& config, uint32_t io_group) {
    return config.vdisks_in(io_group) > 0 || std::ranges::any_of(config.retirees, [&](const auto& entry) {
               return entry.second.keep_data && entry.second.io_group() == io_group;
           });
}

group::View read_record(Job& job, uint32_t io_group) {
    group::View view;
    job.unlocked([&] { view = job.cluster()->read_record(io_group); });
    return view;
}

bool lists_as_current(const group::Record& record, uint32_t node) {
    const group::ListedCache* listed = record.find(node);
    return listed != nullptr && listed->condition == Condition::current;
}

// False if the record has changed since it was read.
bool abandon(Job& job, const group::View& view, const std::vector<uint32_t>& nodes) {
    group::Record record = view.record;
    for (const uint32_t node : nodes) record.abandon(node);
    if (record == view.record) return true;
    bool swapped = false;
    job.unlocked(
        [&] { swapped = job.cluster()->swap_record(group::group_of(nodes[0]), view.revision, record); });
    if (swapped && !record.drained)
        for (const uint32_t node : nodes) job.events.raise(node_abandoned, {}, fmt::format("node {}", node));
    return swapped;
}

// One that has just died is listed as online for some seconds more, and one without etcd cannot go on alone.
bool is_online_now(Job& job, const NodeInfo& node) {
    if (!node.present || node.standing != "online" || !job.cluster()->fault().empty()) return false;
    try {
        return job.ask(node.id, {Question::Topic::standing}, question_patience).online;
    } catch (const Error&) {
        return false;
    }
}

void check_may_stop(Job& job, const NodeInfo& node) {
    const uint32_t io_group = group::group_of(node.id);
    const std::optional<NodeInfo> partner = find_node(job, group::partner_of(node.id));
    if (!holds_data(job.config, io_group) || (partner && is_online_now(job, *partner))) return;
    throw Refusal(Code::unsuitable_object,
                  "The vdisks of {} would go offline without the node {}, as {}; {}give -force",
                  io_group_name(io_group), node.name,
                  partner ? fmt::format("its partner {} is not online, or lacks etcd", partner->name)
                          : "it has no partner",
                  partner ? "wait for that, or " : "");
}

void check_may_remove(const Job& job, const NodeInfo& node, const group::Record& record) {
    const uint32_t io_group = group::group_of(node.id);
    if (!holds_data(job.config, io_group)) return;
    const uint32_t partner = group::partner_of(node.id);
    const group::ListedCache* listed = record.find(node.id);
    // Only a partner that is up has shown that its cache is as good as the record says.
    const bool covered = lists_as_current(record, partner) &&
                         find_node(job, partner).value_or(NodeInfo()).standing == "online";
    if (!record.drained && listed != nullptr && listed->condition >= Condition::damaged && !covered)
        throw Refusal(Code::unsuitable_object,
                      "The cache of the node {} may hold the only copy of writes to the vdisks of {}; start "
                      "it, or else switch it off for good and give -force to lose them",
                      node.name, io_group_name(io_group));
    if (!find_node(job, partner))
        throw Refusal(Code::unsuitable_object,
                      "The node {} is the last of {}, which has vdisks; add a node or move them first, or "
                      "else make sure that it is switched off and give -force",
                      node.name, io_group_name(io_group));
}

void stop_node(Job& job, const NodeInfo& node) {
    job.ask(node.id, {Question::Topic::stop}, question_patience);
    if (job.cluster() == nullptr) return;  // It waits for its commands before it stops.
    // The lock, if the job has it, keeps the partner from being stopped in the belief that this one stays.
    for (int tries = 0; tries < 100 && is_online_now(job, find_node(job, node.id).value_or(NodeInfo()));
         ++tries)
        job.unlocked([] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); });
    const auto has_stopped = [&] {
        if (node.id == job.node_id()) return job.has_left_group();
        const std::optional<NodeInfo> now = find_node(job, node.id);
        return !now || !now->present || job.has_left_group();
    };
    if (!job.await(has_stopped, node_stop_patience))
        throw Error("The node {} is still stopping; see its log", node.name);
}

Reply stopsystem(Job& job, const Arguments& arguments) {
    if (arguments.has("node")) {
        const NodeInfo node = node_named(job, arguments.text("node"));
        if (node.standing == "offline" && !node.present) return {};
        if (!arguments.has("force")) {
            if (job.cluster() != nullptr && job.cluster()->fault().empty()) job.lock_cluster();
            check_may_stop(job, node);
        }
        stop_node(job, node);
        return {};
    }
    if (job.config.vdisks.size() > 0 && !arguments.has("force"))
        throw Refusal(
            Code::unsuitable_object,
            "Every vdisk would go offline; give -force to stop the whole system, or -node to stop one node");
    if (job.cluster() != nullptr && !job.cluster()->fault().empty())
        throw Error("The other nodes cannot be told, as {}; send each one SIGTERM", job.cluster()->fault());
    // One at a time, so that each has a partner to hand over to, or is the last and drains.
    for (const NodeInfo& node : job.nodes())
        if (node.present && node.id != job.node_id()) stop_node(job, node);
    stop_node(job, find_node(job, job.node_id()).value());
    return {};
}

Reply rmnode(Job& job, const Arguments& arguments) {
    // A partner that is taking over is soon online.
    const uint32_t partner = group::partner_of(node_named(job, arguments.object()).id);
    const auto is_decided = [&] {
        return find_node(job, partner).value_or(NodeInfo()).standing != "pending";
    };
    if (!is_decided()) job.await(is_decided, question_patience);
    job.lock_cluster();
    const NodeInfo node = node_named(job, arguments.object());
    const bool force = arguments.has("force");
    if (job.nodes().size() == 1)
        throw Refusal(Code::unsuitable_object, "The node {} is the system's only one; stopsystem stops it",
                      node.name);
    if (!node.present && node.standing != "offline")
        throw Refusal(Code::unsuitable_object,
                      "The node {} still serves but cannot be told to stop, as {}; stop it by SIGTERM first",
                      node.name, node.detail);
    if (node.present) {
        if (!force) check_may_stop(job, node);
        try {
            stop_node(job, node);
        } catch (const Error&) {
            // One that has just died is present for some seconds more.
            const std::optional<NodeInfo> now = find_node(job, node.id);
            if (now && now->present) throw;
        }
        job.lock_cluster();
        const std::optional<NodeInfo> now = find_node(job, node.id);
        if (!now || now->name != node.name) return {};
        if (now->present && node.id != job.node_id())
            throw Error("The node {} has started again; keep it stopped, and try again", node.name);
    }
    group::View view;
    do {
        view = read_record(job, group::group_of(node.id));
        if (!force) check_may_remove(job, node, view.record);
    } while (!abandon(job, view, {node.id}));

    // Its vdisks go on preferring its place, and so return to a replacement. If no node is left to record a
    // loss, they must not leave the group unmarked.
    const uint32_t io_group = group::group_of(node.id);
    if (!view.record.drained && !find_node(job, group::partner_of(node.id)) &&
        holds_data(job.config, io_group)) {
        job.events.raise(cache_lost, {}, loss_text(true));
        job.commit(loss_in(job.config, io_group, {.all_offline = true}));
    }
    // A node that confirms the commit has seen the removal too. But one that has removed itself cannot
    // commit.
    const bool is_self = node.id == job.node_id();
    if (!is_self) job.remove_node(node.id);
    job.commit(Transaction().erase(NodeProfile{node.id}));
    job.confirm();
    if (is_self) job.remove_node(node.id);
    job.events.raise(node_removed, {}, node.name);
    return {};
}

}  // namespace

NodeInfo node_named(const Job& job, std::string_view typed, Code if_missing) {
    std::vector<std::string> names;
    for (const NodeInfo& node : job.nodes()) {
        if (typed == node.name || parse_number(typed) == node.id) return node;
        names.push_back(node.name);
    }
    throw Refusal(if_missing, "The node {} does not exist; {} {}", typed,
                  names.size() == 1 ? "the only one is" : "there are", joined(names, ", "));
}

std::set<uint32_t> io_groups(const Job& job) {
    std::set<uint32_t> groups;
    for (const NodeInfo& node : job.nodes()) groups.insert(group::group_of(node.id));
    for (uint32_t io_group = 0; io_group < group::max_groups; ++io_group)
        if (job.config.vdisks_in(io_group) > 0) groups.insert(io_group);
    return groups;
}

uint32_t io_group_named(const Job& job, std::string_view typed, Code if_missing) {
    std::vector<std::string> names;
    for (const uint32_t io_group : io_groups(job)) {
        if (typed == io_group_name(io_group) || parse_number(typed) == io_group) return io_group;
        names.push_back(io_group_name(io_group));
    }
    throw Refusal(if_missing, "The I/O group {} does not exist; {} {}", typed,
                  names.size() == 1 ? "the only one is" : "there are", joined(names, ", "));
}

uint32_t choose_node(const Job& job, const Arguments& arguments) {
    std::set<uint32_t> groups;
    for (const std::string& typed : arguments.list("iogrp")) groups.insert(io_group_named(job, typed));
    std::vector<NodeInfo> nodes =
        arguments.has("node") ? std::vector{node_named(job, arguments.text("node"))} : job.nodes();
    if (!groups.empty())
        std::erase_if(nodes,
                      [&](const NodeInfo& node) { return !groups.contains(group::group_of(node.id)); });
    if (nodes.empty() && arguments.has("node"))
        throw Refusal(Code::conflicting_options, "The node {} is not in the I/O group {}",
                      arguments.text("node"), arguments.text("iogrp"));
    if (nodes.empty())
        throw Refusal(Code::unsuitable_object, "The I/O group {} has no node", arguments.text("iogrp"));

    std::set<uint32_t> running;
    for (const NodeInfo& node : nodes)
        if (node.present) running.insert(group::group_of(node.id));
    return std::ranges::min(nodes, {},
                            [&](const NodeInfo& node) {
                                const uint32_t io_group = group::group_of(node.id);
                                return std::tuple(!running.contains(io_group), job.config.vdisks_in(io_group),
                                                  io_group, job.config.vdisks_preferring(node.id));
                            })
        .id;
}

bool abandon_absent_nodes(Job& job, uint32_t io_group) {
    for (const NodeInfo& node : job.nodes_in(io_group)) {
        try {
            if (node.present && node.id != job.node_id())
                job.ask(node.id, {Question::Topic::standing}, question_patience);
        } catch (const Error&) {
            continue;  // One that has just died was still present, and the question has waited that out.
        }
    }
    while (job.cluster() != nullptr) {
        const group::View view = read_record(job, io_group);
        const std::vector<NodeInfo> nodes = job.nodes_in(io_group);
        const auto is_present = [&](uint32_t id) {
            return std::ranges::any_of(nodes,
                                       [id](const NodeInfo& node) { return node.id == id && node.present; });
        };
        std::vector<uint32_t> absent;
        for (const group::ListedCache& listed : view.record.caches) {
            if (is_present(listed.node) && listed.condition == Condition::current) return false;
            if (!is_present(listed.node) && listed.condition >= Condition::damaged)
                absent.push_back(listed.node);
        }
        if (view.record.drained || absent.empty() || std::ranges::none_of(nodes, &NodeInfo::present)) break;
        if (abandon(job, view, absent)) return true;
    }
    return false;
}

Subject node_commands() {
    Subject subject{"Nodes", node_listings()};
    subject.commands.push_back(
        {"stopsystem",
         "Stop one node, or all of them. A node hands its vdisks to its partner first, as at SIGTERM.",
         Role::service,
         {{"node", "NODE", "Only this one."}, {"force", "", "Even if vdisks go offline."}},
         {},
         stopsystem,
         Effect::running_nodes});
    subject.commands.push_back(
        {"rmnode",
         "Remove a node from the cluster, and free its place for a replacement. One that is running is "
         "stopped "
         "first.",
         Role::service,
         {{"force", "",
           "Even if vdisks go offline, or its cache has the only copy of their latest writes. Switch a node "
           "that does not answer off first."}},
         {"NODE"},
         rmnode});
    return subject;
}

}  // namespace svc::mgmt
