#include "mgmt/drafting.h"

#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

using vdisk::Objection;

Code code_for(Objection::Kind kind) {
    switch (kind) {
        case Objection::Kind::no_space: return Code::no_space;
        case Objection::Kind::in_use: return Code::vdisk_in_use;
        case Objection::Kind::busy:
        case Objection::Kind::wrong_state: return Code::wrong_state;
        case Objection::Kind::sizes_differ: return Code::sizes_differ;
        case Objection::Kind::same_vdisk: return Code::same_vdisk;
        case Objection::Kind::same_pool: return Code::same_pool;
        case Objection::Kind::limit: return Code::limit_reached;
        case Objection::Kind::unsuitable: break;
    }
    return Code::unsuitable_object;
}

[[noreturn]] void refuse_moving(const Vdisk& vdisk) {
    throw Refusal(Code::wrong_state, "The vdisk {} is moving to another I/O group; wait until it has",
                  vdisk.name);
}

// The books show an update for as long as this lasts.
class Preview {
public:
    Preview(vdisk::Books& books, const vdisk::Update& update) : books_(books) {
        remember(before_.plans, update.plans, books.catalog().plans());
        remember(before_.flashes, update.flashes, books.catalog().flashes());
        books.apply(update);
    }
    Preview(const Preview&) = delete;
    Preview& operator=(const Preview&) = delete;
    ~Preview() { books_.apply(before_); }

private:
    static void remember(auto& before, const auto& changed, const auto& present) {
        for (const auto& entry : changed) {
            auto& old = before[entry.first];
            if (present.contains(entry.first)) old = present.at(entry.first);
        }
    }

    vdisk::Books& books_;
    vdisk::Update before_;
};

}  // namespace

vdisk::Draft::Outcome Drafting::commit(const Steps& steps) {
    vdisk::Draft::Outcome outcome = work_out(steps);
    name_heirs(outcome.heirs);
    unite_families(outcome.update);
    store_vdisks(outcome.update);
    store_maps(outcome.update);
    drop_emptied_groups(outcome.update);
    for (const uint64_t mdisk : outcome.freed_images) hand_back(mdisk);
    for (const auto& [serial, mdisk] : mdisks_) transaction.put(mdisk);
    if (!transaction.changes.empty()) job_.commit(std::move(transaction));
    return outcome;
}

vdisk::Draft::Outcome Drafting::work_out(const Steps& steps) {
    SystemRandom random;
    vdisk::Draft draft(job_.books(), {.new_serial = [this] { return job_.new_serial(); },
                                      .random = random,
                                      .is_usable = [this](uint64_t mdisk) { return is_usable(mdisk); },
                                      .name_of = [this](uint64_t serial) { return name_of(serial); }});
    try {
        steps(draft);
        return draft.finish();
    } catch (const Objection& objection) {
        std::string reason = objection.what();
        if (reason.starts_with("vdisk ") || reason.starts_with("pool ") || reason.starts_with("mdisk "))
            reason.insert(0, "the ");
        reason.front() = static_cast<char>(std::toupper(static_cast<unsigned char>(reason.front())));
        if (objection.kind == Objection::Kind::busy) throw PassingRefusal(Code::wrong_state, "{}", reason);
        throw Refusal(code_for(objection.kind), "{}", reason);
    }
}

bool Drafting::is_usable(uint64_t serial) {
    const Mdisk* mdisk = mdisks_.contains(serial) ? &mdisks_.at(serial) : job_.config.mdisks.find(serial);
    if (mdisk == nullptr || mdisk->emptying || mdisk->pool == 0) return false;
    if (!online_.contains(serial)) {
        // The whole pool at once, as the draft is about to ask for the others.
        std::vector<const Mdisk*> asked = job_.config.mdisks_of(job_.config.pools.at(mdisk->pool));
        asked.push_back(mdisk);
        call_for_each(job_.shards().reactor(), asked, [this](const Mdisk* each) {
            online_[each->serial] = job_.storage().backend().device(each->serial).online();
        });
    }
    return online_.at(serial);
}

std::string Drafting::name_of(uint64_t serial) const {
    const Configuration& config = job_.config;
    if (vdisks_.contains(serial)) return vdisks_.at(serial).name;
    if (maps_.contains(serial)) return maps_.at(serial).name;
    const std::initializer_list<const Object*> candidates{
        config.vdisk_or_retiree(serial), config.flash_maps.find(serial), config.flash_groups.find(serial),
        config.pools.find(serial), config.mdisks.find(serial)};
    for (const Object* object : candidates)
        if (object != nullptr) return object->name;
    return "(unnamed)";
}

const Vdisk& Drafting::current(uint64_t serial) const {
    const Vdisk* vdisk =
        vdisks_.contains(serial) ? &vdisks_.at(serial) : job_.config.vdisk_or_retiree(serial);
    ASSERT(vdisk != nullptr);
    return *vdisk;
}

Vdisk& Drafting::edit(uint64_t serial) { return vdisks_.try_emplace(serial, current(serial)).first->second; }

void Drafting::name_heirs(const std::map<uint64_t, uint64_t>& heirs) {
    if (heirs.empty()) return;
    std::vector<Object> labels = job_.config.vdisks.unused_past_limit(heirs.size());
    std::set<std::string> taken;
    for (const Object& label : labels) taken.insert(label.name);
    for (const auto& [serial, parent_serial] : heirs) {
        Vdisk& parent = edit(parent_serial);
        Vdisk heir{labels.back(), new_uid()};
        labels.pop_back();
        heir.serial = serial;
        heir.cached = parent.cached;
        heir.corrupt = parent.corrupt;
        heir.weight = parent.weight;
        heir.node = parent.node;
        if (const auto wish = std::ranges::find(parent.heirs, serial, &Object::serial);
            wish != parent.heirs.end()) {
            if (!wish->name.empty() && !job_.config.vdisks.has_name(wish->name) &&
                taken.insert(wish->name).second)
                heir.name = wish->name;
            parent.heirs.erase(wish);
        }
        put(heir);
    }
}

