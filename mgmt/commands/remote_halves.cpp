// Carrying out an order on this system. Nothing that a partner sends is trusted: it reaches only what is in a
// relationship with it, and vdisks that are open to it.
#include "mgmt/commands/remote_orders.h"
#include "mgmt/commands/vdisks.h"
#include "mgmt/drafting.h"
#include "mgmt/partners.h"

namespace svc::mgmt {
namespace {

using namespace std::chrono_literals;
using vdisk::Draft;
using vdisk::Replica;
using Kind = Order::Kind;
using Steady = std::chrono::steady_clock;

// Long enough for a failover, or for a cycle of some size.
constexpr std::chrono::seconds replica_patience{60};
constexpr std::chrono::seconds change_patience{10};
constexpr std::chrono::seconds retry_patience{2};  // For a primary whose link has just come back.

// Other nodes' commands may run at any wait, so everything is found again by its key.
class Half {
public:
    Half(Job& job, const Orderer& orderer, const Order& order)
        : job_(job), config_(job.config), orderer_(orderer), order_(order) {}

    std::vector<Side> run();

private:
    bool is_for_partner() const { return orderer_.deadline.has_value(); }
    const Vdisk& vdisk_of(const Relationship& relationship) const {
        return config_.vdisks.at(relationship.vdisk);
    }
    const Relationship* find(uint64_t key) const;
    const RemoteGroup* find_group(uint64_t key) const;
    const Relationship& relationship() const;
    std::vector<const Relationship*> members() const;
    const Relationship& first_member() const;
    void claim();

    bool pause(Steady::time_point deadline);
    void change(const std::function<void()>& attempt, std::chrono::seconds patience = change_patience);
    void draft(const Drafting::Steps& steps);
    bool await_owners(const std::function<bool(const Vdisk&, const VdiskFacts&)>& holds);
    void await_applied();

    std::vector<Side> describe();
    const Vdisk& take_vdisk(const std::string& name);
    uint64_t provide_change_vdisk(Drafting& drafting, Draft& draft, const Vdisk& vdisk);
    void check_like_master(const Vdisk& aux) const;
    void check_key_is_new() const;
    Side make();
    void remove();
    void check_joinable(const Relationship& joining, const RemoteGroup& group) const;
    void set_change_vdisk();
    void grow();
    void rename();
    void make_group();
    void remove_group();
    void take_role();
    void hand_over();

