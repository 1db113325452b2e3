// A shard's RDMA adapters, shared by SRP and iSER. Make one only if something is to listen: it pins the
// cache. It must outlive every listener and connection, and all of it belongs to its shard.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/reactor.h"
#include "drivers/rdma/fabric.h"

namespace svc::rdma {

class Connection;
class Device;

class Context final : public Poller {
public:
    // `pages` is the cache's memory. It is registered once with each adapter that a listener uses, and never
    // for remote access. Throws Error if the machine has no RDMA device.
    Context(Reactor& reactor, std::span<std::byte> pages);
    // On any fabric. The caller polls.
    Context(Shard& shard, std::unique_ptr<Fabric> fabric, std::span<std::byte> pages);
    ~Context() override;

    // `requested` gets each host's connection before it is accepted. Throws Error, as when the address is on
    // no RDMA device or the memlock limit is too low.
    std::unique_ptr<Listener> listen(const Address& address,
                                     std::function<void(std::unique_ptr<Connection>)> requested);

    Shard& shard() { return shard_; }
    // True if no connection is left and every slot is free.
    bool at_rest() const;

    bool poll() override;
    void prepare_to_sleep() override;

private:
    Device& device_for(Adapter& adapter);

    Shard& shard_;
    std::unique_ptr<Fabric> fabric_;
    std::span<std::byte> pages_;
    std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace svc::rdma
