// Adding, removing, splitting off and listing a vdisk's copies.
#include "mgmt/commands/copies.h"
#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/vdisks.h"

namespace svc::mgmt {
namespace {

using vdisk::CopyPlan;
using vdisk::Draft;

constexpr std::chrono::seconds news_patience{10};

Reply addvdiskcopy(Job& job, const Arguments& arguments) {
    const Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const vdisk::Thin thin = thin_from(arguments, vdisk.bytes());
    uint64_t id = 0;
    uint32_t number = 0;
    const auto add = [&](Draft& draft, vdisk::CopyRequest request) {
        request.thin = thin;
        id = arguments.has("autodelete") ? draft.convert(vdisk.serial, request)
                                         : draft.add_copy(vdisk.serial, request);
        draft.edit_plan(vdisk.serial, [&](vdisk::Plan& plan) {
            plan.sync_rate = rate_from(arguments, "syncrate", plan.sync_rate);
            number = plan.find_copy(id)->number;
        });
    };
    if (arguments.text_or("vtype", "striped") == "image") {
        commit_with_image(job, vdisk, arguments, add);
    } else {
        const uint64_t pool = job.config.pools.named(arguments.text("mdiskgrp")).serial;
        const vdisk::CopyRequest request = copy_requests(job, {pool}, arguments).front();
        Drafting(job).commit([&](Draft& draft) { add(draft, request); });
    }
    return Reply::message(fmt::format("Vdisk [{}] copy [{}] successfully created", vdisk.id, number))
        .following("sync", id);
}

// The plan hears late that a copy has gone stale, so the owner is asked.
void check_in_sync(const Vdisk& vdisk, const VdiskFacts& facts, const CopyPlan& copy) {
    const vdisk::CopyFacts state = copy_facts(facts, copy);
    if (!state.in_sync || !state.online)
        throw Refusal(Code::wrong_state,
                      "Copy {0} of {1} is {2}; wait until lsvdiskcopy {1} shows it online and in sync",
                      copy.number, vdisk.name, state.in_sync ? "offline" : "not in sync");
}

// It hears late of the opposite too, and what lsvdiskcopy has shown in sync must not be refused.
void await_news_of_sync(Job& job, uint64_t serial) {
    const auto has_heard = [&] {
        const Vdisk* vdisk = job.config.vdisks.find(serial);
        return vdisk == nullptr || std::ranges::all_of(listed_copies(*vdisk), &CopyPlan::in_sync);
    };
    if (!has_heard()) job.await(has_heard, news_patience);
}

// With an heir, the copy becomes that vdisk.
void dismiss(Job& job, const Vdisk& taken, uint64_t copy, const Object* heir) {
    const auto steps = [&](Draft& draft) {
        heir != nullptr ? draft.split_copy(taken.serial, copy, heir->serial)
                        : draft.drop_copy(taken.serial, copy);
    };
    const VdiskFacts facts = facts_of(job, {taken.serial})[taken.serial];
    if (std::ranges::count(facts.layers.copies, true, &vdisk::CopyFacts::in_sync) > 1)
        await_news_of_sync(job, taken.serial);
    Vdisk vdisk = take_again(job, taken);
    Drafting(job).rehearse(steps);
    for (const CopyPlan& each : vdisk.plan.copies)
        if (each.id != copy || heir != nullptr) check_in_sync(vdisk, facts, each);
    if (heir != nullptr) vdisk.heirs.push_back(*heir);
    Drafting drafting(job);
    drafting.put(vdisk);
    drafting.commit(steps);

    // The space of a copy whose array is dead stays taken, which need keep nobody waiting.
    const bool frees_space = std::ranges::all_of(facts.layers.copies, &vdisk::CopyFacts::online);
    const auto is_over = [&] {
        const Vdisk* now = job.config.vdisks.find(vdisk.serial);
        return now == nullptr ||
               (now->plan.find_copy(copy) == nullptr && !(frees_space && is_letting_go(now->plan)));
    };
    if (!job.await(is_over, letting_go_patience))
        throw Error(
            "The copy leaves {0} as soon as its node can let go of it; see lsvdiskcopy {0} and lsnode",
            vdisk.name);
}

Reply rmvdiskcopy(Job& job, const Arguments& arguments) {
    const Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    if (!arguments.has("copy") && !arguments.has("pool"))
        throw Refusal(Code::option_missing, "Give -copy or -pool");
    std::vector<const CopyPlan*> copies = chosen_copies(vdisk, arguments);
    if (arguments.has("pool")) {
        const Pool& pool = job.config.pools.named(arguments.text("pool"));
        std::erase_if(copies, [&](const CopyPlan* copy) { return copy->pool != pool.serial; });
        if (copies.empty())
            throw Refusal(Code::no_such_copy,
                          "The vdisk {0} has no such copy in the pool {1}; see lsvdiskcopy {0}", vdisk.name,
                          pool.name);
        if (copies.size() > 1)
            throw Refusal(Code::option_missing, "Both copies of {} are in the pool {}; give -copy",
                          vdisk.name, pool.name);
    }
    dismiss(job, vdisk, copies.front()->id, nullptr);
    return {};
}

Reply splitvdiskcopy(Job& job, const Arguments& arguments) {
    const Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    Object heir = job.new_object(job.config.vdisks, arguments);
    if (!arguments.has("name")) heir.name.clear();
    dismiss(job, vdisk, named_copy(vdisk, arguments).id, &heir);
    const Vdisk* made = job.config.vdisks.find(heir.serial);
    if (made == nullptr)
        throw Error("The vdisk {} was removed or changed meanwhile; see lsvdisk", vdisk.name);
    if (arguments.has("name") && made->name != heir.name)
        throw Error("The copy was split off as {}, since another vdisk took the name {} meanwhile",
                    made->name, heir.name);
    return Reply::created("Virtual Disk", made->id);
}

using CopyFields = std::function<void(Row&, const Vdisk&, const CopyPlan&, const VdiskFacts&)>;

std::vector<Row> copy_rows(Job& job, const Arguments& arguments, const CopyFields& add_fields) {
    if (arguments.has("copy") && !arguments.operand())
        throw Refusal(Code::object_missing, "-copy needs the vdisk's name too");
    auto facts = facts_for_listing(job, arguments);
    std::vector<Row> rows;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments))
        for (const CopyPlan* copy : chosen_copies(*vdisk, arguments))
            add_fields(rows.emplace_back().add("vdisk_id", vdisk->id).add("vdisk_name", vdisk->name), *vdisk,
                       *copy, facts[vdisk->serial]);
    return rows;
}

