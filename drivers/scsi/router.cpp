#include "drivers/scsi/router.h"

#include "drivers/scsi/pair.h"

namespace svc::scsi {

namespace {

Pair& make_pair(Inventory& inventory, Link& link, Lease& lease, BufferSource& buffers,
                const Router::Options& options) {
    ASSERT(!inventory.pair);
    inventory.pair = std::make_unique<Pair>(inventory, link, lease, buffers, options);
    return *inventory.pair;
}

}  // namespace

Router::Router(Shard& /*shard*/, Server& server, Link& link, Lease& lease, BufferSource& forward_buffers,
               const Options& options)
    : server_(server), pair_(make_pair(*server.inventory_, link, lease, forward_buffers, options)) {}

void Router::set_route(uint64_t disk_serial, Route route) { pair_.set_route(disk_serial, route); }

void Router::open_session() { pair_.open_session(); }

void Router::close_session(std::function<void()> done) { pair_.close_session(std::move(done)); }

bool Router::on_message(std::span<const std::byte> message) { return pair_.on_message(message); }

void Router::quiesce(uint64_t disk_serial, std::function<void()> done) {
    pair_.quiesce(disk_serial, std::move(done));
}

void Router::hand_over(uint64_t disk_serial) { pair_.hand_over(disk_serial); }

std::optional<ChapSecrets> Router::recognize(const InitiatorPort& initiator, std::string_view address) {
    return server_.recognize(initiator, address);
}

Nexus* Router::open_nexus(const InitiatorPort& initiator, const TargetPort& port, Callback evict) {
    return server_.open_nexus(initiator, port, evict);
}

}  // namespace svc::scsi