void Drafting::unite_families(const vdisk::Update& update) {
    const vdisk::Catalog& catalog = job_.catalog();
    // A group's present members lead, so that one more mapping does not move them all.
    std::vector<uint64_t> leaders;
    for (const auto& [serial, flash] : update.flashes) {
        if (!flash || (catalog.flashes().contains(serial) && catalog.flash(serial).group == flash->group))
            continue;
        const bool joins = flash->group != 0 && !catalog.flashes_in(flash->group).empty();
        leaders.push_back(joins ? catalog.flashes_in(flash->group).front()->source : flash->source);
    }
    if (leaders.empty()) return;
    const Preview preview(job_.books(), update);
    std::set<uint64_t> united;
    for (const uint64_t leader : leaders) {
        if (united.contains(leader)) continue;
        const std::set<uint64_t> family = catalog.family_of(leader);
        unite(family, current(leader));
        united.insert(family.begin(), family.end());
    }
}

void Drafting::unite(const std::set<uint64_t>& family, const Vdisk& leader) {
    for (const uint64_t serial : family) {
        const Vdisk& member = current(serial);
        if (member.moving_to != 0) refuse_moving(member);
        if (member.io_group() != leader.io_group())
            throw Refusal(Code::unsuitable_object,
                          "The vdisk {} is in {} and {} is in {}, but copies that are taken together need "
                          "one I/O group; "
                          "use movevdisk first",
                          member.name, io_group_name(member.io_group()), leader.name,
                          io_group_name(leader.io_group()));
        if (member.node != leader.node) edit(serial).node = leader.node;
    }
}

void Drafting::store_vdisks(const vdisk::Update& update) {
    const Configuration& config = job_.config;
    for (const auto& entry : update.plans)
        if (entry.second || config.vdisk_or_retiree(entry.first) != nullptr) edit(entry.first);
    for (const auto& [serial, flash] : update.flashes)
        if (flash && flash->is_link() && !flash->controlled) edit(flash->target).open_to = 0;
    for (auto& [serial, vdisk] : vdisks_) {
        const auto changed = update.plans.find(serial);
        const auto retiree = config.retirees.find(serial);
        if (changed != update.plans.end() && !changed->second) {
            ASSERT(retiree != config.retirees.end());
            transaction.erase(retiree->second);
            continue;
        }
        vdisk.plan = changed != update.plans.end() ? *changed->second : job_.catalog().plan(serial);
        if (vdisk.moving_to != 0 && !vdisk.plan.is_simple()) refuse_moving(vdisk);
        drop_ended_relationship(vdisk.plan);
        if (retiree != config.retirees.end())
            transaction.put(Retiree{vdisk, retiree->second.keep_data});
        else if (vdisk.plan.retired)
            retire(vdisk);
        else
            transaction.put(vdisk);
    }
}

void Drafting::drop_ended_relationship(const vdisk::Plan& plan) {
    const Vdisk* before = job_.config.vdisks.find(plan.serial);
    if (before == nullptr || plan.replica) return;
    if (const Relationship* ended = job_.config.relationship_with(before->plan.replica.key))
        transaction.erase(*ended);
}

void Drafting::retire(const Vdisk& vdisk) {
    for (const Mapping& mapping : job_.config.mappings_to(vdisk)) transaction.erase(mapping);
    transaction.erase(vdisk).put(Retiree{vdisk, keeping_data_.contains(vdisk.serial)});
    for (const vdisk::CopyPlan& copy : vdisk.plan.copies)
        if (copy.image_mdisk != 0) hand_back(copy.image_mdisk);
}

void Drafting::store_maps(const vdisk::Update& update) {
    for (const auto& entry : update.flashes)
        if (const FlashMap* stored = job_.config.flash_maps.find(entry.first))
            maps_.try_emplace(entry.first, *stored);
        else
            ASSERT(!entry.second || maps_.contains(entry.first));
    for (auto& [serial, map] : maps_) {
        const auto changed = update.flashes.find(serial);
        if (changed != update.flashes.end() && !changed->second) {
            transaction.erase(map);
            continue;
        }
        map.plan = changed != update.flashes.end() ? *changed->second : job_.catalog().flash(serial);
        transaction.put(map);
    }
}

void Drafting::drop_emptied_groups(const vdisk::Update& update) {
    const vdisk::Catalog& catalog = job_.catalog();
    std::set<uint64_t> groups;
    for (const auto& [serial, flash] : update.flashes)
        if (!flash && catalog.flashes().contains(serial)) groups.insert(catalog.flash(serial).group);
    for (const auto& entry : update.flashes)
        if (entry.second) groups.erase(entry.second->group);
    const auto has_changed = [&](const vdisk::FlashPlan* flash) {
        return update.flashes.contains(flash->serial);
    };
    for (const uint64_t serial : groups)
        if (const FlashGroup* group = job_.config.flash_groups.find(serial);
            group != nullptr && group->autodelete &&
            std::ranges::all_of(catalog.flashes_in(serial), has_changed))
            transaction.erase(*group);
}

void Drafting::hand_back(uint64_t image_mdisk) {
    const Mdisk* mdisk = job_.config.mdisks.find(image_mdisk);
    if (mdisk != nullptr && mdisk->disk.mode == backend::MdiskMode::image) put(as_unmanaged(*mdisk));
}

}  // namespace svc::mgmt
