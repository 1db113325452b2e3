#include "drivers/rdma/context.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "drivers/rdma/device.h"

namespace svc::rdma {
namespace {

void refuse(Link& link, const Error& error) {
    log::error("refused an RDMA connection from {}: {}", link.request.peer.host(), error.what());
    link.reject({});
}

}  // namespace

Context::Context(Reactor& reactor, std::span<std::byte> pages)
    : Context(reactor.shard(), open_system_fabric(reactor), pages) {
    reactor.add_poller(*this);
}

Context::Context(Shard& shard, std::unique_ptr<Fabric> fabric, std::span<std::byte> pages)
    : shard_(shard), fabric_(std::move(fabric)), pages_(pages) {}

Context::~Context() = default;

std::unique_ptr<Listener> Context::listen(const Address& address, Requested requested) {
    auto listener =
        fabric_->listen(address, [this, requested = std::move(requested)](std::unique_ptr<Link> link) {
            Device* device = nullptr;
            try {
                device = &device_for(*link->adapter);  // It may have been plugged in since the start.
            } catch (const Error& error) {
                return refuse(*link, error);
            }
            requested(std::make_unique<Connection>(*device, std::move(link)));
        });
    for (Adapter* adapter : listener->adapters) device_for(*adapter);
    return listener;
}

void Context::spread(Mesh& mesh, std::vector<Context*> contexts) {
    ASSERT(contexts.size() == mesh.shards());
    crew_.use(mesh);
    contexts_ = std::move(contexts);
}

void Context::hand_over(std::unique_ptr<Connection> connection, uint32_t shard, const Requested& arrived) {
    if (shard == 0) return arrived(std::move(connection));
    Context& other = *contexts_.at(shard);
    Device& device = connection->device_;
    const auto parcel = std::make_shared<std::unique_ptr<Link>>(connection->release_link());
    try {
        other.fabric_->take_over(**parcel);
    } catch (const Error& error) {
        refuse(*std::exchange(*parcel, nullptr), error);
    }
    crew_.run(shard, [&other, &device, parcel, arrived] {
        arrived(*parcel ? other.receive(std::move(*parcel), device) : nullptr);
    });
}

std::unique_ptr<Connection> Context::receive(std::unique_ptr<Link> link, Device& first) {
    Device* device = nullptr;
    try {
        device = &share(first);
    } catch (const Error& error) {
        refuse(*link, error);
        return nullptr;
    }
    link->adapter = &device->adapter();
    return std::make_unique<Connection>(*device, std::move(link));
}

std::vector<Device*> Context::devices() const {
    std::vector<Device*> devices;
    devices.reserve(devices_.size());
    for (const auto& device : devices_) devices.push_back(device.get());
    return devices;
}

Device& Context::share(Device& first) {
    Adapter& adapter = fabric_->share(first.adapter());
    if (Device* known = find(adapter)) return *known;
    return *devices_.emplace_back(std::make_unique<Device>(shard_, adapter, first));
}

Device* Context::find(const Adapter& adapter) const {
    for (const auto& device : devices_)
        if (&device->adapter() == &adapter) return device.get();
    return nullptr;
}

Device& Context::device_for(Adapter& adapter) {
    if (Device* known = find(adapter)) return *known;
    return *devices_.emplace_back(std::make_unique<Device>(shard_, adapter, pages_));
}

bool Context::at_rest() const { return std::ranges::all_of(devices_, &Device::at_rest); }

bool Context::poll() {
    bool worked = false;
    for (const auto& device : devices_) worked |= device->poll();
    return worked;
}

void Context::prepare_to_sleep() {
    for (const auto& device : devices_) device->prepare_to_sleep();
}

}  // namespace svc::rdma
