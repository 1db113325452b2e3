#include "tests/sim/remote_system.h"

#include "tests/sim/node.h"
#include "tests/sim/plan_text.h"
#include "vdisk/replicator.h"

namespace svc::sim {
namespace {

using vdisk::Draft;
using vdisk::Replica;
using Mode = RemoteHosts::Mode;

// Faults may still be going on.
constexpr Nanos command_patience = 120 * second;
constexpr Nanos command_glance = 100 * millisecond;

const Counter synchronized("remote copy", "a primary said that it was synchronized");
const Counter far_pool_lacked_space("remote copy", "a primary said that the far pool was full");
const Counter opened("remote copy", "a secondary was opened");
const Counter rolled_back("remote copy", "a secondary was opened in the middle of an update");
const Counter showed_own("remote copy", "a new secondary showed what it had held before");
const Counter showed_stable("remote copy",
                            "a secondary that had lost its cache lacked only what was not stable");
const Counter grew("remote copy", "a replica grew");

Nanos true_time(int64_t freeze_time) {
    return std::max<int64_t>(freeze_time - first_wall_time, 0) * millisecond;
}

}  // namespace

RemoteSystem::RemoteSystem(uint64_t its_id, const Plan& plan, const std::string& folder)
    : id(its_id), trial(plan, folder), timeline(plan.vdisks) {
    site.healthy = false;
    // Or else some thin copies never grow until the faults are over.
    if (!one_in(6)) site.storage_admin.clear_the_way();
    for (const auto& [serial, record] : site.etcd.configuration()) vdisks.push_back(serial);
    if (one_in(2)) std::ranges::reverse(vdisks);
    hosts.sizes.assign(vdisks.size(), plan.vdisk_sectors);
    timeline.rebase(Image(vdisks.size(), std::vector<uint64_t>(plan.vdisk_sectors)), moment());
    hosts.mode = Mode::writing;
    hosts.on_acknowledged = [this](Node& node) { take_report(node); };
    site.oracle.on_forgiven = [this](uint64_t vdisk, bool went_offline) { note_loss(vdisk, went_offline); };
    watch();
}

RemoteSystem& RemoteSystem::enter() {
    scene() = id == 1 ? 'A' : 'B';
    return *this;
}

void RemoteSystem::watch() {
    after(between(1, 4 * command_glance), [this] { watch(); });
    if (!site.admin.idle() && one_in(4)) site.admin.recover_vdisks();
    if (one_in(2)) hosts.begin_chain(spread(1, 8));
    if (!catalog().plans().contains(vdisks[0]) || replica().role != Role::primary) return;
    for (const Machine& machine : site.machines)
        if (Node* const node = machine.node) node->process.post([this, node] { take_report(*node); });
}

// Only a node that still has its lease afterwards is believed.
void RemoteSystem::take_report(Node& node) {
    if (!node.started()) return;
    const Nanos time = moment();
    const vdisk::ReplicaFacts facts = node.replicator->facts(vdisks[0]);
    if (!node.lease.valid()) return;
    reported = std::max(reported, facts.is_synchronized ? time : true_time(facts.freeze_time));
    if (facts.is_level) level_version_ = std::max(level_version_, node.process.configuration);
    if (facts.is_synchronized) synchronized();
    if (facts.trouble.find("no space") != std::string::npos) far_pool_lacked_space();
}

void RemoteSystem::note_loss(uint64_t vdisk, bool went_offline) {
    const auto member = static_cast<uint32_t>(std::ranges::find(vdisks, vdisk) - vdisks.begin());
    if (member == vdisks.size()) return;
    lost_at_ = moment();
    went_offline ? timeline.forget(member, lost_at_) : timeline.note_loss(member);
}

bool RemoteSystem::any_replica(const std::function<bool(const Replica&)>& condition) const {
    return std::ranges::any_of(vdisks,
                               [&](uint64_t vdisk) { return condition(catalog().plan(vdisk).replica); });
}

bool RemoteSystem::change(std::string_view what, const std::function<void(Draft&)>& steps) {
    return enter().site.management.change(what, [&](Draft& draft, Configuration&) { steps(draft); });
}

bool RemoteSystem::tie(std::string_view what, const std::function<void(Draft&)>& steps) {
    return enter().site.management.change(what, [&](Draft& draft, Configuration& records) {
        steps(draft);
        for (const uint64_t vdisk : draft.catalog().family_of(vdisks[0]))
            records.at(vdisk).preferred_node = records.at(vdisks[0]).preferred_node;
    });
}

uint64_t RemoteSystem::create_like(uint64_t vdisk) {
    vdisk::CopyRequest copy{.pool = 1 + below(site.plan.pools)};
    if (!one_in(4)) copy.thin = {.grain_sectors = one_of({64U, 256U}), .autoexpand = true};
    return enter().site.admin.create(catalog().plan(vdisk).sectors, {copy});
}

void RemoteSystem::await(const char* what, const std::function<bool()>& condition) {
    enter();
    if (!run_until(condition, command_patience))
        fail("no progress: {}{}{}", what, describe(), other->describe());
}

void RemoteSystem::await_nodes() {
    const size_t version = site.etcd.versions.size() - 1;
    await("a node does not learn of a change", [this, version] {
        return std::ranges::all_of(site.machines, [version](const Machine& machine) {
            return !machine.up() || machine.node->process.configuration >= version;
        });
    });
}

void RemoteSystem::silence_hosts() {
    hosts.mode = Mode::quiet;
    await("a host's command does not end", [this] { return hosts.idle(); });
}

void RemoteSystem::replicate(Role role, uint32_t cycle_seconds) {
    has_streamed = cycle_seconds == 0;
    std::vector<Replica> replicas;
    const bool owns = !one_in(4);
    for (const uint64_t vdisk : vdisks)
        replicas.push_back({.key = set + 1 + replicas.size(),
                            .set = set,
                            .cycle_seconds = cycle_seconds,
                            .partner = other->id,
                            .role = role,
                            .running = true,
                            .change_vdisk = create_like(vdisk),
                            .owns_change_vdisk = owns,
                            .snapshot_map = site.management.new_serial(),
                            .restore_map = site.management.new_serial()});
    const bool made = tie("replicate", [&](Draft& draft) {
        for (size_t member = 0; member < vdisks.size(); ++member)
            draft.replicate(vdisks[member], replicas[member]);
    });
    ASSERT(made);
    await_nodes();
    if (role == Role::secondary) hosts.mode = Mode::refused;
}

void RemoteSystem::edit(std::string_view what, const std::function<void(Replica&)>& how) {
    change(what, [&](Draft& draft) { draft.edit_replicas(set, how); });
    role_version_ = site.etcd.versions.size() - 1;
    has_streamed |= replica().cycle_seconds == 0;
}

void RemoteSystem::become_secondary() {
    const bool was_one = replica().role == Role::secondary;
    const bool is_one = change("become the secondary", [](Draft& draft) {
        draft.set_role(set, Role::secondary, wall_time());
        draft.edit_replicas(set, [](Replica& each) { each.running = true; });
    });
    if (was_one || !is_one) return;
    secondary_since_ = moment();
    own_freeze_time_ = wall_time();
    await_nodes();
    hosts.mode = Mode::refused;
}

bool RemoteSystem::open(std::string_view what, const std::function<void(Draft&)>& steps, Nanos earliest) {
    if (replica().role != Role::secondary) return change(what, steps);
    // A write that is still on its way could land among the reads.
    silence_hosts();
    Promise promised = promise();
    if (earliest != 0) promised = {.drained = earliest, .earliest = earliest};
    if (!change(what, steps)) {
        hosts.mode = Mode::refused;
        return false;
    }
    const Nanos opened_at = moment();
    opened();
    if (any_replica(&Replica::frozen)) rolled_back();
    await_nodes();
    promised.latest = moment();

    Image image;
    Nanos read_at = 0;
    do {
        read_at = moment();
        hosts.flush();
        image = *hosts.read(vdisks);
        if (one_in(2)) continue;
        // Nothing of the last session may land once a host has looked.
        run_for(spread(10 * millisecond, 2 * second));
        if (image != *hosts.read(vdisks) && lost_at_ < read_at)
            fail("stale data: an opened secondary changed with no host writing");
    } while (lost_at_ > read_at);
    check(image, promised, "an opened secondary");
    // As a primary, it may have sent what it then lost.
    if (lost_at_ > opened_at)
        for (uint32_t member = 0; member < vdisks.size(); ++member) timeline.forget(member, opened_at);
    timeline.rebase(image, lost_at_ > opened_at ? read_at : opened_at);
    hosts.mode = Mode::writing;
    return true;
}

bool RemoteSystem::grow(uint32_t member, uint32_t sectors) {
    const uint32_t old_size = hosts.sizes[member];
    if (sectors <= old_size) return true;
    if (!change("grow", [&](Draft& draft) { draft.expand(vdisks[member], sectors); })) return false;
    grew();
    Timeline::Write& zeros = timeline.begin_write(member, old_size, sectors - old_size, 0);
    await_nodes();
    zeros.end = zeros.acknowledged = zeros.stable = moment();
    hosts.sizes[member] = sectors;
    return true;
}

RemoteSystem::Promise RemoteSystem::promise() const {
    Promise promised{.drained = true_time(replica().freeze_time)};
    if (replica().freeze_time == own_freeze_time_) promised.own_since = secondary_since_;
    promised.earliest = std::max(promised.drained, other->reported);
    return promised;
}

void RemoteSystem::check(const Image& image, const Promise& promise, const char* what) const {
    std::string own;
    if (promise.own_since) {
        own = timeline.contradict(image, {*promise.own_since});
        if (own.empty()) return showed_own();
        own = "\n  Nor is it its own image: " + own;
    }
    std::string why = other->timeline.contradict(image, {promise.earliest, promise.latest});
    if (why.empty()) return;
    // A cycle is stable before it counts, but a synchronous write only as far as its host asked.
    if (other->has_streamed && lost_at_ > promise.drained) {
        why = other->timeline.contradict(
            image, {promise.earliest, std::min(promise.latest, lost_at_), promise.drained, !site.plan.ups});
        if (why.empty()) return showed_stable();
    }
    fail("broken promise: in {} of system {}, {}{}", what, id == 1 ? 'A' : 'B', why, own);
}

std::string RemoteSystem::describe() {
    std::string text = fmt::format("\n system {}:{}", id == 1 ? 'A' : 'B', site.describe());
    for (const uint64_t vdisk : vdisks) {
        const vdisk::Plan& plan = catalog().plan(vdisk);
        text += "\n  " + sim::describe(plan);
        for (const vdisk::FlashPlan* flash : catalog().flashes_at(vdisk))
            if (flash->is_link()) text += "\n  " + sim::describe(*flash);
    }
    for (const Machine& machine : site.machines)
        if (machine.up() && machine.node->started())
            if (const std::string trouble = machine.node->replicator->facts(vdisks[0]).trouble;
                !trouble.empty())
                text += "\n  " + trouble;
    return text;
}

}  // namespace svc::sim
