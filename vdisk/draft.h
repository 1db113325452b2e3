// One change to the plans, while it is being worked out. Each step checks its own rules, and finds the space
// that it needs. The books show the draft's steps until `finish`, or its end, takes them back; store the
// update, and then apply it to the books like any other.
//
// A step that throws `Objection` may have done half of its work, so drop the draft.
#pragma once

#include <functional>
#include <string>

#include "core/error.h"
#include "core/random.h"
#include "vdisk/books.h"
#include "vdisk/findings.h"

namespace svc::vdisk {

class Objection : public Error {
public:
    enum class Kind : uint8_t {
        no_space,
        in_use,
        wrong_state,
        sizes_differ,
        same_vdisk,
        same_pool,
        limit,
        unsuitable,
        busy,  // Try again.
    };

    template <class... Arguments>
    Objection(Kind its_kind, fmt::format_string<Arguments...> format, Arguments&&... arguments)
        : Error(format, std::forward<Arguments>(arguments)...), kind(its_kind) {}

    Kind kind;
};

struct CopyRequest {
    uint64_t pool = 0;
    std::vector<uint64_t> mdisks;  // To take space from; by default all that are usable.
    uint64_t image_mdisk = 0;      // The caller has checked its size.
    Thin thin;                     // Its `buffer_sectors` are what it starts with.
};

class Draft {
public:
    struct Context {
        std::function<uint64_t()> new_serial;
        Random& random;
        std::function<bool(uint64_t mdisk)> is_usable;        // It is online, and is not being emptied.
        std::function<std::string(uint64_t serial)> name_of;  // Any object's, for messages.
    };

    struct Outcome {
        Update update;
        // A plan that the update adds for an heir, and the vdisk that it was split from.
        std::map<uint64_t, uint64_t> heirs;
        // Mdisks that were images, and that no plan holds any more.
        std::vector<uint64_t> freed_images;
        std::vector<Denial> denials;  // For the estate, even if the update is empty.
    };

    Draft(Books& books, Context context)
        : books_(books), catalog_(books.catalog_), with_(std::move(context)) {}
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft() { undo(); }

    Outcome finish();
    const Catalog& catalog() const { return catalog_; }

    // For rates, warnings, `autoexpand`, the order of copies, and `rate`, `clean_rate` and `autodelete`.
    void edit_plan(uint64_t vdisk, const std::function<void(Plan&)>& change);
    void edit_flash(uint64_t map, const std::function<void(FlashPlan&)>& change);

    // draft_sizes.cpp
    void create(uint64_t vdisk, uint32_t block_bytes, uint64_t sectors,
                const std::vector<CopyRequest>& copies);
    // A replica's change volume grows with it. The secondary must grow first.
    void expand(uint64_t vdisk, uint64_t sectors, const std::vector<uint64_t>& mdisks = {});
    void shrink(uint64_t vdisk, uint64_t sectors);
    // Gives a thin copy more extents, and adds as much to its buffer.
    void expand_real(uint64_t vdisk, uint64_t copy, uint64_t added_sectors);
    // With `force`, its mappings go too, and the targets that depend on it become incomplete. Older snapshots
    // of another vdisk are never given up so: `stop` the mapping onto it first, which hands them its grains.
    void retire(uint64_t vdisk, bool force);
    // Once its group has let go of it.
    void erase(uint64_t vdisk);

    // draft_copies.cpp. Each of the first three returns the new copy's id.
    uint64_t add_copy(uint64_t vdisk, const CopyRequest& request);
    // The same, and the copy that it has goes once the new one is in sync.
    uint64_t convert(uint64_t vdisk, const CopyRequest& request);
    uint64_t migrate(uint64_t vdisk, uint64_t copy, const CopyRequest& request);
    // If the other copy has gone stale meanwhile, this one stays until that is in sync again.
    void drop_copy(uint64_t vdisk, uint64_t copy);
    void split_copy(uint64_t vdisk, uint64_t copy, uint64_t heir);

    // draft_moves.cpp. `extents` may be 0 for all that there are.
    void evacuate(uint64_t vdisk, Evacuation evacuation);
    // What has moved stays where it is, and a migration to another pool is undone.
    void cancel_migration(uint64_t vdisk);

    // draft_flashes.cpp
    // Takes the fields down to `autodelete`.
    void add_flash(FlashPlan flash);
    void set_group(uint64_t map, uint64_t group);
    void prepare(uint64_t map, bool restore);
    // They become `starting`; and later, all at one instant, `copying`, or else all `refused`.
    void start(const std::vector<uint64_t>& maps, bool restore, int64_t time);
    // Of one that is not a link, it only ends the preparation.
    void stop(uint64_t map);
    // Of one that is idle. With `force`, also of one that is stopped, whose target then comes online.
    void remove_flash(uint64_t map, bool force);