    Job& job_;
    const Configuration& config_;
    const Orderer& orderer_;
    const Order& order_;
    std::chrono::milliseconds pause_ = 2ms;
};

const Relationship* Half::find(uint64_t key) const {
    const Relationship* found = config_.relationship_with(key);
    return found != nullptr && vdisk_of(*found).plan.replica.partner == orderer_.partner ? found : nullptr;
}

const RemoteGroup* Half::find_group(uint64_t key) const {
    const RemoteGroup* found = config_.remote_group_with(key);
    return found != nullptr && found->partner == orderer_.partner ? found : nullptr;
}

const Relationship& Half::relationship() const {
    const Relationship* found = find(order_.key);
    if (found == nullptr || vdisk_of(*found).plan.replica.removing)
        throw Refusal(Code::unsuitable_object,
                      "The relationship has been removed; remove what is left with rmrcrelationship");
    return *found;
}

std::vector<const Relationship*> Half::members() const {
    if (find(order_.key) == nullptr && find_group(order_.key) == nullptr) return {};
    return members_of(job_, order_.key);
}

const Relationship& Half::first_member() const {
    const std::vector<const Relationship*> all = members();
    if (all.empty() || vdisk_of(*all.front()).plan.replica.removing)
        throw Refusal(Code::wrong_remote_state,
                      "The relationship has been removed or regrouped meanwhile; see lsrcrelationship");
    return *all.front();
}

void Half::claim() {
    if (const Relationship* named = find(order_.key)) job_.take(*named);
    for (const Relationship* member : members()) job_.take(*member);
    for (const uint64_t key : {order_.key, order_.set})
        if (const RemoteGroup* group = find_group(key)) job_.take(*group);
}

// False if there is no more time.
bool Half::pause(Steady::time_point deadline) {
    if (Steady::now() > deadline || job_.partners().is_stopping()) return false;
    job_.pause(pause_);
    pause_ = std::min(2 * pause_, 50ms);
    return true;
}

// Change volumes start and stop by themselves, and most changes must fall in between.
void Half::change(const std::function<void()>& attempt, std::chrono::seconds patience) {
    for (const Steady::time_point deadline = Steady::now() + patience;;) {
        job_.lock_cluster();
        if (is_for_partner() && Steady::now() > *orderer_.deadline) throw Error("The request came too late");
        try {
            attempt();
            return job_.conclude();
        } catch (const PassingRefusal& refusal) {
            if (!pause(deadline)) throw Refusal(Code::wrong_remote_state, "{}", refusal.reason());
        }
    }
}

void Half::draft(const Drafting::Steps& steps) {
    change([&] { Drafting(job_).commit(steps); });
}

// Until the set's owner acts on the plans as they are now, and this holds of each vdisk.
bool Half::await_owners(const std::function<bool(const Vdisk&, const VdiskFacts&)>& holds) {
    const Steady::time_point deadline = Steady::now() + replica_patience;
    do {
        std::map<uint64_t, Vdisk> before;
        std::set<uint64_t> serials;
        for (const Relationship* member : members()) {
            before.emplace(member->vdisk, vdisk_of(*member));
            serials.insert(member->vdisk);
        }
        auto facts = facts_of(job_, serials);
        if (std::ranges::all_of(before, [&](const auto& entry) {
                const VdiskFacts& told = facts[entry.first];
                return told.revision >= entry.second.plan.revision && holds(entry.second, told);
            }))
            return true;
    } while (pause(deadline));
    return false;
}

void Half::await_applied() {
    if (!await_owners(
            [](const Vdisk& vdisk, const VdiskFacts&) { return !vdisk.plan.replica.is_rolling_back(); }))
        throw Error(
            "The change is stored, but no node has carried it out yet; see lsvdisk, lsnode and "
            "lseventlog, and run this again");
}

std::vector<Side> Half::describe() {
    std::set<uint64_t> serials;
    for (const uint64_t key : order_.keys)
        if (const Relationship* found = find(key)) serials.insert(found->vdisk);
    job_.conclude();
    auto facts = facts_of(job_, serials);
    std::vector<Side> sides;
    for (const uint64_t key : order_.keys) {
        const Relationship* found = find(key);
        Side& side = sides.emplace_back(found != nullptr ? side_of(job_, *found) : Side());
        if (found == nullptr) continue;
        side.online = facts[found->vdisk].online;
        side.facts = facts[found->vdisk].replica;
    }
    return sides;
}

const Vdisk& Half::take_vdisk(const std::string& name) {
    if (!is_for_partner()) return job_.take(config_.vdisks.named(name));
    const Vdisk* vdisk = nullptr;
    try {
        vdisk = &config_.vdisks.named(name);
    } catch (const Refusal&) {
        // Its suggestion would give other vdisks' names away.
        throw Refusal(Code::unsuitable_object, "The vdisk {} does not exist", name);
    }
    if (vdisk->open_to != any_partner && vdisk->open_to != orderer_.partner)
        throw Refusal(
            Code::vdisk_in_use,
            "The vdisk {} may hold data, which the copy would overwrite; name a new vdisk, or allow it "
            "on that system with chvdisk -allowpartner {} {}",
            name, shell_quoted(partner_name(job_, orderer_.partner)), shell_quoted(name));
    return job_.take(*vdisk);
}

uint64_t Half::provide_change_vdisk(Drafting& drafting, Draft& draft, const Vdisk& vdisk) {
    if (!order_.change_vdisk.empty()) {
        Vdisk named = take_vdisk(order_.change_vdisk);
        if (!config_.mappings_to(named).empty() || named.has_image())
            throw Refusal(
                Code::vdisk_in_use,
                "The vdisk {} is mapped to a host or in image mode, so it cannot be a change volume",
                named.name);
        named.open_to = 0;
        drafting.put(named);
        return named.serial;
    }
    Vdisk change{config_.vdisks.unused(1).front(), new_uid()};
    change.serial = job_.new_serial();
    change.node = vdisk.node;
    if (const std::string name = vdisk.name + "_change";
        is_object_name(name) && !config_.vdisks.has_name(name))
        change.name = name;
    // With the grain of the mappings, so that a copied grain takes no more space than its own.
    const auto others = job_.catalog().flashes_at(vdisk.serial);
    const vdisk::Thin thin{
        .grain_sectors = others.empty() ? uint32_t{256 * kib / sector_bytes} : others.front()->grain_sectors,
        .autoexpand = true};
    drafting.put(change);
    draft.create(change.serial, vdisk.plan.block_bytes, vdisk.plan.sectors,
                 {{.pool = job_.use(config_.pools.at(vdisk.primary().pool)).serial, .thin = thin}});
    return change.serial;
}

void Half::check_like_master(const Vdisk& aux) const {
    const Side& master = order_.master.front();
    if (master.sectors != aux.plan.sectors)
        throw Refusal(Code::sizes_differ,
                      "The vdisk {} has {} bytes and the master {}; they must be the same size", aux.name,
                      aux.bytes(), master.sectors * sector_bytes);
    if (master.block_bytes != aux.plan.block_bytes)
        throw Refusal(Code::sizes_differ,
                      "The vdisk {} has blocks of {} bytes and the master of {}; they must be alike",
                      aux.name, aux.plan.block_bytes, master.block_bytes);
}

// A key shares an index with serials, and with other partners' keys.
void Half::check_key_is_new() const {
    if (order_.key >> 63 == 0 || config_.relationship_with(order_.key) != nullptr ||
        config_.remote_group_with(order_.key) != nullptr)
        throw Error("The key that was chosen for it cannot be used; run this again");
    if (config_.partnership_with(orderer_.partner) == nullptr)
        throw Error("The partnership has been removed");
}

Side Half::make() {
    Side made;
    change([&] {
        if (find(order_.key) != nullptr) {
            made = side_of(job_, relationship());
            return;
        }
        check_key_is_new();
        Vdisk vdisk = take_vdisk(order_.vdisk);
        if (vdisk.plan.replica && !vdisk.plan.replica.removing)
            throw Refusal(Code::already_replicated, "The vdisk {} is in the relationship {} already",
                          vdisk.name, config_.relationship_with(vdisk.plan.replica.key)->name);
        if (is_for_partner()) check_like_master(vdisk);
        config_.relationships.check_name(order_.name);
        Relationship record{config_.relationships.unused(1).front(), order_.key, vdisk.serial,
                            !is_for_partner()};
        record.serial = job_.new_serial();
        record.name = order_.name;
        record.is_migration = order_.is_migration;
        if (is_for_partner()) {
            record.far_vdisk = order_.master.front().vdisk;
            record.far_change_vdisk = order_.master.front().change_vdisk;
        }
        // From now on it has this partner's data, which no other may see.
        if (vdisk.open_to == any_partner) vdisk.open_to = orderer_.partner;
        if (!config_.mappings_to(vdisk).empty()) vdisk.open_to = 0;

        Drafting drafting(job_);
        drafting.put(vdisk);
        drafting.transaction.put(record);
        Replica replica{.key = order_.key,
                        .set = order_.key,
                        .cycle_seconds = order_.cycle_seconds,
                        .partner = orderer_.partner,
                        .role = record.is_master ? RemoteRole::primary : RemoteRole::secondary,
                        .consistent = order_.in_sync,
                        .freeze_time = order_.in_sync ? wall_milliseconds() : 0,
                        .owns_change_vdisk = order_.change_vdisk.empty()};
        std::vector<Object> maps = config_.flash_maps.unused(2);
        replica.snapshot_map = maps[0].serial = job_.new_serial();
        replica.restore_map = maps[1].serial = job_.new_serial();
        for (const Object& map : maps) drafting.put(FlashMap{map});
        const auto steps = [&](Draft& draft) {
            replica.change_vdisk = provide_change_vdisk(drafting, draft, vdisk);
            draft.replicate(vdisk.serial, replica);
        };
        if (order_.is_rehearsal) return drafting.rehearse(steps);
        drafting.commit(steps);
        made = side_of(job_, relationship());
    });
    return made;
}

void Half::remove() {
    std::vector<Vdisk> change_volumes;
    draft([&](Draft& draft) {
        const Relationship* found = find(order_.key);
        if (found == nullptr) return;
        if (const Replica replica = vdisk_of(*found).plan.replica; replica.owns_change_vdisk)
            change_volumes = {config_.vdisks.at(replica.change_vdisk)};
        draft.unreplicate(found->vdisk);
    });
    for (const Steady::time_point deadline = Steady::now() + replica_patience; find(order_.key) != nullptr;)
        if (!pause(deadline))
            throw Error(
                "The relationship goes once its vdisk is back at its last consistent image and a node "
                "serves it; see lsfcmap and lsnode, and run this again");
    if (!change_volumes.empty()) await_release(job_, change_volumes);
}

void Half::check_joinable(const Relationship& joining, const RemoteGroup& group) const {
    const std::vector<const Relationship*> present = members_of(job_, group.key);
    const Replica& replica = vdisk_of(joining).plan.replica;
    if (replica.set == group.key || present.empty()) return;
    if (present.size() >= max_relationships_per_group)
        throw Refusal(Code::limit_reached, "A consistency group may have at most {} relationships",
                      max_relationships_per_group);
    if (present.front()->is_master != joining.is_master)
        throw Refusal(Code::unsuitable_object,
                      "The relationships of {} have their masters on the other system than {} has",
                      group.name, joining.name);
    // A group opens whole or not at all, so it would be without protection until the first copy has ended.
    const auto is_consistent = [this](const Relationship* each) {
        return vdisk_of(*each).plan.replica.consistent;
    };
    if (replica.role == RemoteRole::secondary && !replica.consistent &&
        std::ranges::all_of(present, is_consistent))
        throw Refusal(
            Code::wrong_remote_state,
            "The consistency group {} has a whole copy, and {} has none yet; copy it by itself with "
            "startrcrelationship -wait, and then add it",
            group.name, joining.name);
}

void Half::set_change_vdisk() {
    change(
        [&] {
            const Vdisk vdisk = vdisk_of(relationship());
            const Replica& replica = vdisk.plan.replica;
            const bool is_owned = order_.change_vdisk.empty();
            if (is_owned ? replica.owns_change_vdisk
                         : config_.vdisks.at(replica.change_vdisk).name == order_.change_vdisk)
                return;
            Drafting drafting(job_);
            drafting.commit([&](Draft& draft) {
                draft.set_change_vdisk(vdisk.serial, provide_change_vdisk(drafting, draft, vdisk), is_owned);
            });
        },
        replica_patience);
}

void Half::rename() {
    const auto store = [&](auto record, const RegistryBase& registry) {
        registry.check_name(order_.name, record.serial);
        record.name = order_.name;
        job_.commit(Transaction().put(record));
    };
    const RemoteGroup* group = find_group(order_.key);
    group != nullptr ? store(*group, config_.remote_groups) : store(relationship(), config_.relationships);
}

void Half::make_group() {
    if (find_group(order_.key) != nullptr) return;
    check_key_is_new();
    RemoteGroup group{config_.remote_groups.unused(1).front(), order_.key, orderer_.partner,
                      !is_for_partner()};
    group.serial = job_.new_serial();
    // What is left of an attempt that was cut short makes way.
    if (is_for_partner() && config_.remote_groups.has_name(order_.name))
        if (const RemoteGroup& old = config_.remote_groups.named(order_.name);
            old.partner == orderer_.partner && !old.is_master && members_of(job_, old.key).empty())
            static_cast<Object&>(group) = old;
    config_.remote_groups.check_name(order_.name, group.serial);
    group.name = order_.name;
    job_.commit(Transaction().put(group));
}

void Half::remove_group() {
    const RemoteGroup* group = find_group(order_.key);
    if (group == nullptr) return;
    Drafting drafting(job_);
    drafting.transaction.erase(*group);
    drafting.commit([&](Draft& draft) {
        for (const Relationship* member : members()) draft.join_set(member->vdisk, member->key);
    });
}

void Half::take_role() {
    draft([&](Draft& draft) {
        const RemoteRole now = vdisk_of(first_member()).plan.replica.role;
        if (now != order_.old_role && now != order_.role)
            throw Refusal(Code::wrong_remote_state,
                          "Another command changed the relationship meanwhile; see lsrcrelationship");
        // A new secondary has its own past, which is no instant of the primary's.
        draft.set_role(order_.key, order_.role, 0);
        draft.edit_replicas(order_.key,
                            [this](Replica& each) { each.running = order_.role != RemoteRole::idle; });
    });
    await_applied();
}

void Half::hand_over() {
    const auto check_yields = [this](bool yielding) {
        const Replica& replica = vdisk_of(first_member()).plan.replica;
        if (replica.role != RemoteRole::primary || !replica.running || (yielding && !replica.yielding))
            throw Refusal(Code::wrong_remote_state,
                          "Another command changed the relationship meanwhile; see lsrcrelationship");
    };
    draft([&](Draft& draft) {
        check_yields(false);
        draft.edit_replicas(order_.key, [](Replica& each) { each.yielding = true; });
    });
    try {
        const Steady::time_point retried_by = Steady::now() + retry_patience;
        bool is_level = false;
        std::string trouble = "it is still behind; let it catch up first";
        const bool is_decided = await_owners([&](const Vdisk& vdisk, const VdiskFacts& facts) {
            is_level = facts.replica.is_level;
            // Hosts cannot write meanwhile, so nobody waits for a link to come back.
            const bool is_hopeless = !is_level && Steady::now() > retried_by &&
                                     !facts.replica.trouble.empty() &&
                                     facts.replica.partner != vdisk::ReplicaFacts::Partner::secondary;
            if (!facts.replica.trouble.empty()) trouble = facts.replica.trouble;
            return is_level || is_hopeless || !vdisk.plan.replica.yielding;
        });
        if (!is_decided || !is_level)
            throw Refusal(Code::wrong_remote_state,
                          "The secondary could not be given every write, so nothing has changed: {}",
                          trouble);
        draft([&](Draft& draft) {
            check_yields(true);
            draft.set_role(order_.key, RemoteRole::secondary, wall_milliseconds());
        });
    } catch (const Error&) {
        if (job_.in_doubt()) throw;
        job_.lock_cluster();
        Drafting(job_).commit([&](Draft& draft) {
            draft.edit_replicas(order_.key, [](Replica& each) { each.yielding = false; });
        });
        job_.conclude();
        throw;
    }
    await_applied();
}

std::vector<Side> Half::run() {
    if (order_.kind == Kind::describe) return describe();
    // This system's own commands have claimed all before their first effect.
    if (is_for_partner()) claim();
    const uint64_t key = order_.key;
    switch (order_.kind) {
        case Kind::describe:
        case Kind::make: return {make()};
        case Kind::remove: remove(); break;
        case Kind::join:
            draft([&](Draft& draft) {
                const RemoteGroup* group = find_group(order_.set);
                if (group == nullptr && order_.set != key)
                    throw Refusal(Code::unsuitable_object,
                                  "The consistency group does not exist; remove it with rmrcconsistgrp, and "
                                  "make it again");
                if (group != nullptr) check_joinable(relationship(), *group);
                draft.join_set(relationship().vdisk, order_.set);
            });
            break;
        case Kind::set_change_vdisk: set_change_vdisk(); break;
        case Kind::grow: grow(); break;
        case Kind::rename: change([this] { rename(); }); break;
        case Kind::make_group: change([this] { make_group(); }); break;
        case Kind::remove_group: change([this] { remove_group(); }); break;
        case Kind::set_period:
            draft([&](Draft& draft) {
                first_member();
                draft.edit_replicas(key,
                                    [this](Replica& each) { each.cycle_seconds = order_.cycle_seconds; });
            });
            break;
        case Kind::take_role: take_role(); break;
        case Kind::stop:
            draft([&](Draft& draft) {
                if (!members().empty())
                    draft.edit_replicas(key, [](Replica& each) { each.running = each.yielding = false; });
            });
            break;
        case Kind::open:
            draft([&](Draft& draft) {
                if (!members().empty()) draft.set_role(key, RemoteRole::idle, 0);
            });
            await_applied();
            break;
        case Kind::hand_over: hand_over(); break;
    }
    return {};
}

void Half::grow() {
    change(
        [&] {
            const Vdisk vdisk = vdisk_of(relationship());
            if (order_.sectors <= vdisk.plan.sectors) return;
            check_size(
                vdisk.bytes(),
                std::min(order_.sectors - vdisk.plan.sectors, UINT64_MAX / sector_bytes) * sector_bytes,
                vdisk.plan.block_bytes);
            const auto steps = [&](Draft& draft) { expand_to(draft, vdisk, order_.sectors, {}); };
            order_.is_rehearsal ? Drafting(job_).rehearse(steps) : void(Drafting(job_).commit(steps));
        },
        replica_patience);
}

}  // namespace

std::vector<Side> carry_out(Job& job, const Orderer& orderer, const Order& order) {
    return Half(job, orderer, order).run();
}

std::chrono::seconds patience_for(const Order& order) {
    if (order.kind == Kind::describe) return 0s;
    return change_patience + replica_patience * (order.kind == Kind::hand_over ? 2 : 1);
}

Side side_of(const Job& job, const Relationship& relationship) {
    const Vdisk& vdisk = job.config.vdisks.at(relationship.vdisk);
    return {.replica = vdisk.plan.replica,
            .set_size = job.catalog().flashes_in(vdisk.plan.replica.set).size(),
            .sectors = vdisk.plan.sectors,
            .block_bytes = vdisk.plan.block_bytes,
            .vdisk = vdisk,
            .change_vdisk = vdisk.plan.replica.owns_change_vdisk
                                ? Object()
                                : Object(job.config.vdisks.at(vdisk.plan.replica.change_vdisk))};
}

std::vector<const Relationship*> members_of(const Job& job, uint64_t set) {
    std::vector<const Relationship*> members;
    for (const uint64_t vdisk : job.catalog().replicas_in(set))
        members.push_back(job.config.relationship_with(job.catalog().plan(vdisk).replica.key));
    return members;
}

}  // namespace svc::mgmt
