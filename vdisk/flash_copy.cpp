// FlashCopy: its place in the graph, and hosts' requests.
#include "vdisk/flash_copy.h"

namespace svc::vdisk {

void FlashCopy::reshape(const Locator& locate) {
    const auto& flashes = grounds_.catalog.flashes();
    std::erase_if(links_, [&](const auto& entry) {
        const auto plan = flashes.find(entry.first);
        return plan == flashes.end() || plan->second.target != plan_.serial ||
               plan->second.bitmap.stamp != entry.second.plan.bitmap.stamp;
    });
    onto_ = nullptr;
    for (const FlashPlan* plan : grounds_.catalog.flashes_onto(plan_.serial)) {
        FlashLink& link =
            links_.try_emplace(plan->serial, grounds_, *this, *plan, plan_.sectors).first->second;
        link.plan = *plan;
        link.area().assign(plan->bitmap, locate);
        if (plan->is_link()) onto_ = &link;
    }
}

void FlashCopy::wire(const Lookup& lookup, std::shared_ptr<FlashGraph> graph) {
    graph_ = std::move(graph);
    mappings_.clear();
    incrementals_.clear();
    dependants_.clear();
    for (auto& entry : links_) entry.second.children.clear();
    std::vector<uint64_t> children;
    for (const FlashPlan* plan : grounds_.catalog.flashes_at(plan_.serial)) {
        FlashLink* link = &lookup(plan->target).links_.at(plan->serial);
        mappings_.push_back(link);
        const bool is_an_end = plan->source == plan_.serial || plan->target == plan_.serial;
        if (is_an_end || plan->parent_vdisk == plan_.serial) grain_sectors_ = plan->grain_sectors;
        if (is_an_end && plan->incremental) incrementals_.push_back(link);
        if (plan->parent_vdisk != plan_.serial) continue;
        (plan->parent_map == 0 ? dependants_ : links_.at(plan->parent_map).children).push_back(link);
        if (plan->parent_map != 0) children.push_back(plan->serial);
    }

    for (auto& entry : links_) {
        FlashLink& link = entry.second;
        const FlashPlan& plan = link.plan;
        link.source = &lookup(plan.source);
        link.anchor = plan.anchor == 0 ? nullptr : &lookup(plan.anchor);
        link.parent = plan.parent_map == 0 ? nullptr : &lookup(plan.parent_vdisk).links_.at(plan.parent_map);
        const FlashPlan* top = &plan;
        while (top->parent_map != 0) top = &grounds_.catalog.flash(top->parent_map);
        link.root = plan.is_link() ? &lookup(top->parent_vdisk) : nullptr;

        FlashLink::Progress& progress = link.progress;
        if (progress.run != plan.run) progress = {.run = plan.run};
        if (progress.cleaned_for != children)
            progress = {plan.run, progress.copied, children, 0, 0, false, progress.is_blocked};
    }
}

void FlashCopy::retune(const FlashPlan& plan) {
    if (const auto link = links_.find(plan.serial); link != links_.end()) link->second.plan = plan;
}

bool FlashCopy::is_dead() const {
    const FlashLink* link = view();
    return plan_.retired || (link == nullptr ? plan_.incomplete || awaits_purge : !link->is_live());
}

bool FlashCopy::online() const {
    if (is_dead() || !storage_.online()) return false;
    FlashLink* link = view();
    return link == nullptr || link->is_finished() || (link->area().online() && link->root->storage_.online());
}

Range FlashCopy::grains_of(Range range) const {
    return {round_down(range.begin, grain_sectors_),
            std::min(plan_.sectors, round_up(range.end, grain_sectors_))};
}

Task<FlashCopy::Holder> FlashCopy::find_holder(FlashLink* link, FlashCopy* root, Range range) {
    for (; link != nullptr; link = link->parent) {
        const Stretch had = co_await link->has(range);
        if (had.status != Status::ok || had.is_set) co_return Holder{had, &link->target};
        range.end = had.end;
    }
    co_return Holder{{Status::ok, true, range.end}, root};
}

Task<Status> FlashCopy::read(Access access) {
    if (is_dead()) co_return Status::offline;
    FlashLink* link = view();
    if (link == nullptr) co_return co_await storage_.read(access);
    Hold hold(graph_->lock);
    co_await hold.share(grains_of(access));
    Fork fork(grounds_.shard.run_queue());
    Holder holder;
    for (Range rest = access; !rest.empty() && holder.status == Status::ok; rest.begin = holder.end) {
        holder = co_await find_holder(link, link->root, rest);
        if (holder.status == Status::ok)
            fork.add(holder.vdisk->storage_.read(access.within({rest.begin, holder.end})));
    }
    const Status status = co_await fork.join();
    // Once it has stopped, the source changes without it.
    if (is_dead()) co_return Status::offline;
    co_return holder.status == Status::ok ? status : holder.status;
}

Task<Stretch> FlashCopy::probe(Range range) {
    if (is_dead()) co_return Stretch{Status::offline};
    FlashLink* link = view();
    if (link == nullptr) co_return co_await storage_.probe(range);
    range.end = std::min(range.end, round_up(range.begin + 1, 1024 * mib_sectors));
    Hold hold(graph_->lock);
    co_await hold.share(grains_of(range));
    const Holder holder = co_await find_holder(link, link->root, range);
    if (holder.status != Status::ok) co_return holder;
    Stretch mapped = co_await holder.vdisk->storage_.probe({range.begin, holder.end});
    if (is_dead()) mapped.status = Status::offline;
    co_return mapped;
}

// A dead vdisk takes writes and drops them, so that the cache can let go of those that it has.
Task<Status> FlashCopy::write(Access access) {
    if (is_dead()) co_return Status::ok;
    if (view() == nullptr && dependants_.empty() && incrementals_.empty())
        co_return co_await storage_.write(access);
    const Range grains = grains_of(access);
    Hold hold(graph_->lock);
    co_await hold.own(grains);
    if (is_dead()) co_return Status::ok;

    Cause cause{this, grounds_.shard.now()};
    Status status = Status::ok;
    for (FlashLink* link : incrementals_)
        if (status == Status::ok) status = co_await note_change(*link, grains, cause);
    if (is_dead()) co_return Status::ok;
    FlashLink* link = view();
    Stretch had{status, true, grains.end};
    if (link != nullptr && status == Status::ok) {
        status = co_await protect_all(link->children, grains, cause);
        // Grains that the write covers need no filling, unless it must not be torn.
        const Range first = grains_of({access.begin, access.begin + 1});
        const Range last = grains_of({access.end - 1, access.end});
        if (status == Status::ok && access.operation == Operation::write_atomic)
            status = co_await fill(*link, grains, cause);
        if (status == Status::ok && first.begin < access.begin) status = co_await fill(*link, first, cause);
        if (status == Status::ok && access.end < last.end) status = co_await fill(*link, last, cause);
        if (status == Status::ok) had = co_await link->has(grains);
    }
    if (status == Status::ok) status = had.status;
    if (status == Status::ok) status = co_await protect_all(dependants_, grains, cause);
    if (status != Status::ok) co_return status;

    // Nothing reads this storage for another's sake any more.
    const bool has_all = had.is_set && had.end == grains.end;
    if (has_all) hold.release();
    status = co_await storage_.write(access);
    if (status != Status::ok || has_all) co_return status;
    co_return co_await link->bitmap().set(FlashBitmap::Row::has, grains);
}

// In short steps, each of which may have to be copied first. What is unmapped already does not change.
Task<Status> FlashCopy::unmap(Access access) {
    constexpr uint64_t step_sectors = 32 * mib_sectors;
    if (view() == nullptr && dependants_.empty() && incrementals_.empty()) co_return co_await write(access);
    for (Range rest = access; !rest.empty() && !is_dead();) {
        const Stretch mapped = co_await probe(rest);
        if (mapped.status != Status::ok) co_return is_dead() ? Status::ok : mapped.status;
        const uint64_t end = mapped.is_set ? round_up(rest.begin + 1, step_sectors) : mapped.end;
        Status status = Status::ok;
        if (mapped.is_set)
            status = co_await write(access.within({round_down(rest.begin, grain_sectors_), end}));
        if (status != Status::ok) co_return status;
        rest.begin = end;
    }
    co_return Status::ok;
}

// That of the target which a write here must not outrun, if any.
Mirror* FlashCopy::vital_storage() const {
    if (!plan_.replica) return nullptr;
    for (FlashLink* link : mappings_)
        if (link->plan.vital && link->source == this && link->is_live()) return &link->target.storage_;
    return nullptr;
}

Reserved FlashCopy::reserve(const Access& access) {
    const Reserved own = storage_.reserve(footprint(access));
    Mirror* vital = vital_storage();
    return vital == nullptr ? own
                            : std::max(own, vital->reserve(Access::of(access.operation, grains_of(access))));
}

Task<Status> FlashCopy::await_reserve(Access access) {
    const Status status = co_await storage_.await_reserve(footprint(access));
    Mirror* vital = vital_storage();
    if (status != Status::ok || vital == nullptr) co_return status;
    co_return co_await vital->await_reserve(Access::of(access.operation, grains_of(access)));
}

void FlashCopy::forget_promises() {
    storage_.forget_promises(everything);
    // Its snapshot may have stopped since they were made.
    for (FlashLink* link : mappings_)
        if (link->plan.serial == plan_.replica.snapshot_map)
            link->target.storage_.forget_promises(everything);
}

// What a write may write to the storage.
Access FlashCopy::footprint(const Access& access) const {
    const FlashLink* link = view();
    if (link == nullptr || link->is_finished()) return access;
    const Range grains = grains_of(access);
    return grains.size() == access.size() ? access : Access::of(access.operation, grains);
}

}  // namespace svc::vdisk
