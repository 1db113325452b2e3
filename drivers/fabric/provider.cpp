#include "drivers/fabric/provider.h"

#include <rdma/fi_cm.h>

#include <cstdlib>
#include <cstring>

#include "core/assert.h"
#include "core/error.h"

namespace svc::fabric {
namespace {

Owned<fi_info> copy_of(const fi_info* info) {
    Owned<fi_info> copy(library().dupinfo(info));
    ASSERT(copy);
    return copy;
}

// fi_freeinfo frees it.
void set_address(void*& field, size_t& size, const SocketAddress& address) {
    std::free(field);
    size = address.size();
    field = std::malloc(size);
    ASSERT(field);
    std::memcpy(field, address.get(), size);
}

template <class T>
Owned<T> make(std::string_view what, auto open) {
    T* object = nullptr;
    check(open(&object), what);
    close_all_descriptors_on_exec();
    return Owned<T>(object);
}

Owned<fi_info> find_device(const std::string& name, const SocketAddress& address) {
    if (name != "tcp" && name != "verbs")
        throw Error(R"(there is no fabric provider "{}"; choose "tcp" or "verbs")", name);
    if (name == "verbs" && address.is_wildcard())
        throw Error("the fabric provider verbs cannot listen on {}; give the address of one RDMA device",
                    address.text());

    const Owned<fi_info> hints = copy_of(nullptr);
    hints->caps = FI_MSG;
    hints->addr_format = address.family() == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    // Without the port, or one that is in use would look like a missing device.
    set_address(hints->src_addr, hints->src_addrlen, address.with_port(0));
    hints->ep_attr->type = FI_EP_MSG;
    hints->tx_attr->size = hints->rx_attr->size = Provider::queue_depth;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
    hints->fabric_attr->prov_name = strdup(name.c_str());

    fi_info* found = nullptr;
    const int result = library().getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &found);
    if (result == -FI_ENODATA)
        throw Error("libfabric's provider {} is missing, or has no device with the address {}; {}", name,
                    address.host(),
                    name == "verbs" ? R"(see "rdma link", or choose the provider "tcp")"
                                    : R"(see "ip address", and unset FI_PROVIDER)");
    check(result, "use libfabric 1.17");
    return Owned<fi_info>(found);
}

}  // namespace

Provider::Provider(const std::string& name, const SocketAddress& address)
    : is_tcp_(name == "tcp"), address_(address), info_(find_device(name, address)) {
    fabric_ = make<fid_fabric>(
        "open the fabric", [&](auto made) { return library().fabric(info_->fabric_attr, made, nullptr); });
    fi_eq_attr attributes{.wait_obj = FI_WAIT_FD};
    events_ = make<fid_eq>("open the fabric's event queue",
                           [&](auto made) { return fi_eq_open(fabric_.get(), &attributes, made, nullptr); });
    domain_ = make<fid_domain>("open the fabric's device", [&](auto made) {
        return fi_domain(fabric_.get(), info_.get(), made, nullptr);
    });
}

Owned<fid_pep> Provider::listen() {
    const Owned<fi_info> info = copy_of(info_.get());
    set_address(info->src_addr, info->src_addrlen, address_);
    const std::string what = "listen for the partner node on " + address_.text();
    auto listener = make<fid_pep>(
        what, [&](auto made) { return fi_passive_ep(fabric_.get(), info.get(), made, nullptr); });
    check(fi_pep_bind(listener.get(), &events_->fid, 0), what);
    check(fi_listen(listener.get()), what);
    return listener;
}

Owned<fid_mr> Provider::register_memory(std::span<std::byte> bytes) {
    return make<fid_mr>(R"(register the fabric's buffers, which count against "ulimit -l")", [&](auto made) {
        return fi_mr_reg(domain_.get(), bytes.data(), bytes.size(), FI_SEND | FI_RECV, 0, 0, 0, made,
                         nullptr);
    });
}

Owned<fid_cq> Provider::open_queue(size_t endpoints) {
    fi_cq_attr attributes{
        .size = 2 * queue_depth * endpoints, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    return make<fid_cq>("open a completion queue",
                        [&](auto made) { return fi_cq_open(domain_.get(), &attributes, made, nullptr); });
}

Owned<fid_ep> Provider::open_shared_receives() {
    return make<fid_ep>("open a receive queue", [&](auto made) {
        return fi_srx_context(domain_.get(), info_->rx_attr, made, nullptr);
    });
}

Owned<fi_info> Provider::route_to(const SocketAddress& partner) const {
    Owned<fi_info> route = copy_of(info_.get());
    set_address(route->src_addr, route->src_addrlen, address_.with_port(0));
    set_address(route->dest_addr, route->dest_addrlen, partner);
    return route;
}

Owned<fid_ep> Provider::open_endpoint(fi_info& route, fid_cq& queue) {
    constexpr std::string_view what = "open an endpoint";
    auto endpoint =
        make<fid_ep>(what, [&](auto made) { return fi_endpoint(domain_.get(), &route, made, nullptr); });
    check(fi_ep_bind(endpoint.get(), &events_->fid, 0), what);
    check(fi_ep_bind(endpoint.get(), &queue.fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION), what);
    check(fi_ep_bind(endpoint.get(), &queue.fid, FI_RECV), what);
    return endpoint;
}

int Provider::descriptor_of(fid& queue) {
    int descriptor = -1;
    check(fi_control(&queue, FI_GETWAIT, &descriptor), "wait on a queue of the fabric's");
    return descriptor;
}

bool Provider::may_sleep_on(fid& queue) {
    fid* queues = &queue;
    return fi_trywait(fabric_.get(), &queues, 1) != -FI_EAGAIN;
}

}  // namespace svc::fabric
