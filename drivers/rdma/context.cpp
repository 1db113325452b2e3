#include "drivers/rdma/context.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "drivers/rdma/device.h"

namespace svc::rdma {

Context::Context(Reactor& reactor, std::span<std::byte> pages)
    : Context(reactor.shard(), open_system_fabric(reactor), pages) {
    reactor.add_poller(*this);
}

Context::Context(Shard& shard, std::unique_ptr<Fabric> fabric, std::span<std::byte> pages)
    : shard_(shard), fabric_(std::move(fabric)), pages_(pages) {}

Context::~Context() = default;

std::unique_ptr<Listener> Context::listen(const Address& address,
                                          std::function<void(std::unique_ptr<Connection>)> requested) {
    auto listener =
        fabric_->listen(address, [this, requested = std::move(requested)](std::unique_ptr<Link> link) {
            Device* device = nullptr;
            try {
                device = &device_for(*link->adapter);  // It may have been plugged in since the start.
            } catch (const Error& error) {
                log::error("refused an RDMA connection from {}: {}", link->request.peer.host(), error.what());
                return link->reject({});
            }
            requested(std::make_unique<Connection>(*device, std::move(link)));
        });
    for (Adapter* adapter : listener->adapters) device_for(*adapter);
    return listener;
}

Device& Context::device_for(Adapter& adapter) {
    for (const auto& device : devices_)
        if (&device->adapter() == &adapter) return *device;
    return *devices_.emplace_back(std::make_unique<Device>(shard_, adapter, pages_));
}

bool Context::at_rest() const { return std::ranges::all_of(devices_, &Device::at_rest); }

bool Context::poll() {
    bool worked = false;
    for (const auto& device : devices_) worked |= device->poll();
    return worked;
}

void Context::prepare_to_sleep() {
    for (const auto& device : devices_) device->adapter().arm();
}

}  // namespace svc::rdma
