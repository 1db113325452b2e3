#include "vdisk/replicator.h"

#include "vdisk/front.h"
#include "vdisk/primary.h"
#include "vdisk/secondary.h"

namespace svc::vdisk {
namespace {

Task<> let_go(std::shared_ptr<Front> front, Shard& shard, Callback done) {
    if (front) co_await front->outlast();
    co_await sleep_for(shard, 0);
    done();
}

// Nothing if it is not for this node to send.
std::optional<Primary::Shape> primary_shape(const Exchange& exchange, uint64_t set) {
    Primary::Shape shape{exchange.estate.catalog().replicas_in(set)};
    if (!exchange.serves(shape.vdisks)) return std::nullopt;
    for (const uint64_t vdisk : shape.vdisks) {
        const Plan& plan = exchange.estate.catalog().plan(vdisk);
        if (plan.replica.role != Replica::Role::primary || !plan.replica.running) return std::nullopt;
        shape.sectors.push_back(plan.sectors);
        shape.change_vdisks.push_back(plan.replica.change_vdisk);
        shape.cycles = plan.replica.cycle_seconds != 0;
    }
    return shape;
}

}  // namespace

Replicator::Replicator(Shard& shard, Estate& estate, std::function<int64_t()> wall_time)
    : exchange_(std::make_unique<Exchange>(shard, estate, std::move(wall_time),
                                           [this](uint64_t vdisk) { review(vdisk); })) {}

Replicator::~Replicator() { exchange_->errands.abandon(); }

BlockDevice& Replicator::attach(uint64_t vdisk, BlockDevice& cache, BlockDevice& plain) {
    ASSERT(!exchange_->fronts.contains(vdisk));
    const auto front = exchange_->fronts[vdisk] = std::make_shared<Front>(*exchange_, vdisk, cache, plain);
    review(vdisk);
    return *front;
}

void Replicator::detach(uint64_t vdisk, Callback done) {
    std::shared_ptr<Front> front;
    if (auto attached = exchange_->fronts.extract(vdisk)) {
        front = std::move(attached.mapped());
        front->close();
    }
    review(vdisk);
    exchange_->errands.spawn(let_go(std::move(front), exchange_->shard, done));
}

void Replicator::set_bandwidth(uint64_t partner, uint64_t bytes_per_second) {
    Exchange::Route& route = exchange_->route(partner);
    if (std::exchange(route.bytes_per_second, bytes_per_second) != bytes_per_second) route.busy_until = 0;
}

ReplicaFacts Replicator::facts(uint64_t vdisk) const {
    const uint64_t set = exchange_->replica(vdisk).set;
    if (const auto primary = primaries_.find(set); primary != primaries_.end())
        return primary->second->facts();
    const auto secondary = secondaries_.find(set);
    return {.is_receiving = secondary != secondaries_.end() && secondary->second->wire() != nullptr};
}

// At once, so that no session goes on for an instant under a plan that it does not fit.
void Replicator::review(uint64_t vdisk) {
    const Replica& replica = exchange_->replica(vdisk);
    const auto known = sets_.extract(vdisk);
    if (known && known.mapped() != replica.set) review_set(known.mapped());
    if (!replica) return;
    sets_[vdisk] = replica.set;
    review_set(replica.set);

    const auto front = exchange_->fronts.find(vdisk);
    if (!replica.is_rolling_back()) {
        if (rolling_back_.erase(vdisk) > 0) exchange_->request(vdisk, {});
    } else if (front == exchange_->fronts.end() || front->second->is_idle()) {
        rolling_back_.insert(vdisk);
        exchange_->request(vdisk, {RemoteRequest::Kind::roll_back});
    }
}

void Replicator::review_set(uint64_t set) {
    if (const auto secondary = secondaries_.find(set); secondary != secondaries_.end()) {
        secondary->second->review();
        if (secondary->second->wire() == nullptr) secondaries_.erase(secondary);
    }
    const std::optional<Primary::Shape> shape = primary_shape(*exchange_, set);
    if (const auto primary = primaries_.find(set); primary != primaries_.end()) {
        if (shape == primary->second->shape()) return primary->second->review();
        primaries_.extract(primary).mapped()->retire();
    }
    if (shape) (primaries_[set] = std::make_shared<Primary>(*exchange_, *shape))->start();
}

void Replicator::on_open(Wire& wire) {
    if (!wire.is_dialled()) return;
    exchange_->route(wire.partner()).wires.push_back(&wire);
    for (const auto& entry : primaries_)
        if (entry.second->partner() == wire.partner()) entry.second->review();
}

void Replicator::on_close(Wire& wire) {
    std::erase(exchange_->route(wire.partner()).wires, &wire);
    for (const auto& entry : primaries_)
        if (Session* session = entry.second->session(); session != nullptr && session->wire() == &wire)
            session->end(remote::Outcome::unreachable);
    for (const auto& entry : secondaries_)
        if (entry.second->wire() == &wire) entry.second->end(remote::Outcome::unreachable);
}

void Replicator::on_message(Wire& wire, std::span<const std::byte> message) {
    const std::optional<remote::Header> header = read_struct<remote::Header>(message);
    if (!header) return wire.close();
    const std::span<const std::byte> data = message.subspan(sizeof *header);
    const uint64_t set = header->set.get();
    const uint64_t id = header->session.get();
    // What is said in a session that is over is dropped.
    if (wire.is_dialled()) {
        const auto primary = primaries_.find(set);
        Session* session = primary == primaries_.end() ? nullptr : primary->second->session();
        if (session != nullptr && session->id() == id && session->wire() == &wire)
            session->on_message(*header, data);
        return;
    }
    if (header->kind.get() == static_cast<uint32_t>(remote::Kind::open)) {
        auto opened = std::make_shared<Secondary>(*exchange_, wire, *header);
        if (!opened->admit(data)) return;
        if (const auto old = std::exchange(secondaries_[set], std::move(opened)))
            old->end(remote::Outcome::elsewhere);
    }
    const auto secondary = secondaries_.find(set);
    if (secondary != secondaries_.end() && secondary->second->id() == id &&
        secondary->second->wire() == &wire)
        secondary->second->on_message(*header, data);
}

}  // namespace svc::vdisk
