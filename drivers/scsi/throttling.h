// Which throttles each disk and host has. It gives a turnstile to the paths that have any, and in a pair
// tells the partner what has been used of those that both nodes draw on.
#pragma once

#include <map>

#include "drivers/scsi/turnstile.h"

namespace svc::scsi {

class Path;
struct Inventory;

class Throttling {
public:
    Throttling(Shard& shard, Inventory& inventory) : inventory_(inventory), report_timer_(shard) {}

    // As the server's.
    void throttle_disk(uint64_t serial, Throttles throttles);
    void throttle_host(uint64_t serial, Throttles throttles);
    // Makes, changes or removes its turnstile.
    void equip(Path& path);

    void note_use(const Throttles& throttles, const Toll& toll);
    // A throttle that this node does not have is ignored.
    void on_partners_use(uint64_t serial, uint32_t commands, uint64_t bytes);

private:
    using ByOwner = std::map<uint64_t, Throttles>;

    void assign(ByOwner& owners, uint64_t serial, Throttles throttles);
    void tell_partner();

    Inventory& inventory_;
    ByOwner by_disk_;
    ByOwner by_host_;
    // By serial. While one is being replaced, it is the newer.
    std::map<uint64_t, std::weak_ptr<Throttle>> spanning_;
    Timer report_timer_;
};

}  // namespace svc::scsi
