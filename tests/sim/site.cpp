#include "tests/sim/site.h"

#include "tests/sim/node.h"

namespace svc::sim {

Site::Site(const Plan& drawn, const std::string& folder)
    : plan(drawn), machines{Machine(*this, 1, folder), Machine(*this, 2, folder)} {
    say("{}", plan.describe());
    etcd.on_commit = [this] {
        for (const Machine& each : machines)
            if (each.up()) each.node->learn_later();
    };
    etcd.on_read = [this](uint32_t node) {
        const auto is_sound = [this](const group::ListedCache& listed) {
            return listed.condition == group::Condition::current && machine(listed.node).keeps(listed.cache);
        };
        if (machine(node).up() && !etcd.record().drained &&
            std::ranges::none_of(etcd.record().caches, is_sound))
            machine(node).node->knows_of_loss = true;
    };
    if (plan.single) machines[1].retire();
    while (etcd.configuration().size() < plan.vdisks) admin.create();
    if (plan.layered) management.add_ballast(plan.free_extents);
}

bool Site::at_rest() {
    const bool pair = !machines[0].retired() && !machines[1].retired();
    for (const Machine& each : machines) {
        if (each.retired()) continue;
        if (!each.up() || !each.node->is_up_to_date() || !each.node->process.awake()) return false;
        if (plan.single) continue;
        const group::Member& member = *each.node->member;
        if (member.standing() != group::Standing::online || member.paired() != pair) return false;
        for (const auto& [serial, record] : etcd.configuration())
            if (member.owner_of(serial) != (pair ? record.preferred_node : each.id)) return false;
    }
    return admin.idle() && hosts.idle();
}

Node& Site::owner_of(uint64_t vdisk) {
    const uint32_t preferred = etcd.configuration().at(vdisk).preferred_node;
    return *machine(machine(preferred).retired() ? group::partner_of(preferred) : preferred).node;
}

std::string Site::describe() {
    std::string text;
    for (const Machine& each : machines) {
        text += fmt::format("\n  node {}: ", each.id);
        if (!each.up() || !each.node->started()) {
            text += each.up() ? "starting" : "down";
            continue;
        }
        const Node& node = *each.node;
        text += fmt::format("configuration {} of {}, {} dirty and {} busy pages, {} unsettled mdisks",
                            node.process.configuration, etcd.versions.size() - 1, node.cache->dirty_pages(),
                            node.cache->busy_pages(), node.registry->unsettled().size());
        if (plan.single) continue;
        constexpr std::array standings{"waiting", "joining", "online", "leaving"};
        text += fmt::format(", {} ({}), owners", standings[static_cast<size_t>(node.member->standing())],
                            node.member->detail());
        for (const auto& [serial, record] : etcd.configuration())
            text += fmt::format(" {}:{}{}", serial, node.member->owner_of(serial),
                                record.fate == VdiskRecord::Fate::stays ? "" : " (retiring)");
    }
    return text + hosts.describe();
}

}  // namespace svc::sim
