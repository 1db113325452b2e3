#include "drivers/scsi/switchyard.h"

#include "drivers/scsi/gate_nexus.h"

namespace svc::scsi {

namespace {

// Keeps a copy of what a login needs to know of each host, so that it never has to ask a home.
class alignas(apart_bytes) ShardGate final : public Gate {
public:
    ShardGate(Mesh& mesh, Shard& shard, uint32_t number, std::deque<Home>& homes,
              std::atomic<uint64_t>& tickets)
        : surroundings_{shard.run_queue(), number}, tickets_(tickets) {
        for (uint32_t home = 0; home < homes.size(); ++home)
            surroundings_.lanes.emplace_back(homes[home], mesh.courier(number, home),
                                             mesh.courier(home, number));
    }

    void set_host(const HostConfig& config) override {
        KnownHost& host = hosts_[config.serial];
        for (const HostPort& port : host.config.ports) host_by_port_.erase(port);
        host.config = config;
        for (const HostPort& port : config.ports) {
            const KnownHost* const owner = host_by_port_.emplace(port, &host).first->second;
            ASSERT(owner == &host);
        }
        // A berth that still waits has no nexus for its home to evict.
        for (GateNexus& nexus : host.logins)
            if (host_of(nexus.initiator()) != &host) nexus.evict();
    }

    void remove_host(uint64_t serial) override {
        set_host({.serial = serial});
        hosts_.erase(serial);
    }

    void map(uint64_t host_serial, uint32_t lun, uint32_t home) override {
        ASSERT(lun <= max_lun && home < surroundings_.lanes.size());
        KnownHost& host = hosts_.at(host_serial);
        if (lun >= host.homes->size()) host.homes->resize(lun + 1);
        (*host.homes)[lun] = static_cast<uint16_t>(home);
        // A host that was quick to follow the homes' announcement has looked for the LUN in vain.
        for (GateNexus& nexus : host.logins) nexus.announce_new_lun();
    }

    void unmap(uint64_t host_serial, uint32_t lun) override { hosts_.at(host_serial).homes->at(lun) = 0; }

    std::optional<ChapSecrets> recognize(const InitiatorPort& initiator, std::string_view address) override {
        if (const KnownHost* const host = host_of(initiator)) return host->config.chap;
        report_stranger(initiator, address);
        return std::nullopt;
    }

    Nexus* open_nexus(const InitiatorPort& initiator, const TargetPort& port, Callback evict) override {
        KnownHost* const host = host_of(initiator);
        if (host == nullptr) return nullptr;
        auto nexus =
            std::make_unique<GateNexus>(surroundings_, host->homes, tickets_++, initiator, port, evict);
        GateNexus* const opened = nexus.get();
        host->logins.push_back(*opened);
        surroundings_.nexuses[opened] = std::move(nexus);
        return opened;
    }

private:
    struct KnownHost {
        HostConfig config;
        std::shared_ptr<LunHomes> homes = std::make_shared<LunHomes>();  // Its logins may outlast it.
        List<GateNexus> logins;
    };

    KnownHost* host_of(const InitiatorPort& initiator) const {
        const auto found = host_by_port_.find({initiator.protocol, initiator.name});
        return found == host_by_port_.end() ? nullptr : found->second;
    }

    // A flood queues no more than the home would list.
    void report_stranger(const InitiatorPort& initiator, std::string_view address) {
        if (*reports_under_way_ >= max_candidates) return;
        ++*reports_under_way_;
        const Lane& first = surroundings_.lanes.front();
        first.to_home.send_large(
            [&home = first.home.target, initiator, from = std::string(address), count = reports_under_way_] {
                home.recognize(initiator, from);
                --*count;
            });
    }

    GateNexus::Surroundings surroundings_;
    std::atomic<uint64_t>& tickets_;
    std::map<uint64_t, KnownHost> hosts_;
    std::map<HostPort, KnownHost*> host_by_port_;
    std::shared_ptr<std::atomic<size_t>> reports_under_way_ = std::make_shared<std::atomic<size_t>>(0);
};

}  // namespace

struct Switchyard::Parts {
    std::atomic<uint64_t> tickets = 0;
    std::deque<Home> homes;
    std::deque<ShardGate> gates;
};

Switchyard::Switchyard(Mesh& mesh, const std::vector<Shard*>& shards, const std::vector<Target*>& homes)
    : parts_(std::make_unique<Parts>()) {
    ASSERT(!homes.empty() && homes.size() <= shards.size() && shards.size() == mesh.shards());
    for (Target* const home : homes) parts_->homes.emplace_back(*home);
    for (uint32_t number = 0; number < shards.size(); ++number)
        parts_->gates.emplace_back(mesh, *shards[number], number, parts_->homes, parts_->tickets);
}

Switchyard::~Switchyard() = default;

Gate& Switchyard::gate(uint32_t shard) { return parts_->gates.at(shard); }

}  // namespace svc::scsi
