#include "vdisk/exchange.h"

#include "vdisk/front.h"
#include "vdisk/session.h"

namespace svc::vdisk {

PageSpan Parcel::span() {
    pages_.clear();
    for (size_t start = 0; start < bytes_.size(); start += page_bytes) pages_.push_back(&bytes_[start]);
    return {pages_.data(), 0, static_cast<uint32_t>(bytes_.size())};
}

Exchange::Exchange(Shard& its_shard, Estate& its_estate, std::function<int64_t()> its_wall_time,
                   CallbackOf<uint64_t> its_review)
    : shard(its_shard), estate(its_estate), wall_time(std::move(its_wall_time)), review(its_review) {
    estate.on_review_ = review;
}

Exchange::~Exchange() {
    estate.on_review_ = [](uint64_t /*vdisk*/) {};
}

const Replica& Exchange::replica(uint64_t vdisk) const {
    static const Replica none;
    const auto plan = estate.catalog().plans().find(vdisk);
    return plan == estate.catalog().plans().end() ? none : plan->second.replica;
}

Stack* Exchange::active(uint64_t vdisk) const {
    const auto stack = estate.stacks_.find(vdisk);
    return stack != estate.stacks_.end() && stack->second->is_active() ? stack->second.get() : nullptr;
}

bool Exchange::serves(const std::vector<uint64_t>& vdisks) const {
    return !vdisks.empty() && std::ranges::all_of(vdisks, [this](uint64_t vdisk) {
        return active(vdisk) != nullptr && fronts.contains(vdisk);
    });
}

void Exchange::request(uint64_t vdisk, const RemoteRequest& request) const {
    if (const auto stack = estate.stacks_.find(vdisk); stack != estate.stacks_.end())
        stack->second->request(request);
}

Task<Status> Exchange::drain(const std::vector<uint64_t>& vdisks) {
    Fork fork(shard.run_queue());
    for (const uint64_t vdisk : vdisks) fork.add(drain_one(vdisk));
    co_return co_await fork.join();
}

Task<Status> Exchange::drain_one(uint64_t vdisk) {
    if (!fronts.contains(vdisk)) co_return Status::offline;
    const std::shared_ptr<Front> front = fronts.at(vdisk);
    co_await front->outlast();
    Stack* stack = active(vdisk);
    if (stack == nullptr) co_return Status::offline;
    co_return co_await stack->drain();
}

Task<Status> Exchange::visit_changes(uint64_t vdisk, CallbackOf<IntentLog&> visit) const {
    Stack* stack = active(vdisk);
    if (stack == nullptr) co_return Status::offline;
    co_return co_await stack->visit_changes(visit);
}

Task<> Exchange::pace(Route& route, uint64_t bytes, const Session& session) {
    constexpr Nanos longest_nap = 100 * millisecond;
    if (route.bytes_per_second == 0) co_return;
    const Nanos start = std::max(route.busy_until, shard.now());
    const auto duration = static_cast<Nanos>(bytes * second / route.bytes_per_second);
    route.busy_until = start + duration;
    // On a slow link its turn may be minutes away, and the next session waits for this one's end.
    while (start > shard.now() && !session.is_over())
        co_await sleep_for(shard, std::min(start - shard.now(), longest_nap));
    if (session.is_over()) route.busy_until -= std::min(duration, route.busy_until);
}

}  // namespace svc::vdisk
