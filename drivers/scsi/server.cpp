#include "drivers/scsi/server.h"

#include <algorithm>

#include "core/log.h"
#include "drivers/scsi/pair.h"

namespace svc::scsi {

namespace {

// A refused initiator knocks every few seconds for ever.
constexpr Nanos refusal_log_interval = 60 * second;

Host* host_of(const Inventory& inventory, const InitiatorPort& initiator) {
    const auto found = inventory.host_by_port.find({initiator.protocol, initiator.name});
    return found == inventory.host_by_port.end() ? nullptr : found->second;
}

void note_candidate(Inventory& inventory, const HostPort& port, std::string_view address) {
    std::list<Candidate>& candidates = inventory.candidates;
    const Nanos now = inventory.shard.now();
    auto known = std::ranges::find(candidates, port, &Candidate::port);
    if (known == candidates.end() || known->last_seen / refusal_log_interval != now / refusal_log_interval)
        log::warning("refused {} from {}: no host has this port; to let it in, use mkhost {} {}", port.name,
                     address, port.protocol == Protocol::srp ? "-srpid" : "-iscsiname", port.name);
    if (known == candidates.end()) known = candidates.insert(known, {.port = port});
    candidates.splice(candidates.begin(), candidates, known);
    known->address = address;
    known->last_seen = now;
    ++known->attempts;
    if (candidates.size() > max_candidates) candidates.pop_back();
}

void configure_host(Inventory& inventory, const HostConfig& config, const Completion& completion) {
    Host& host = inventory.hosts[config.serial];
    for (const HostPort& port : host.config.ports) inventory.host_by_port.erase(port);
    host.config = config;
    for (const HostPort& port : config.ports) {
        Host* const owner = inventory.host_by_port.emplace(port, &host).first->second;
        ASSERT(owner == &host);
        inventory.candidates.remove_if([&](const Candidate& candidate) { return candidate.port == port; });
    }
    for (ItNexus& nexus : host.logins)
        if (host_of(inventory, nexus.id().initiator()) != &host) nexus.evict(completion);
}

void unmap_lun(Host& host, uint32_t lun, const Completion& completion) {
    Disk* const disk = host.luns.at(lun);
    for (ItNexus& nexus : host.logins) nexus.unmap(lun, completion);
    disk->lun_by_host.erase(host.config.serial);
    host.luns.erase(lun);
}

void announce_luns(const Host& host) {
    for (ItNexus& nexus : host.logins)
        if (!nexus.is_proxy) nexus.luns_changed.raise();
}

void add_logins(const Host& host, std::vector<Login>& logins) {
    for (const ItNexus& nexus : host.logins)
        if (!nexus.is_proxy) logins.push_back({host.config.serial, nexus.id().initiator(), nexus.port()});
}

void clear_in_turn(Inventory& inventory, Disk& disk, const std::function<void(bool)>& done) {
    SavedState next = disk.saved();
    const ReservationOutcome outcome = clear(next.reservations);
    disk.save(std::move(next), [&inventory, &disk, outcome, done](bool durable) {
        if (durable) {
            disk.announce(outcome, nullptr, nullptr);
            if (Path* const holder = disk.reserver()) holder->raise(Attention::reservations_preempted);
            disk.set_reserver(nullptr);
        }
        disk.turn.sched_signal();
        disk.remove_user();
        if (!inventory.pair) return done(durable);
        inventory.pair->partner.confirm(inventory.completions.make([done, durable] { done(durable); }));
    });
}

}  // namespace

Inventory::Inventory(Shard& home, BufferSource& parameters, StateStore& state_store, std::string name,
                     uint32_t max_commands)
    : shard(home),
      parameter_buffers(parameters),
      store(state_store),
      node_name(std::move(name)),
      completions(home.run_queue()),
      executions(home.run_queue(), max_commands) {
    reply.reserve(max_io_bytes);
}

// The paths that go after it must find no pair to tell.
Inventory::~Inventory() { pair.reset(); }

ItNexus* Inventory::open_nexus(const InitiatorPort& initiator, const TargetPort& port, Callback evict,
                               uint64_t proxy_of) {
    Host* const host = host_of(*this, initiator);
    if (host == nullptr) return nullptr;
    auto nexus = std::make_unique<ItNexus>(*this, *host, initiator, port, evict, proxy_of);
    ItNexus* const opened = nexus.get();
    nexuses[opened] = std::move(nexus);
    if (pair && proxy_of == 0) pair->add_login(*opened, *host);
    return opened;
}

Server::Server(Shard& shard, BufferSource& parameter_buffers, StateStore& store, std::string node_name,
               uint32_t max_commands)
    : inventory_(
          std::make_unique<Inventory>(shard, parameter_buffers, store, std::move(node_name), max_commands)) {}

Server::~Server() = default;

void Server::add_port(const TargetPort& port) {
    inventory_->ports[port.relative_id] = port;
    if (inventory_->pair) inventory_->pair->tell_ports();
}

void Server::add_disk(const DiskConfig& config) {
    const auto [entry, added] = inventory_->disks.try_emplace(config.serial, *inventory_, config);
    ASSERT(added);
    inventory_->disk_by_uid[config.uid] = &entry->second;
    if (inventory_->pair) inventory_->pair->add_disk(entry->second);
}

void Server::remove_disk(uint64_t serial, Done done) {
    Disk& disk = inventory_->disks.at(serial);
    const Completion completion = inventory_->completions.make([this, serial, done = std::move(done)] {
        inventory_->disks.erase(serial);
        done();
    });
    // The partner may have removed it already, and would keep any news of it for a disk that is yet to come.
    if (inventory_->pair) disk.owned = false;
    while (!disk.lun_by_host.empty()) {
        const auto [host, lun] = *disk.lun_by_host.begin();
        unmap_lun(inventory_->hosts.at(host), lun, completion);
    }
    inventory_->disk_by_uid.erase(disk.uid);
    disk.await_unused(completion);
}

void Server::replace_saved_state(uint64_t serial, std::span<const std::byte> state) {
    inventory_->disks.at(serial).replace_saved(parse_saved_state(state));
}

void Server::disk_resized(uint64_t serial) {
    inventory_->disks.at(serial).raise(Attention::capacity_changed);
}

void Server::disk_cache_mode_changed(uint64_t serial) {
    inventory_->disks.at(serial).raise(Attention::inquiry_data_changed);
}

void Server::set_host(const HostConfig& config) {
    configure_host(*inventory_, config, nullptr);
    if (inventory_->pair) inventory_->pair->proxies.open_missing();
}

void Server::remove_host(uint64_t serial, Done done) {
    const Host& host = inventory_->hosts.at(serial);
    configure_host(*inventory_, {.serial = serial}, inventory_->completions.make(std::move(done)));
    for (const auto& [lun, disk] : host.luns) disk->lun_by_host.erase(serial);
    inventory_->hosts.erase(serial);
}

void Server::map(uint64_t host_serial, uint32_t lun, uint64_t disk_serial) {
    Host& host = inventory_->hosts.at(host_serial);
    Disk& disk = inventory_->disks.at(disk_serial);
    ASSERT(lun <= max_lun && !host.luns.contains(lun) && !disk.lun_by_host.contains(host_serial));
    ASSERT(!host.luns_elsewhere.contains(lun));
    host.luns[lun] = &disk;
    disk.lun_by_host[host_serial] = lun;
    for (ItNexus& nexus : host.logins) nexus.map(lun, disk);
}

void Server::unmap(uint64_t host_serial, uint32_t lun, Done done) {
    unmap_lun(inventory_->hosts.at(host_serial), lun, inventory_->completions.make(std::move(done)));
}

void Server::map_elsewhere(uint64_t host_serial, uint32_t lun) {
    Host& host = inventory_->hosts.at(host_serial);
    ASSERT(lun <= max_lun && !host.luns.contains(lun) && !host.luns_elsewhere.contains(lun));
    host.luns_elsewhere.insert(lun);
    announce_luns(host);
}

void Server::unmap_elsewhere(uint64_t host_serial, uint32_t lun) {
    Host& host = inventory_->hosts.at(host_serial);
    ASSERT(host.luns_elsewhere.contains(lun));
    host.luns_elsewhere.erase(lun);
    announce_luns(host);
}

void Server::throttle_disk(uint64_t serial, Throttles throttles) {
    inventory_->throttling.throttle_disk(serial, std::move(throttles));
}

void Server::throttle_host(uint64_t serial, Throttles throttles) {
    inventory_->throttling.throttle_host(serial, std::move(throttles));
}

void Server::add_disk_meters(MeterSums& sums) const {
    sums.add(inventory_->disks, std::mem_fn(&Disk::meter));
}

void Server::add_host_meters(MeterSums& sums) const {
    sums.add(inventory_->hosts, std::mem_fn(&Host::meter));
}

const std::map<uint16_t, Meter>& Server::port_meters() const { return inventory_->port_meters; }

std::vector<Login> Server::logins() const {
    std::vector<Login> logins;
    for (const auto& [serial, host] : inventory_->hosts) add_logins(host, logins);
    return logins;
}

std::vector<Login> Server::logins(uint64_t host_serial) const {
    std::vector<Login> logins;
    add_logins(inventory_->hosts.at(host_serial), logins);
    return logins;
}

std::vector<Candidate> Server::candidates() const {
    return {inventory_->candidates.begin(), inventory_->candidates.end()};
}

ReservationView Server::reservations(uint64_t disk_serial) const {
    const Disk& disk = inventory_->disks.at(disk_serial);
    if (const Path* const reserver = disk.reserver()) {
        const NexusId& id = reserver->nexus.id();
        return {"reserve", {{id.initiator(), id.relative_port, 0, true}}};
    }
    const Reservations& state = disk.reservations();
    ReservationView view{name_of(state.type)};
    for (const auto& [id, key] : state.keys)
        view.registrants.push_back({id.initiator(), id.relative_port, key, state.is_held_by(id)});
    return view;
}

void Server::clear_reservations(uint64_t disk_serial, std::function<void(bool)> done) {
    Disk& disk = inventory_->disks.at(disk_serial);
    if (!disk.serves()) {
        inventory_->completions.make([done = std::move(done)] { done(false); });
        return;
    }
    disk.add_user();
    inventory_->completions.after(
        disk.turn, [this, &disk, done = std::move(done)] { clear_in_turn(*inventory_, disk, done); });
}

std::optional<ChapSecrets> Server::recognize(const InitiatorPort& initiator, std::string_view address) {
    if (const Host* const host = host_of(*inventory_, initiator)) return host->config.chap;
    note_candidate(*inventory_, {initiator.protocol, initiator.name}, address);
    return std::nullopt;
}

Nexus* Server::open_nexus(const InitiatorPort& initiator, const TargetPort& port, Callback evict) {
    return inventory_->open_nexus(initiator, port, evict);
}

}  // namespace svc::scsi
