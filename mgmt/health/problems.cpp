#include "mgmt/health/problems.h"

#include <ctime>

#include "cache/events.h"
#include "drivers/backend/events.h"
#include "mgmt/events.h"
#include "mgmt/facts.h"
#include "mgmt/health/inspector.h"
#include "vdisk/events.h"

namespace svc::mgmt {
namespace {

// So that an answer fits in a message between nodes, even if its text is not ASCII.
constexpr size_t alert_bytes_a_report = 192 * kib;
constexpr size_t bytes_beside_description = 128;

// One alert, as any number of nodes have it.
struct Sighting {
    Event alert;
    std::set<uint32_t> nodes;
    bool has_no_path = false;
};

Event alert_of(const EventKind& kind, EventObject::Type type, const Object& object) {
    return {.id = kind.id,
            .alert = true,
            .object_type = std::string(type_name(type)),
            .object = object,
            .first_time = std::time(nullptr),
            .description = kind.summary};
}

void replace_word(std::string& text, std::string_view word, const std::string& with) {
    if (const size_t place = text.find(word); place != std::string::npos)
        text.replace(place, word.size(), with);
}

std::string remedy_text(const Event& alert) {
    static const std::map<std::string, std::string_view> placeholders{
        {"node", "NODE"}, {"mdisk", "MDISK"}, {"mdiskgrp", "POOL"}, {"vdisk", "VDISK"}};
    std::string text(remedy_for(alert.id).text);
    replace_word(text, "SEQUENCE_NUMBER", std::to_string(alert.serial));
    const std::string& name = alert.object.name;
    if (const auto word = placeholders.find(alert.object_type); word != placeholders.end())
        replace_word(text, word->second, name.find(' ') == std::string::npos ? name : shell_quoted(name));
    return text;
}

class Diagnosis {
public:
    // It does all the waiting, so the configuration stands still afterwards.
    explicit Diagnosis(Job& job) : job_(job), nodes_(job.nodes()) {
        gather_alerts();
        facts_ = facts_of_all(job);
        find_drained_groups();
    }

    std::vector<Problem> problems();

private:
    using Key =
        std::tuple<uint32_t, uint64_t, uint32_t>;  // The event's id, the object's serial, or the node.
    using Vdisks = std::vector<const Vdisk*>;

    void gather_alerts();
    void note(Event alert, uint32_t node);
    void find_drained_groups();

    const Vdisks& vdisks_on(uint64_t mdisk);
    Vdisks vdisks_hit_by(const Sighting& sighting);
    bool is_offline(const Vdisk& vdisk) const;
    bool is_told_elsewhere(const Sighting& sighting) const;
    bool is_offline_unexplained(const Vdisk& vdisk) const;
    std::vector<std::string> hosts_with(const Vdisks& vdisks) const;
    std::string extent_of_harm(const Vdisks& vdisks) const;
    std::string names_of(const std::set<uint32_t>& nodes) const;
    Problem assess(const Sighting& sighting);