std::vector<Row> copy_details(Job& job, const Arguments& arguments) {
    return copy_rows(
        job, arguments, [&](Row& row, const Vdisk& vdisk, const CopyPlan& copy, const VdiskFacts& facts) {
            add_copy_details(row.add_capacity("capacity", vdisk.bytes()), job, vdisk, copy, facts);
        });
}

// SVC's concise view of a copy is these of its details.
void keep_concise_fields(Row& row) {
    static const std::set<std::string_view> concise{
        "vdisk_id",       "vdisk_name", "copy_id", "status",  "sync",      "primary",        "mdisk_grp_id",
        "mdisk_grp_name", "capacity",   "type",    "se_copy", "easy_tier", "compressed_copy"};
    std::erase_if(row.fields, [](const Field& field) { return !concise.contains(field.name); });
}

Reply lsvdiskcopy(Job& job, const Arguments& arguments) {
    std::vector<Row> rows = copy_details(job, arguments);
    if (arguments.has("copy")) return listing(arguments, std::move(rows));
    std::ranges::for_each(rows, keep_concise_fields);
    return Reply::list(std::move(rows));
}

Reply lssevdiskcopy(Job& job, const Arguments& arguments) {
    std::vector<Row> rows = copy_details(job, arguments);
    std::erase_if(rows, [](const Row& row) { return row.find("se_copy")->value == "no"; });
    if (!arguments.has("copy")) return Reply::list(std::move(rows));
    if (rows.empty()) throw Refusal(Code::unsuitable_object, "That copy is not thin; see lsvdiskcopy");
    return listing(arguments, std::move(rows));
}

