// Stack: following plans, changing hands, and requests.
#include "vdisk/stack.h"

#include "vdisk/estate.h"

namespace svc::vdisk {
namespace {

// The plan without what may change under I/O.
Plan shape_of(Plan plan) {
    plan.revision = plan.sync_rate = plan.migration_rate = 0;
    plan.migration_paused = false;
    plan.evacuations.clear();
    plan.shed.clear();
    plan.replica = {.log = plan.replica.log};
    for (CopyPlan& copy : plan.copies) {
        copy.in_sync = true;
        if (!copy.placement.thin) continue;
        copy.placement.extents.clear();
        copy.placement.thin = {};
    }
    return plan;
}

}  // namespace

Stack::Layers::Layers(Stack& stack)
    : mirror(stack.grounds_, stack.ledger_, stack.plan_, stack.locator()),
      flash(stack.grounds_, stack.ledger_, stack.plan_, mirror) {
    mirror.on_wish = [&stack](bool urgent) { stack.estate_.note_findings(stack.serial_, urgent); };
    mirror.on_work = [&stack] { stack.chores_.stir(); };
}

Stack::Stack(Estate& estate, Grounds& grounds, const Plan& plan)
    : estate_(estate),
      grounds_(grounds),
      serial_(plan.serial),
      plan_(plan),
      ledger_(grounds, serial_),
      layers_(std::make_unique<Layers>(*this)),
      opened_(grounds.shard.run_queue(), 0),
      chores_(grounds, [this] { check_rest(); }) {
    ledger_.on_decision = [this] {
        review();
        announce_change();
    };
    set_traits(plan);
    mirror().reshape();
    add_chores();
}

Locator Stack::locator() {
    return [this](uint64_t serial) -> MdiskView {
        MdiskProxy& mdisk = grounds_.mdisk(serial);
        if (layers_->relocator && serial == plan_.move.from.mdisk)
            return {&*layers_->relocator, mdisk.layout};
        return {&mdisk, mdisk.layout};
    };
}

void Stack::set_traits(const Plan& latest) {
    traits_ = {latest.sectors, ManagedDisk::atomic_sectors_for(latest.block_bytes)};
    // Its change volume may lack space: also once it has been opened, until it has rolled back.
    const auto is_vital = [](const FlashPlan* flash) { return flash->vital && flash->is_link(); };
    traits_.is_sparse =
        latest.replica.role == Replica::Role::secondary ||
        (latest.replica && std::ranges::any_of(grounds_.catalog.flashes_at(serial_), is_vital));
    for (const CopyPlan& copy : latest.copies) {
        const Thin& thin = copy.placement.thin;
        traits_.is_sparse = traits_.is_sparse || thin;
        if (copy.image_mdisk != 0) {
            traits_.image_mdisk = copy.image_mdisk;
            traits_.max_atomic_sectors = 0;
        } else {
            traits_.grain_sectors = std::max<uint32_t>(traits_.grain_sectors,
                                                       thin ? thin.grain_sectors : GrainMap::grain_sectors);
        }
    }
}

bool Stack::take(const Plan& latest) {
    const Traits before = traits_;
    set_traits(latest);
    if (traits_ != before) announce_change();
    // At once, as a write that is waiting for an extent keeps the gate from emptying.
    mirror().extend_thin_copies(latest);
    const auto is_new = [this](const Shed& shed) { return shed.revision > plan_.revision; };
    if (closed_ || shape_of(latest) != shape_of(plan_) || std::ranges::any_of(latest.shed, is_new))
        return true;
    // Space that was shed and freed between two plans that came here leaves no other trace.
    for (size_t i = 0; i < latest.copies.size(); ++i) {
        const StripedRuns& had = plan_.copies[i].placement.extents;
        const StripedRuns& has = latest.copies[i].placement.extents;
        if (units_in(has) < units_in(had)) return true;
    }
    plan_ = latest;
    return false;
}

bool Stack::is_idle() const {
    return inside_ == 0 && (chores_.is_resting() || grounds_.catalog.plans().contains(serial_));
}

void Stack::reshape() {
    const bool is_same_replica = plan_.replica.key == grounds_.catalog.plan(serial_).replica.key;
    plan_ = grounds_.catalog.plan(serial_);
    if (std::exchange(is_outdated_, false)) layers_ = std::make_unique<Layers>(*this);
    std::optional<Relocator>& relocator = layers_->relocator;
    if (relocator && (relocator->id() != plan_.move.id || plan_.retired)) relocator.reset();
    if (!relocator && plan_.move.id != 0 && !plan_.retired)
        relocator.emplace(grounds_, ledger_, serial_, plan_.move);
    layers_->is_trimmed = false;
    mirror().reshape();
    flash().reshape(locator());
    std::optional<IntentLog>& changes = layers_->changes;
    if (!is_same_replica) changes.reset();
    if (!plan_.replica) return;
    if (!changes) changes.emplace(grounds_, ledger_, serial_, [this] { return mirror().online(); });
    changes->reshape(
        {plan_.sectors, plan_.replica.region_sectors, {{plan_.replica.log, plan_.replica.log_is_first}}},
        locator());
}

void Stack::wire(const FlashCopy::Lookup& lookup, std::shared_ptr<FlashGraph> graph) {
    flash().wire(lookup, std::move(graph));
    ties_.clear();
    ledger_.subjects = {plan_.move.id, plan_.replica.log.stamp};
    for (const CopyPlan& copy : plan_.copies) ledger_.subjects.insert({copy.id, copy.log.stamp});
    for (const FlashPlan* flash : grounds_.catalog.flashes_at(serial_)) {
        ledger_.subjects.insert({flash->run, flash->previous_run});
        ties_.insert({flash->source, flash->target, flash->parent_vdisk, flash->anchor});
    }
    ties_.erase(0);
}

void Stack::open() {
    if (was_partial_ && !flash().is_partial()) flash().awaits_purge = true;
    closed_ = false;
    opened_.sched_signal_all();
    review();
    announce_change();
    check_rest();
}

void Stack::review() {
    review_preparation();
    chores_.stir();
    estate_.note_findings(serial_, true);
    estate_.on_review_(serial_);
}

void Stack::announce_change() {
    if (announcement_.linked()) return;
    grounds_.shard.run_queue().sched_async(announcement_, [this] {
        if (estate_.has(serial_)) grounds_.steward.on_device_changed(serial_);
    });
}

void Stack::claim() {
    ledger_.open();
    announce_change();
    estate_.note_findings(serial_, true);
}

void Stack::activate() {
    chores_.set_enabled(ledger_.is_open());
    review();
}

void Stack::deactivate(Callback done) {
    chores_.set_enabled(false);
    review_preparation();
    estate_.on_review_(serial_);
    deactivated_ = done;
    check_rest();
}

void Stack::check_rest() {
    if (closed_ && is_idle()) estate_.rework_soon();
    if (deactivated_ && !closed_ && inside_ == 0 && chores_.is_resting())
        grounds_.shard.run_queue().sched_async(deactivation_, std::exchange(deactivated_, {}));
}

void Stack::yield() {
    chores_.set_enabled(false);
    ledger_.close();
    is_outdated_ = true;
    failed_starts_ = 0;
    estate_.on_review_(serial_);
    estate_.close(serial_);
    estate_.rework_soon();
}

uint64_t Stack::revision() const { return grounds_.catalog.plan(serial_).revision; }
std::set<uint64_t> Stack::family() const { return grounds_.catalog.family_of(serial_); }

std::optional<Findings> Stack::findings() {
    if (!ledger_.is_open() || is_outdated_ || plan_.retired) return std::nullopt;
    Findings found{.vdisk = serial_, .wishes = mirror().wishes()};
    // With the gate closed, the plan is about to change.
    if (closed_) return found.wishes.empty() ? std::nullopt : std::optional(found);
    found.revision = plan_.revision;
    found.cleaned = flash().cleaned();
    found.trimmed = layers_->is_trimmed;
    if (is_active()) found.remote = request_;
    const bool replica_is_due =
        found.remote.kind != RemoteRequest::Kind::none || grounds_.catalog.has_untidy_replica(serial_);
    const std::optional<Relocator>& relocator = layers_->relocator;
    if (relocator && (plan_.move.cancelled || relocator->has_given_up()))
        found.abandoned_move = plan_.move.id;
    const bool move_is_due =
        relocator ? relocator->is_switched() || found.abandoned_move != 0 : !plan_.evacuations.empty();
    if (found.wishes.empty() && plan_.shed.empty() && !move_is_due && !replica_is_due && !found.trimmed &&
        !mirror().contradicts_plan() && !flash().contradicts_plans())
        return std::nullopt;

    found.marks = ledger_.marks();
    std::set<uint64_t> mdisks;
    for (const Shed& shed : plan_.shed) {
        add_mdisks(mdisks, shed.what.placement);
        add_mdisks(mdisks, shed.what.log);
        if (shed.what.image_mdisk != 0) mdisks.insert(shed.what.image_mdisk);
    }
    for (const uint64_t mdisk : mdisks)
        if (!grounds_.steward.is_mdisk_settled(mdisk)) found.unsettled.push_back(mdisk);
    return found;
}

Facts Stack::facts() {
    if (!ledger_.is_open() || is_outdated_) return {};
    return {mirror().facts(), flash().facts(), layers_->relocator ? layers_->relocator->progress() : 0};
}

bool Stack::online() const { return !ledger_.is_unreadable() && layers_->flash.online(); }

uint32_t Stack::unmap_granularity_sectors() const {
    if (traits_.grain_sectors != 0) return traits_.grain_sectors;
    return grounds_.mdisk(traits_.image_mdisk).unmap_granularity_sectors();
}

Task<> Stack::Pass::enter() {
    while (stack_.closed_) co_await next_signal(stack_.opened_);
    ++stack_.inside_;
    is_inside_ = true;
}

Stack::Pass::~Pass() {
    if (is_inside_ && --stack_.inside_ == 0) stack_.check_rest();
}

Reserved Stack::reserve(uint64_t sector, uint64_t sectors, PageSpan data) {
    if (closed_ || !ledger_.is_open() || sector + sectors > plan_.sectors) return Reserved::must_wait;
    if (flash().is_dead()) return Reserved::must_wait;
    return flash().reserve(Access::of(Operation::reserve, {sector, sector + sectors}, data));
}

void Stack::submit(BlockIo& io) {
    if (io.operation != Operation::flush) return grounds_.errands.spawn(serve(io));
    flash().forget_promises();
    io.complete(grounds_.shard.run_queue(), Status::ok);
}

Task<> Stack::serve(BlockIo& io) {
    Pass pass(*this);
    co_await pass.enter();
    // The cache may still have pages, and requests, from before the vdisk shrank.
    const Access whole = Access::of(io);
    const Access access = whole.within({0, plan_.sectors});
    if (io.operation == Operation::read && access.size() < whole.size())
        whole.within({plan_.sectors, UINT64_MAX}).data.fill_with_zeros();

    const bool is_refused = !ledger_.is_open() || (io.operation == Operation::reserve && flash().is_dead());
    Status status = is_refused ? Status::offline : Status::ok;
    io.mapped = false;
    if (status == Status::ok && !access.empty() && io.operation == Operation::query) {
        const Stretch mapped = co_await flash().probe(access);
        status = mapped.status;
        io.mapped = mapped.is_set;
        if (status == Status::ok) io.sectors = mapped.end - io.sector;
    } else if (status == Status::ok && !access.empty()) {
        const bool changes = io.operation != Operation::read && io.operation != Operation::reserve;
        if (changes && layers_->changes) status = co_await note_change(access);
        if (status == Status::ok) status = co_await dispatch(access);
        if (status == Status::ok && io.operation == Operation::unmap) mirror().forget_promises(access);
    }
    io.complete(grounds_.shard.run_queue(), status);
}

Task<Status> Stack::note_change(Range range) {
    IntentLog& log = *layers_->changes;
    Status status = Status::ok;
    if (!log.is_loaded()) status = co_await log.load();
    if (status != Status::ok) co_return status;
    log.note_difference(range);
    if (log.touch(range)) co_return Status::ok;
    status = co_await log.record(range);
    if (!log.is_stored()) chores_.stir();
    co_return status;
}

Task<Status> Stack::visit_changes(CallbackOf<IntentLog&> visit) {
    Pass pass(*this);
    co_await pass.enter();
    if (!is_active() || !layers_->changes) co_return Status::offline;
    IntentLog& log = *layers_->changes;
    Status status = Status::ok;
    if (!log.is_loaded()) status = co_await log.load();
    if (status == Status::ok) visit(log);
    if (!log.is_stored()) chores_.stir();
    co_return status;
}

void Stack::request(const RemoteRequest& request) {
    request_ = request;
    if (request.kind != RemoteRequest::Kind::none) estate_.note_findings(serial_, true);
}

Task<Status> Stack::dispatch(Access access) {
    if (access.operation == Operation::reserve) return flash().await_reserve(access);
    BlockDevice* device = mirror().sole_device();
    if (device != nullptr && !flash().has_mappings() && !flash().is_dead()) return perform(*device, access);
    if (access.operation == Operation::read) return flash().read(access);
    return access.operation == Operation::unmap ? flash().unmap(access) : flash().write(access);
}

}  // namespace svc::vdisk
