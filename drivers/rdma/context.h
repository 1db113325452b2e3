// A shard's RDMA adapters, shared by SRP and iSER. Make one only if something is to listen: it pins the
// cache. It must outlive every listener and connection, and all of it belongs to its shard. Shard 0's
// context listens and registers the cache; the others get their adapters and connections from it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/crew.h"
#include "core/reactor.h"
#include "drivers/rdma/fabric.h"

namespace svc::rdma {

class Connection;
class Device;

class Context final : public Poller {
public:
    using Requested = std::function<void(std::unique_ptr<Connection>)>;

    // `pages` is the cache's memory. It is registered once with each adapter that a listener uses, and never
    // for remote access. Throws Error if the machine has no RDMA device.
    Context(Reactor& reactor, std::span<std::byte> pages);
    // On any fabric. The caller polls.
    Context(Shard& shard, std::unique_ptr<Fabric> fabric, std::span<std::byte> pages);
    ~Context() override;

    // `requested` gets each host's connection before it is accepted. Throws Error, as when the address is on
    // no RDMA device or the memlock limit is too low.
    std::unique_ptr<Listener> listen(const Address& address, Requested requested);

    // One context for each shard of the mesh, from this one on.
    void spread(Mesh& mesh, std::vector<Context*> contexts);
    // Moves a connection that has only just been requested. `arrived` runs on that shard, in order with the
    // other jobs from here, and gets null if the connection had to be refused on the way.
    void hand_over(std::unique_ptr<Connection> connection, uint32_t shard, const Requested& arrived);
    std::vector<Device*> devices() const;
    // Makes this shard's queues for one of shard 0's devices, unless it has them. Throws Error.
    Device& share(Device& first);

    Shard& shard() { return shard_; }
    // True if no connection is left and every slot is free.
    bool at_rest() const;

    bool poll() override;
    void prepare_to_sleep() override;

private:
    Device* find(const Adapter& adapter) const;
    Device& device_for(Adapter& adapter);
    std::unique_ptr<Connection> receive(std::unique_ptr<Link> link, Device& first);

    Shard& shard_;
    std::unique_ptr<Fabric> fabric_;
    std::span<std::byte> pages_;
    std::vector<std::unique_ptr<Device>> devices_;
    Crew crew_;
    std::vector<Context*> contexts_;
};

}  // namespace svc::rdma
