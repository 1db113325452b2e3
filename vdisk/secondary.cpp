#include "vdisk/secondary.h"

#include "vdisk/front.h"

namespace svc::vdisk {
namespace {

using remote::Kind;
using remote::Outcome;

constexpr Nanos grant_patience = 30 * second;
// Longer than a failover takes. The primary then looks for the node that has taken over.
constexpr Nanos lease_patience = 10 * second;
constexpr size_t max_spans = 16384;

Kind kind_of(const remote::Header& header) { return static_cast<Kind>(header.kind.get()); }
Range range_of(const remote::Header& header) {
    return {header.sector.get(), header.sector.get() + header.sectors.get()};
}

template <class T>
void append(std::vector<std::byte>& bytes, const T& value) {
    bytes.insert(bytes.end(), bytes_of(value).begin(), bytes_of(value).end());
}

void append_span(std::vector<std::byte>& bytes, Range range) {
    remote::Span span{};
    span.begin.set(range.begin);
    span.end.set(range.end);
    append(bytes, span);
}

// What a request holds while it is served, so that a flood of small ones counts too.
uint64_t cost_of(const remote::Header& header, size_t data_bytes) {
    if (kind_of(header) == Kind::digest) return header.sectors.get() * sector_bytes;
    return kind_of(header) == Kind::changes ? max_spans * sizeof(remote::Span)
                                            : std::max<size_t>(data_bytes, page_bytes);
}

}  // namespace

Secondary::Secondary(Exchange& exchange, Wire& wire, const remote::Header& open)
    : exchange_(exchange),
      wire_(&wire),
      id_(open.session.get()),
      set_(open.set.get()),
      partner_(wire.partner()),
      vdisks_(exchange.estate.catalog().replicas_in(set_)),
      reviewed_(exchange.shard.run_queue(), 0) {}

Outcome Secondary::fitness(uint64_t vdisk) const {
    const Replica& each = exchange_.replica(vdisk);
    if (!each || each.partner != partner_ || each.set != set_) return Outcome::unknown_set;
    if (each.role != Replica::Role::secondary) return Outcome::not_secondary;
    if (!each.running) return Outcome::stopped;
    if (exchange_.active(vdisk) == nullptr || !exchange_.fronts.contains(vdisk)) return Outcome::elsewhere;
    // Some change of roles or members has come between.
    if (ticket_ != 0 && each.ticket != ticket_ && each.ticket != ticket_ + 1) return Outcome::members_differ;
    return Outcome::ok;
}

bool Secondary::admit(std::span<const std::byte> members) {
    if (vdisks_.empty()) end(Outcome::unknown_set);
    review();
    if (!exchange_.has_lease()) end(Outcome::elsewhere);
    if (members.size() != vdisks_.size() * sizeof(remote::Member)) end(Outcome::members_differ);
    std::map<uint64_t, uint64_t> unnamed;  // By key.
    for (const uint64_t vdisk : vdisks_) unnamed[exchange_.replica(vdisk).key] = vdisk;
    for (size_t offset = 0; wire_ != nullptr && offset < members.size(); offset += sizeof(remote::Member)) {
        const remote::Member member = *read_struct<remote::Member>(members, offset);
        const auto named = unnamed.extract(member.key.get());
        const Plan* plan = named ? &exchange_.estate.catalog().plan(named.mapped()) : nullptr;
        if (plan == nullptr || plan->block_bytes != member.block_bytes.get()) {
            end(Outcome::members_differ);
        } else if (plan->sectors < member.sectors.get()) {
            end(Outcome::too_small);
        } else {
            members_.push_back(plan->serial);
            sectors_.push_back(member.sectors.get());
        }
    }
    return wire_ != nullptr;
}

void Secondary::review() {
    for (const uint64_t vdisk : vdisks_)
        if (const Outcome outcome = fitness(vdisk); outcome != Outcome::ok) end(outcome);
    if (exchange_.estate.catalog().replicas_in(set_) != vdisks_) end(Outcome::members_differ);
    reviewed_.sched_signal_all();
}

void Secondary::end(Outcome outcome) {
    if (wire_ == nullptr) return;
    if (outcome < Outcome::unreachable) send(Kind::end, 0, outcome, {});
    wire_ = nullptr;
    if (std::exchange(is_asking_, false)) exchange_.request(vdisks_[0], {});
    reviewed_.sched_signal_all();
}

void Secondary::send(Kind kind, uint64_t request, Outcome outcome, std::span<const std::byte> data) {
    remote::Header header{};
    header.kind.set(static_cast<uint32_t>(kind));
    header.set.set(set_);
    header.session.set(id_);
    header.request.set(request);
    header.value.set(static_cast<uint64_t>(outcome));
    Parcel parcel(data);
    wire_->send(Wire::Topic::copies, bytes_of(header), parcel.span());
}

bool Secondary::is_sound(const remote::Header& header, size_t data_bytes) const {
    const Kind kind = kind_of(header);
    if (header.member.get() >= members_.size() || kind >= Kind::reply) return false;
    if (kind == Kind::open || kind == Kind::freeze) return ticket_ == 0 && !is_asking_;
    if (kind != Kind::changes && ticket_ == 0) return false;
    if (kind >= Kind::flush) return kind != Kind::commit || !is_asking_;
    const Range range = range_of(header);
    if (range.empty() || range.end > sectors_[header.member.get()]) return false;
    if (kind == Kind::write || kind == Kind::write_atomic)
        return range.size() <= max_io_sectors && data_bytes == range.size() * sector_bytes;
    return kind != Kind::digest || range.size() <= remote::chunk_sectors;
}

void Secondary::on_message(const remote::Header& header, std::span<const std::byte> data) {
    if (wire_ == nullptr) return;
    if (kind_of(header) == Kind::end) return end(Outcome::over);
    if (!is_sound(header, data.size()) ||
        exchange_.route(partner_).owed_bytes > 4 * remote::max_unanswered_bytes)
        return end(Outcome::failed);
    if (const Outcome outcome = fitness(members_[header.member.get()]); outcome != Outcome::ok)
        return end(outcome);
    exchange_.errands.spawn(serve(shared_from_this(), header, Parcel(data)));
}

Task<> Secondary::serve(std::shared_ptr<Secondary> /*self*/, remote::Header header, Parcel parcel) {
    const uint64_t cost = cost_of(header, parcel.bytes().size());
    uint64_t& owed_bytes = exchange_.route(partner_).owed_bytes;
    owed_bytes += cost;
    std::vector<std::byte> reply;
    const Status status = co_await perform(header, parcel, reply);
    if (status != Status::ok)
        end(status == Status::no_space || status == Status::space_pending ? Outcome::no_space
                                                                          : Outcome::failed);
    // As with a host: a node that may have been deposed confirms nothing.
    const Nanos deadline = exchange_.shard.now() + lease_patience;
    while (wire_ != nullptr && !exchange_.has_lease()) {
        if (exchange_.shard.now() >= deadline) end(Outcome::elsewhere);
        co_await sleep_for(exchange_.shard, 20 * millisecond);
    }
    owed_bytes -= cost;
    if (wire_ != nullptr) send(Kind::reply, header.request.get(), Outcome::ok, reply);
}

Task<Status> Secondary::perform(const remote::Header& header, Parcel& parcel, std::vector<std::byte>& reply) {
    const uint64_t vdisk = members_[header.member.get()];
    const std::shared_ptr<Front> front = exchange_.fronts.at(vdisk);
    const Range range = range_of(header);
    Access access = Access::of(Operation::write, range, parcel.span());
    switch (kind_of(header)) {
        case Kind::changes: co_return co_await list_changes(vdisk, range, reply);
        case Kind::freeze: co_return co_await freeze();
        case Kind::digest: co_return co_await digest(*front, range, reply);
        case Kind::commit: co_return co_await commit(static_cast<int64_t>(header.value.get()));
        case Kind::begin_round: co_return co_await mark_round(true);
        case Kind::end_round: co_return co_await mark_round(false);
        case Kind::unmap: access = Access::of(Operation::unmap, range); break;
        case Kind::flush: access = Access::of(Operation::flush, {}); break;
        case Kind::write_atomic:
            // An image cannot promise that, and is better written plainly than not at all.
            if (range.size() <= front->max_atomic_sectors()) access.operation = Operation::write_atomic;
            break;
        case Kind::write: break;
        // After an `open` too, so that the log has all that earlier sessions and hosts wrote.
        default: co_return co_await exchange_.drain(vdisks_);
    }
    const Stretch done = co_await front->perform(access, header.value.get() == 1);
    co_return done.status;
}

Task<Status> Secondary::list_changes(uint64_t vdisk, Range range, std::vector<std::byte>& reply) {
    if (!exchange_.replica(vdisk).consistent) {
        append_span(reply, range);
        co_return Status::ok;
    }
    co_return co_await exchange_.visit_changes(vdisk, [&range, &reply](IntentLog& log) {
        while (!range.empty() && reply.size() < max_spans * sizeof(remote::Span)) {
            range.begin = log.next_difference(range);
            if (range.empty()) break;
            const uint64_t end = log.next_agreement(range);
            append_span(reply, {std::exchange(range.begin, end), end});
        }
    });
}

Task<Status> Secondary::digest(Front& front, Range range, std::vector<std::byte>& reply) {
    Parcel parcel(range.size() * sector_bytes);
    const PageSpan data = parcel.span();
    const Stretch read = co_await front.perform(Access::of(Operation::read, range, data));
    if (read.status != Status::ok || data.is_zero()) co_return read.status;
    for (uint32_t start = 0; start < data.size; start += page_bytes)
        append(reply,
               remote::digest_of(parcel.bytes().subspan(start, std::min(page_bytes, data.size - start))));
    co_return Status::ok;
}

Task<bool> Secondary::await_grant(RemoteRequest request) {
    if (wire_ == nullptr) co_return false;
    const auto is_waiting = [&](uint64_t vdisk) {
        const Replica& each = exchange_.replica(vdisk);
        return each.ticket != request.ticket ||
               (each &&
                exchange_.estate.catalog().flash(each.snapshot_map).phase == FlashPlan::Phase::starting);
    };
    Timer timer(exchange_.shard);
    timer.start(grant_patience, [this] { end(Outcome::no_snapshot); });
    is_asking_ = true;
    exchange_.request(vdisks_[0], request);
    while (wire_ != nullptr && std::ranges::any_of(vdisks_, is_waiting)) co_await next_signal(reviewed_);
    if (std::exchange(is_asking_, false)) exchange_.request(vdisks_[0], {});
    co_return wire_ != nullptr;
}

Task<Status> Secondary::freeze() {
    const RemoteRequest request{RemoteRequest::Kind::freeze, exchange_.new_ticket()};
    const bool granted = co_await await_grant(request);
    const auto is_safe = [this](uint64_t vdisk) {
        return exchange_.replica(vdisk).frozen || !exchange_.replica(vdisk).consistent;
    };
    if (granted && std::ranges::all_of(vdisks_, is_safe))
        ticket_ = request.ticket;
    else
        end(Outcome::no_snapshot);
    co_return Status::ok;
}

Task<Status> Secondary::commit(int64_t freeze_time) {
    const Status status = co_await exchange_.drain(vdisks_);
    const RemoteRequest request{RemoteRequest::Kind::thaw, ticket_ + 1, freeze_time};
    if (status == Status::ok) co_await await_grant(request);
    co_return status;
}

Task<Status> Secondary::mark_round(bool begins) {
    Status status = Status::ok;
    for (size_t i = 0; status == Status::ok && i < members_.size(); ++i) {
        status = co_await exchange_.visit_changes(members_[i], [this, i, begins](IntentLog& log) {
            if (wire_ != nullptr) begins ? log.begin_round() : log.end_round({0, sectors_[i]});
        });
    }
    co_return status;
}

}  // namespace svc::vdisk