    Job& job_;
    const std::vector<cluster::NodeInfo> nodes_;
    std::map<Key, Sighting> sightings_;
    std::set<uint32_t> silent_groups_;
    std::set<uint32_t> drained_groups_;
    std::map<uint64_t, VdiskFacts> facts_;
    std::map<uint64_t, Vdisks> vdisks_by_mdisk_;  // Filled when it is first needed.
    std::set<uint64_t> explained_;                // Vdisks that may be offline for a known reason.
};

void Diagnosis::note(Event alert, uint32_t node) {
    const bool is_own = alert.object.serial == 0;
    // One from before the node had joined its cluster has another id.
    if (is_own) alert.object.id = node;
    Sighting& sighting = sightings_[{alert.id, alert.object.serial, is_own ? node : 0}];
    if (sighting.nodes.empty() || alert.first_time < sighting.alert.first_time)
        sighting.alert = std::move(alert);
    sighting.nodes.insert(node);
}

void Diagnosis::gather_alerts() {
    std::set<uint32_t> heard;
    for (Report& report : job_.survey(nodes_, {Question::Topic::alerts})) {
        const uint32_t node = report.node;
        try {
            // An older node does not know the question, and answers that it is not online.
            while (report.online) {
                for (Event& alert : report.alerts) note(std::move(alert), node);
                for (const uint64_t mdisk : report.pathless_mdisks)
                    sightings_.at({backend::events::path_down.id, mdisk, 0}).has_no_path = true;
                if (report.next_alert == 0) {
                    heard.insert(node);
                    break;
                }
                report = job_.ask(node, {.topic = Question::Topic::alerts, .from = report.next_alert},
                                  std::chrono::seconds(2));
            }
        } catch (const Error&) {
            continue;
        }
    }
    // The logs lag behind, both ways.
    std::map<uint32_t, Event> absent;
    for (Event& alert : absent_nodes(job_)) absent[alert.object.id] = std::move(alert);
    std::erase_if(sightings_, [&absent](const auto& entry) {
        return entry.second.alert.id == node_offline.id && !absent.contains(entry.second.alert.object.id);
    });
    for (const cluster::NodeInfo& node : nodes_) {
        if (const auto found = absent.find(node.id); found != absent.end()) {
            found->second.description = fmt::format("{}: {}", node_offline.summary, node.detail);
            note(found->second, job_.node_id());
        } else if (!heard.contains(node.id)) {
            note(alert_of(node_silent, EventObject::Type::node, {0, node.id, node.name}), node.id);
            silent_groups_.insert(group::group_of(node.id));
        }
    }
}

void Diagnosis::find_drained_groups() {
    std::set<uint32_t> groups;
    for (const auto& [key, sighting] : sightings_)
        if (remedy_for(sighting.alert.id).risk == Risk::until_drained)
            groups.insert(group::group_of(sighting.alert.object.id));
    drained_groups_ = drained_among(job_, std::move(groups));
}

const Diagnosis::Vdisks& Diagnosis::vdisks_on(uint64_t mdisk) {
    if (vdisks_by_mdisk_.empty())
        for (const auto& [id, vdisk] : job_.config.vdisks.by_id())
            for (const uint64_t under : job_.catalog().mdisks_under(vdisk.serial))
                vdisks_by_mdisk_[under].push_back(&vdisk);
    return vdisks_by_mdisk_[mdisk];
}

Diagnosis::Vdisks Diagnosis::vdisks_hit_by(const Sighting& sighting) {
    const Event& alert = sighting.alert;
    Vdisks vdisks;
    if (!remedy_for(alert.id).is(Remedy::concerns_hosts)) return vdisks;
    if (alert.object_type == "node") {
        for (const auto& [id, vdisk] : job_.config.vdisks.by_id())
            if (vdisk.io_group() == group::group_of(alert.object.id)) vdisks.push_back(&vdisk);
    } else if (alert.object_type == "mdisk") {
        // Other groups have paths of their own.
        std::ranges::copy_if(vdisks_on(alert.object.serial), back_inserter(vdisks), [&](const Vdisk* vdisk) {
            return std::ranges::count(sighting.nodes, vdisk->io_group(), group::group_of) > 0;
        });
    } else if (const Vdisk* vdisk = job_.config.vdisks.find(alert.object.serial)) {
        // A consistency group's alerts are about its first vdisk.
        const bool is_remote = alert.id == vdisk::remote_interrupted.id || alert.id == vdisk::remote_late.id;
        if (!is_remote || !vdisk->plan.replica) return {vdisk};
        for (const uint64_t serial : job_.catalog().replicas_in(vdisk->plan.replica.set))
            if (const Vdisk* member = job_.config.vdisks.find(serial)) vdisks.push_back(member);
    }
    return vdisks;
}

bool Diagnosis::is_offline(const Vdisk& vdisk) const {
    const auto found = facts_.find(vdisk.serial);
    return found != facts_.end() ? !found->second.online : !silent_groups_.contains(vdisk.io_group());
}

// A dead array is one problem, and not also one for each path and each vdisk.
bool Diagnosis::is_told_elsewhere(const Sighting& sighting) const {
    const auto is_seen_offline = [&](uint64_t mdisk) {
        const auto found = sightings_.find({backend::events::mdisk_offline.id, mdisk, 0});
        return found != sightings_.end() && std::ranges::includes(found->second.nodes, sighting.nodes);
    };
    const uint64_t serial = sighting.alert.object.serial;
    if (sighting.alert.id == backend::events::path_down.id) return is_seen_offline(serial);
    return sighting.alert.id == cache::destage_failed.id && job_.config.vdisks.contains(serial) &&
           std::ranges::any_of(job_.catalog().mdisks_under(serial), is_seen_offline);
}

bool Diagnosis::is_offline_unexplained(const Vdisk& vdisk) const {
    if (!is_offline(vdisk) || explained_.contains(vdisk.serial) || job_.config.mappings_to(vdisk).empty())
        return false;
    // These are offline on purpose, and only for a while.
    const vdisk::Replica& replica = vdisk.plan.replica;
    const bool is_filling = replica.role == vdisk::Replica::Role::secondary && !replica.consistent;
    return !is_filling && vdisk.moving_to == 0 &&
           std::ranges::none_of(job_.catalog().flashes_onto(vdisk.serial), &vdisk::FlashPlan::prepared);
}

std::vector<std::string> Diagnosis::hosts_with(const Vdisks& vdisks) const {
    std::set<uint64_t> owners;
    for (const Vdisk* vdisk : vdisks)
        for (const Mapping& mapping : job_.config.mappings_to(*vdisk)) owners.insert(mapping.owner);
    std::set<std::string> names;
    for (const uint64_t owner : owners)
        for (const Host* host : job_.config.hosts_of(owner)) names.insert(host->name);
    return {names.begin(), names.end()};
}

std::string Diagnosis::extent_of_harm(const Vdisks& vdisks) const {
    size_t offline = 0;
    uint64_t stranded_pages = 0;
    for (const Vdisk* vdisk : vdisks) {
        if (!is_offline(*vdisk)) continue;
        ++offline;
        if (const auto found = facts_.find(vdisk->serial); found != facts_.end())
            stranded_pages += found->second.dirty_pages;
    }
    std::string text;
    if (offline > 0) text = fmt::format("; {} {} offline", offline, offline == 1 ? "vdisk is" : "vdisks are");
    if (stranded_pages > 0)
        text += fmt::format(", with {} of writes in the cache", capacity_text(stranded_pages * page_bytes));
    return text;
}

std::string Diagnosis::names_of(const std::set<uint32_t>& nodes) const {
    std::vector<std::string> names;
    for (const cluster::NodeInfo& node : nodes_)
        if (nodes.contains(node.id)) names.push_back(node.name);
    return joined(names, ", ");
}

Problem Diagnosis::assess(const Sighting& sighting) {
    const Remedy& remedy = remedy_for(sighting.alert.id);
    const Vdisks vdisks = vdisks_hit_by(sighting);
    Problem problem{.alert = sighting.alert, .severity = remedy.severity, .hosts = hosts_with(vdisks)};
    Event& alert = problem.alert;
    // It may have been renamed since.
    const uint64_t serial = alert.object.serial;
    for (const Object* now : std::initializer_list<const Object*>{job_.config.vdisks.find(serial),
                                                                  job_.config.mdisks.find(serial),
                                                                  job_.config.pools.find(serial)})
        if (now != nullptr) alert.object = *now;
    problem.remedy = remedy_text(alert);
    if (job_.cluster() != nullptr && remedy.text.find("SEQUENCE_NUMBER") != std::string_view::npos)
        problem.remedy += fmt::format(" That is on {}; each node has its own log.", names_of(sighting.nodes));

    if (remedy.is(Remedy::takes_offline)) {
        for (const Vdisk* vdisk : vdisks) {
            explained_.insert(vdisk->serial);
            if (is_offline(*vdisk) && !job_.config.mappings_to(*vdisk).empty())
                problem.severity = Severity::critical;
        }
        if (alert.object_type != "vdisk") alert.description += extent_of_harm(vdisks);
    }
    if (sighting.has_no_path) {
        problem.severity = Severity::critical;
        alert.description += "; no path is left, so its requests wait";
    }
    if (job_.cluster() != nullptr && alert.object_type == "mdisk")
        alert.description += fmt::format(" (seen by {})", names_of(sighting.nodes));

    const bool is_exposed =
        remedy.risk == Risk::if_used ||
        (remedy.risk == Risk::until_drained && !drained_groups_.contains(group::group_of(alert.object.id)));
    problem.is_data_at_risk = remedy.risk == Risk::certain || (is_exposed && !vdisks.empty());
    return problem;
}

std::vector<Problem> Diagnosis::problems() {
    std::vector<Problem> list;
    for (const auto& [key, sighting] : sightings_)
        if (!is_told_elsewhere(sighting)) list.push_back(assess(sighting));
    for (const auto& [id, vdisk] : job_.config.vdisks.by_id())
        if (is_offline_unexplained(vdisk))
            list.push_back(assess({alert_of(vdisk_offline, EventObject::Type::vdisk, vdisk)}));
    std::ranges::stable_sort(list, {}, [](const Problem& problem) {
        return std::pair(problem.severity != Severity::critical, problem.alert.first_time);
    });
    return list;
}

}  // namespace

std::vector<Problem> find_problems(Job& job) { return Diagnosis(job).problems(); }

void add_alerts(Report& report, uint64_t from, const EventLog& events, Reactor& reactor,
                const backend::Backend& back_end) {
    std::vector<uint64_t> degraded;
    size_t bytes = 0;
    for (Event& alert : events.standing(from)) {
        bytes += alert.description.size() + bytes_beside_description;
        if (bytes > alert_bytes_a_report) {
            report.next_alert = alert.serial;
            break;
        }
        if (alert.id == backend::events::path_down.id) degraded.push_back(alert.object.serial);
        report.alerts.push_back(std::move(alert));
    }
    call_for_each(reactor, degraded, [&](uint64_t mdisk) {
        try {
            if (back_end.status(mdisk).active_paths == 0) report.pathless_mdisks.push_back(mdisk);
        } catch (const Error&) {
            return;  // It has just been removed.
        }
    });
    report.online = true;
}

}  // namespace svc::mgmt