// At the rate that was asked for, which the back end may not reach.
std::string completion_text(const Vdisk& vdisk, const vdisk::CopyFacts& state) {
    const uint64_t rate = vdisk::bytes_per_second(vdisk.plan.sync_rate);
    if (state.in_sync || !state.online || rate == 0) return "";
    const uint64_t bytes_left = vdisk.bytes() / 100 * (100 - state.progress);
    return timestamp_text(std::time(nullptr) + static_cast<int64_t>(bytes_left / rate));
}

Reply lsvdisksyncprogress(Job& job, const Arguments& arguments) {
    std::vector<Row> rows = copy_rows(
        job, arguments, [](Row& row, const Vdisk& vdisk, const CopyPlan& copy, const VdiskFacts& facts) {
            const vdisk::CopyFacts state = copy_facts(facts, copy);
            row.add("copy_id", copy.number)
                .add("progress", state.in_sync ? 100 : std::min(state.progress, 99U))
                .add("estimated_completion_time", completion_text(vdisk, state));
        });
    if (!arguments.operand())
        std::erase_if(rows, [](const Row& row) { return row.find("progress")->value == "100"; });
    return Reply::list(std::move(rows));
}

void check_image_fits(const Vdisk& vdisk, const MdiskView& view) {
    if (const uint64_t bytes = view.status.sectors * sector_bytes; bytes < vdisk.bytes())
        throw Refusal(Code::no_space, "The mdisk {} has {} and the vdisk {} has {}; choose a larger mdisk",
                      view.mdisk->name, capacity_text(bytes), vdisk.name, capacity_text(vdisk.bytes()));
}

}  // namespace

const CopyPlan& named_copy(const Vdisk& vdisk, const Arguments& arguments) {
    const std::vector<const CopyPlan*> copies = chosen_copies(vdisk, arguments);
    if (copies.size() > 1)
        throw Refusal(Code::option_missing, "The vdisk {} has two copies; say which with -copy", vdisk.name);
    return *copies.front();
}

void commit_with_image(Job& job, const Vdisk& vdisk, const Arguments& arguments, const CopySteps& steps) {
    const Pool& pool = job.use(job.config.pools.named(arguments.text("mdiskgrp")));
    const MdiskView view = take_unmanaged(job, arguments.text("mdisk"));
    check_image_fits(vdisk, view);
    Mdisk mdisk = *view.mdisk;
    mdisk.pool = pool.serial;
    const auto with_image = [&](Draft& draft) {
        steps(draft, {.pool = mdisk.pool, .image_mdisk = mdisk.serial});
    };
    Drafting(job).rehearse(with_image);
    check_lock(job);
    job.with_back_end([&](backend::Backend& back_end) {
        if (const std::string content = arguments.has("force") ? "" : back_end.probe(mdisk.serial);
            !content.empty())
            throw Refusal(Code::unsuitable_object, "The mdisk {} holds {}; give -force to overwrite it",
                          mdisk.name, content);
        mdisk.disk = back_end.import_image(mdisk.serial);
    });
    try {
        Drafting drafting(job);
        drafting.put(mdisk);
        drafting.commit(with_image);
    } catch (const Error&) {
        release(job, {as_unmanaged(mdisk)});
        throw;
    }
}

bool is_letting_go(const vdisk::Plan& plan) { return !plan.shed.empty(); }

const Vdisk* vdisk_with_copy(const Configuration& config, uint64_t copy) {
    for (const auto& [id, vdisk] : config.vdisks.by_id())
        if (vdisk.plan.find_copy(copy) != nullptr) return &vdisk;
    return nullptr;
}

