#include "mgmt/facts.h"

namespace svc::mgmt {
namespace {

std::map<uint64_t, VdiskFacts> served(const std::vector<Report>& reports) {
    auto facts = by_vdisk(reports, &Report::vdisks);
    std::erase_if(facts, [](const auto& entry) { return entry.second.owner == 0; });
    return facts;
}

}  // namespace

std::map<uint64_t, VdiskFacts> facts_of(Job& job, const std::set<uint64_t>& vdisks) {
    std::set<uint32_t> groups;
    for (const uint64_t serial : vdisks)
        if (const Vdisk* vdisk = job.config.vdisks.find(serial)) groups.insert(vdisk->io_group());
    std::vector<cluster::NodeInfo> nodes = job.nodes();
    std::erase_if(nodes,
                  [&](const cluster::NodeInfo& node) { return !groups.contains(group::group_of(node.id)); });
    return served(job.survey(nodes, {Question::Topic::vdisks, vdisks.size() == 1 ? *vdisks.begin() : 0}));
}

std::map<uint64_t, VdiskFacts> facts_of_all(Job& job) {
    return served(job.survey(job.nodes(), {Question::Topic::vdisks}));
}

std::map<uint64_t, VdiskFacts> own_facts(Job& job, uint64_t only) {
    return by_vdisk({job.ask(job.node_id(), {Question::Topic::vdisks, only}, {})}, &Report::vdisks);
}

std::set<uint32_t> drained_among(Job& job, std::set<uint32_t> groups) {
    if (job.cluster() == nullptr || !job.cluster()->fault().empty()) return {};
    try {
        job.unlocked([&] {
            std::erase_if(groups, [&](uint32_t io_group) {
                return !job.cluster()->read_record(io_group).record.drained;
            });
        });
    } catch (const Error&) {
        groups.clear();
    }
    return groups;
}

vdisk::CopyFacts copy_facts(const VdiskFacts& facts, const vdisk::CopyPlan& copy) {
    const auto& copies = facts.layers.copies;
    if (const auto found = std::ranges::find(copies, copy.id, &vdisk::CopyFacts::id); found != copies.end())
        return *found;
    return {
        .id = copy.id, .online = facts.online, .in_sync = copy.in_sync, .progress = copy.in_sync ? 100U : 0};
}

vdisk::FlashFacts flash_facts(const VdiskFacts& facts, const vdisk::FlashPlan& flash) {
    const auto& flashes = facts.layers.flashes;
    const auto found = std::ranges::find(flashes, flash.serial, &vdisk::FlashFacts::serial);
    if (found != flashes.end()) return *found;
    const bool is_copied = flash.phase == vdisk::FlashPlan::Phase::idle && flash.run != 0 && !flash.refused;
    return {.serial = flash.serial, .progress = is_copied ? 100U : 0};
}

}  // namespace svc::mgmt
