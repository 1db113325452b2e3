#include "drivers/scsi/throttling.h"

#include <utility>

#include "drivers/scsi/pair.h"

namespace svc::scsi {

namespace {

// For this long a node may overlook that its partner has begun to use a throttle. It makes up for that later.
constexpr Nanos report_interval = 100 * millisecond;

}  // namespace

void Throttling::assign(ByOwner& owners, uint64_t serial, Throttles throttles) {
    for (const auto& throttle : throttles)
        if (inventory_.pair && throttle->spans_pair) spanning_[throttle->serial] = throttle;
    if (throttles.empty())
        owners.erase(serial);
    else
        owners[serial] = std::move(throttles);
}

void Throttling::throttle_disk(uint64_t serial, Throttles throttles) {
    assign(by_disk_, serial, std::move(throttles));
    if (const auto disk = inventory_.disks.find(serial); disk != inventory_.disks.end())
        for (Path& path : disk->second.paths()) equip(path);
}

void Throttling::throttle_host(uint64_t serial, Throttles throttles) {
    assign(by_host_, serial, std::move(throttles));
    if (const auto host = inventory_.hosts.find(serial); host != inventory_.hosts.end())
        for (const ItNexus& nexus : host->second.logins)
            for (const auto& path : nexus.paths())
                if (path) equip(*path);
}

void Throttling::equip(Path& path) {
    Throttles throttles;
    const auto add = [&throttles](const ByOwner& owners, uint64_t serial) {
        if (const auto found = owners.find(serial); found != owners.end())
            throttles.insert(throttles.end(), found->second.begin(), found->second.end());
    };
    add(by_disk_, path.disk.serial);
    add(by_host_, path.nexus.host_serial());
    const bool is_needed = !throttles.empty();
    if (is_needed && !path.turnstile)
        path.turnstile = std::make_unique<Turnstile>(inventory_.shard, *this, path.disk);
    if (path.turnstile) path.turnstile->set_throttles(std::move(throttles));
    if (!is_needed) path.turnstile.reset();
}

void Throttling::note_use(const Throttles& throttles, const Toll& toll) {
    if (!inventory_.pair) return;
    for (const auto& throttle : throttles) {
        if (!throttle->spans_pair) continue;
        throttle->untold_commands += toll.commands;
        throttle->untold_bytes += toll.bytes;
        if (!report_timer_.running()) report_timer_.start(report_interval, [this] { tell_partner(); });
    }
}

void Throttling::tell_partner() {
    std::erase_if(spanning_, [](const auto& entry) { return entry.second.expired(); });
    for (const auto& [serial, weak] : spanning_) {
        const std::shared_ptr<Throttle> throttle = weak.lock();
        if (throttle->untold_commands == 0 && throttle->untold_bytes == 0) continue;
        inventory_.pair->partner.send(
            wire::ThrottleUse{.commands = wire::le32(std::exchange(throttle->untold_commands, 0)),
                              .throttle = wire::le64(serial),
                              .bytes = wire::le64(std::exchange(throttle->untold_bytes, 0))});
    }
}

void Throttling::on_partners_use(uint64_t serial, uint32_t commands, uint64_t bytes) {
    const auto found = spanning_.find(serial);
    const std::shared_ptr<Throttle> throttle = found != spanning_.end() ? found->second.lock() : nullptr;
    if (!throttle) return;
    throttle->commands.owe(commands);
    throttle->bytes.owe(bytes);
}

}  // namespace svc::scsi