std::vector<Progress> synchronizations(Job& job, const Followed& followed) {
    std::set<uint64_t> mirrored;
    for (const auto& [id, vdisk] : job.config.vdisks.by_id())
        if (listed_copies(vdisk).size() > 1) mirrored.insert(vdisk.serial);
    auto facts = facts_of(job, mirrored);
    std::vector<Progress> list;
    for (const auto& [id, vdisk] : job.config.vdisks.by_id()) {
        for (const CopyPlan* copy : listed_copies(vdisk)) {
            const vdisk::CopyFacts state = copy_facts(facts[vdisk.serial], *copy);
            // A conversion lasts until the old copy's space is free.
            const bool is_replacing =
                std::ranges::count(vdisk.plan.copies, copy->id, &CopyPlan::successor) > 0 ||
                is_letting_go(vdisk.plan);
            if (state.in_sync && copy->in_sync && !(is_replacing && followed.contains(copy->id))) continue;
            Progress& progress =
                list.emplace_back(Progress::at({copy->id, id, vdisk.name}, state.progress, vdisk.bytes()));
            if (state.in_sync) continue;
            if (!state.online)
                progress.pause(fmt::format("copy {} is offline; see lsmdisk", copy->number));
            else if (vdisk.plan.sync_rate == 0)
                progress.pause("its rate is 0; see chvdisk -syncrate");
        }
    }
    for (const uint64_t copy : followed)
        if (vdisk_with_copy(job.config, copy) == nullptr)
            list.emplace_back(Progress{.object = {copy, 0, "the new copy"}}).fail("it was removed");
    return list;
}

Subject mirror_commands() {
    const Option which{"copy", "ID", "The copy.", Need::required};
    const Operand any_vdisk{"VDISK", Need::optional};
    return {
        "Volume mirroring",
        {{"addvdiskcopy",
          "Give a vdisk a second copy, in use or not. It is filled in the background, and protects the vdisk "
          "from "
          "then on.",
          Role::administrator,
          with_thin_options(
              {{"mdiskgrp", "POOL", "Another pool; or the same, for a copy of another kind.", Need::required},
               {"autodelete", "", "The old copy goes once the new one is in sync, which converts the vdisk."},
               sync_rate_option,
               {"vtype", "striped|image", "By default `striped`."},
               {"mdisk", "MDISK:...",
                "The unmanaged mdisk that an image overwrites; or those to stripe over."},
               overwrite_image_option,
               {"unit", "UNIT", "That of -rsize and -warning: b, kb, mb, gb, tb or pb; by default mb."},
               wait_option}),
          {"VDISK"},
          addvdiskcopy},
         {"rmvdiskcopy",
          "Remove one of two copies. The other must be in sync.",
          Role::administrator,
          {which},
          {"VDISK"},
          rmvdiskcopy},
         {"rmvolumecopy",
          "The same, for a copy that is named by its pool.",
          Role::administrator,
          {{"pool", "POOL", "The copy's pool."}, copy_option},
          {"VDISK"},
          rmvdiskcopy},
         {"splitvdiskcopy",
          "Turn one of two copies into a vdisk of its own, as it is at one instant during the command.",
          Role::administrator,
          {which, {"name", "NAME", "By default `vdisk` and a number."}},
          {"VDISK"},
          splitvdiskcopy},
         {"lsvdiskcopy",
          "List copies, or with -copy show one. A copy whose `sync` is `no` is never read.",
          Role::monitor,
          {copy_option},
          any_vdisk,
          lsvdiskcopy},
         {"lssevdiskcopy",
          "List thin copies. `real_capacity` is what each has from its pool, and `used_capacity` what its "
          "data takes of that.",
          Role::monitor,
          {copy_option},
          any_vdisk,
          lssevdiskcopy},
         {"lsvdisksyncprogress",
          "List the copies that are not in sync, or those of one vdisk, with their progress in percent.",
          Role::monitor,
          {copy_option},
          any_vdisk,
          lsvdisksyncprogress}}};
}

}  // namespace svc::mgmt
