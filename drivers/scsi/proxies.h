// The partner's logins and tasks, as they are represented here. Each login has a nexus with the same two
// ports, so reservations and task sets know no difference.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <vector>

#include "drivers/scsi/guest.h"
#include "drivers/scsi/inventory.h"

namespace svc::scsi {

class Proxies {
public:
    Proxies(Inventory& inventory, Partner& partner)
        : inventory_(inventory), partner_(partner), guests_(wire::max_slots) {}

    // These return false if the message is out of place.
    bool on_login(uint64_t login, InitiatorPort initiator, TargetPort port);
    bool on_logout(uint64_t login);
    bool on_task(const wire::Task& message, Bytes data);

    // Null if there is none: this node may not know the host yet, or any more.
    ItNexus* find(uint64_t login) const;
    Guest* find_guest(uint32_t slot) const;
    // After a change of hosts.
    void open_missing();
    // `completion` waits until their tasks have ended.
    void close_all(const Completion& completion);

private:
    struct Proxy {
        InitiatorPort initiator;
        TargetPort port;
        ItNexus* nexus = nullptr;
        bool evicted = false;
    };

    void open(uint64_t login, Proxy& proxy);
    void close(Proxy& proxy);

    Inventory& inventory_;
    Partner& partner_;
    std::map<uint64_t, Proxy> proxies_;
    std::vector<std::unique_ptr<Guest>> guests_;  // By slot; made on first use.
    uint32_t closing_ = 0;
    std::vector<Completion> when_closed_;
};

}  // namespace svc::scsi