    // draft_replicas.cpp. Those that take a set change all its vdisks. Some are refused as `busy` while a
    // change volume starts or stops, which takes moments. Takes the fields down to `restore_map`. It adds the
    // two mappings, and the first has the set's key for its `group`. The change volume exists, and has the
    // vdisk's size.
    void replicate(uint64_t vdisk, const Replica& replica);
    // `Role::idle` lets hosts write, once it has rolled back. A new secondary counts as consistent as of
    // `time`.
    void set_role(uint64_t set, Replica::Role role, int64_t time);
    // For `running`, `yielding`, `cycle_seconds` and `freeze_time`.
    void edit_replicas(uint64_t set, const std::function<void(Replica&)>& change);
    // It takes the set's `running`, and must have its partner, role and kind.
    void join_set(uint64_t vdisk, uint64_t set);
    // An owned one that it replaces retires.
    void set_change_vdisk(uint64_t vdisk, uint64_t change_vdisk, bool owned);
    // It leaves its set and opens to hosts. Its `replica` is cleared later, along with its mappings.
    void unreplicate(uint64_t vdisk);

    // draft_findings.cpp. Throws nothing.
    void advance(const std::vector<Findings>& reports);

private:
    using Phase = FlashPlan::Phase;
    using enum Objection::Kind;

    std::string name(uint64_t serial) const { return with_.name_of(serial); }
    uint64_t new_stamp() { return with_.random.next() | 1; }
    const Plan& live_plan(uint64_t vdisk) const;
    void apply(const Update& update);
    void put(Plan plan);
    void put(const FlashPlan& flash);
    void touch(const FlashPlan& flash);
    void undo();

    // Space that these find is held until the next `put`.
    std::vector<uint64_t> usable_mdisks(uint64_t pool, const std::vector<uint64_t>& named = {}) const;
    bool take(Placement& placement, bool chunks, uint64_t units, uint64_t pool,
              const std::vector<uint64_t>& mdisks);
    void let_go();
    void grow(CopyPlan& copy, uint64_t sectors, const std::vector<uint64_t>& mdisks);
    void add_extents(CopyPlan& copy, uint64_t extents, const std::vector<uint64_t>& mdisks = {});
    Placement make_area(uint64_t pages, const CopyPlan& beside, const Plan& or_beside);
    CopyPlan make_copy(const Plan& plan, const CopyRequest& request);
    void provide_logs(Plan& plan);
    static void shed(Plan& plan, const Placement& piece);
    void begin_era(CopyPlan& copy);

    void check_unmapped(uint64_t vdisk, const char* action, bool but_by_replica = false) const;
    void check_steady(const Plan& plan) const;
    void check_resizable(const Plan& plan) const;
    void grow_plan(Plan& plan, uint64_t sectors, const std::vector<uint64_t>& mdisks);
    void check_one_copy(const Plan& plan) const;
    void check_pool_is_new(const Plan& plan, const CopyRequest& request) const;
    CopyPlan& copy_of(Plan& plan, uint64_t copy) const;
    uint64_t attach_copy(Plan& plan, const CopyRequest& request);
    void dismiss_copy(uint64_t vdisk, uint64_t copy, uint64_t heir);

    std::vector<StripedRun> holdings_on(const Plan& plan, const Evacuation& evacuation, bool chunks) const;
    std::vector<uint64_t> destinations(const Evacuation& evacuation) const;
    bool plan_move(Plan& plan, const Evacuation& evacuation, const StripedRun& piece, bool chunks);
    void continue_evacuations(uint64_t vdisk);
    void end_move(uint64_t vdisk, bool switched);
    void move_bitmaps_home(Plan& plan, uint64_t left_pool) const;

    void check_pair(const FlashPlan& flash) const;
    void check_no_start(uint64_t vdisk, uint64_t but_run = 0) const;
    void check_startable(const FlashPlan& flash, bool restore, uint64_t run) const;
    void check_users_may_start(uint64_t map) const;
    void start_maps(const std::vector<uint64_t>& maps, bool restore, int64_t time);
    void link(FlashPlan flash, uint64_t run, uint64_t anchor, int64_t time);
    void unlink(FlashPlan flash, Phase phase, bool finished);
    void spoil_others(const FlashPlan& flash);
    void set_incomplete(uint64_t vdisk, bool incomplete);
    void sever(uint64_t map);
    void erase_flash(uint64_t map);

    void check_is_no_change_vdisk(uint64_t vdisk) const;
    void check_uncontrolled(uint64_t map) const;
    bool is_at_rest(const Replica& replica) const;
    void check_at_rest(const Plan& plan) const;
    void provide_change_log(Plan& plan);
    void add_change_maps(uint64_t vdisk, const Replica& replica);
    void drop_change_vdisk(const Replica& replica);
    void change_role(uint64_t vdisk, Replica::Role role, int64_t time);
    void grow_replica(uint64_t vdisk);
    bool start_controlled(const std::vector<uint64_t>& maps, bool vital);
    void fold_controlled_start(const FlashPlan& flash);
    void freeze(const Replica& lead, uint64_t ticket);
    void fold_remote(const Findings& found);
    void tidy_replica(uint64_t vdisk);
    void end_replica(uint64_t vdisk);

    void fold_runs(const Findings& found);
    void fold_link(uint64_t map, const Findings& found);
    void fold_copies(const Findings& found);
    void fold_move(const Findings& found);
    void fold_trim(const Findings& found);
    void free_shed(const Findings& found);
    void take_back(uint64_t vdisk, const Wish& wish, bool is_fresh);
    void grant(uint64_t vdisk, const Wish& wish);

    Books& books_;
    const Catalog& catalog_;
    Context with_;
    Update before_;
    std::vector<Placement> held_;
    Outcome outcome_;
};

}  // namespace svc::vdisk
