// The connection manager, through librdmacm: listeners, and the links that hosts ask them for.
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <cerrno>

#include "core/error.h"
#include "core/log.h"
#include "drivers/rdma/native_address.h"
#include "drivers/rdma/system_adapter.h"

namespace svc::rdma {
namespace {

constexpr int backlog = 1024;
constexpr uint8_t retry_for_ever = 7;
// 0.64 ms: how long a host waits after it finds the receive queue empty. The default is 655 ms.
constexpr uint8_t short_receiver_pause = 12;

using Identifier = Owned<rdma_cm_id, rdma_destroy_id>;

// What an identifier's context points to.
class Endpoint {
public:
    virtual void on_event(rdma_cm_event_type event) = 0;

protected:
    ~Endpoint() = default;
};

int bind_to(rdma_cm_id& id, const Address& address) {
    if (!address.native) {
        int one_family = 1;  // So that 0.0.0.0 and [::] can both be named.
        if (rdma_set_option(&id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one_family, sizeof one_family) != 0)
            return -1;
        return rdma_bind_addr(&id, const_cast<sockaddr*>(address.socket.get()));
    }
    sockaddr_ib native = to_native(address);
    return rdma_bind_addr(&id, reinterpret_cast<sockaddr*>(&native));
}

[[noreturn]] void throw_listen_failure(const Address& address) {
    const int number = errno;
    std::string why = errno_text(number);
    if (number == ENODEV || number == EADDRNOTAVAIL)
        why = address.native ? "no RDMA device has that GID on InfiniBand. Name one that 'ibstatus' shows, "
                               "or an IP address for RoCE"
                             : "no RDMA device has that address. Name one of a port that 'rdma link' shows";
    if (number == EADDRINUSE) why = "another RDMA listener has that port. Stop it, or choose another port";
    throw Error("cannot listen for RDMA on {}: {}", address.text(), why);
}

class SystemLink final : public Link, public Endpoint {
public:
    explicit SystemLink(const rdma_cm_event& event) : id_(event.id) {
        const auto* bytes = static_cast<const std::byte*>(event.param.conn.private_data);
        request = {.private_data = {bytes, bytes + event.param.conn.private_data_len},
                   .local = to_socket_address(*rdma_get_local_addr(event.id)),
                   .peer = to_socket_address(*rdma_get_peer_addr(event.id)),
                   .read_depth = event.param.conn.initiator_depth};
        id_->context = static_cast<Endpoint*>(this);
    }
    ~SystemLink() override {
        if (id_->qp) rdma_destroy_qp(id_.get());
    }

    ibv_context& verbs() const { return *id_->verbs; }

    // Nobody may be reading the old channel meanwhile, and no event may await its acknowledgement. The kernel
    // reports nothing on an identifier that is not yet accepted, so the new channel is quiet until then.
    void report_to(rdma_event_channel& channel) {
        if (rdma_migrate_id(id_.get(), &channel) != 0)
            throw Error("cannot pass it to another core: {}", errno_text(errno));
    }

    uint32_t accept(std::span<const std::byte> private_data, uint32_t send_slots,
                    uint32_t read_depth) override {
        const auto& device = static_cast<SystemAdapter&>(*adapter);
        make_queue_pair(device, send_slots);
        rdma_conn_param parameters{.private_data = private_data.data(),
                                   .private_data_len = static_cast<uint8_t>(private_data.size()),
                                   .responder_resources = 0,
                                   .initiator_depth = static_cast<uint8_t>(read_depth),
                                   .rnr_retry_count = retry_for_ever};
        if (rdma_accept(id_.get(), &parameters) != 0) device.throw_failure("complete the connection");
        ibv_qp_attr pause{.min_rnr_timer = short_receiver_pause};
        ibv_modify_qp(id_->qp, &pause, IBV_QP_MIN_RNR_TIMER);  // Only speed depends on it.
        return id_->qp->qp_num;
    }

    void reject(std::span<const std::byte> private_data) override {
        rdma_reject(id_.get(), private_data.data(), static_cast<uint8_t>(private_data.size()));
    }

    bool post(ibv_send_wr& chain) override {
        ibv_send_wr* refused = nullptr;
        return ibv_post_send(id_->qp, &chain, &refused) == 0;
    }

    // This puts the queue pair in error first, so it flushes even where the host cannot be told.
    void disconnect() override { rdma_disconnect(id_.get()); }

    void on_event(rdma_cm_event_type event) override {
        if (event == RDMA_CM_EVENT_ESTABLISHED || event == RDMA_CM_EVENT_TIMEWAIT_EXIT || !lost) return;
        lost(event == RDMA_CM_EVENT_DISCONNECTED ? "the host disconnected" : rdma_event_str(event));
    }

private:
    // No query tells how much an adapter takes inline. Some refuse too much, and some grant less.
    void make_queue_pair(const SystemAdapter& device, uint32_t send_slots) {
        for (const uint32_t wanted : {max_inline_bytes, max_inline_bytes / 2, 0U}) {
            ibv_qp_init_attr attributes = device.queue_pair_attributes(send_slots, wanted);
            if (rdma_create_qp(id_.get(), device.domain(), &attributes) != 0) continue;
            inline_bytes = std::min(wanted, attributes.cap.max_inline_data);
            return;
        }
        device.throw_failure("make a queue pair");
    }

    Identifier id_;
};

class SystemListener final : public Listener, public Endpoint {
public:
    void on_event(rdma_cm_event_type event) override {
        log::error("the RDMA listener on {} got {}: restart the node once the port is back", address.text(),
                   rdma_event_str(event));
    }

    Address address;
    std::function<void(std::unique_ptr<Link>)> requested;
    Identifier id;
};

class SystemFabric final : public Fabric {
public:
    explicit SystemFabric(Reactor& reactor) : reactor_(reactor), devices_(rdma_get_devices(nullptr)) {
        if (devices_ && *devices_) events_.reset(rdma_create_event_channel());
        if (!events_)
            throw Error(
                "no RDMA device was found, and SRP and iSER need one. Check that 'rdma link' shows a port, "
                "that "
                "the rdma_ucm module is loaded and that ibverbs-providers is installed. Without an adapter, "
                "add "
                "Soft-RoCE ('rdma link add rxe0 type rxe netdev eth0'), or listen for iSCSI only");
        make_nonblocking(events_->fd);
        watch_.emplace(reactor, events_->fd, EPOLLIN, [this](uint32_t) { take_event(); });
    }

    std::unique_ptr<Listener> listen(const Address& address,
                                     std::function<void(std::unique_ptr<Link>)> requested) override {
        auto listener = std::make_unique<SystemListener>();
        listener->address = address;
        listener->requested = std::move(requested);
        rdma_cm_id* id = nullptr;
        if (rdma_create_id(events_.get(), &id, static_cast<Endpoint*>(listener.get()),
                           address.native ? RDMA_PS_IB : RDMA_PS_TCP) != 0)
            throw_listen_failure(address);
        listener->id.reset(id);
        if (bind_to(*id, address) != 0 || rdma_listen(id, backlog) != 0) throw_listen_failure(address);

        for (ibv_context** each = devices_.get(); *each; ++each)
            if (!id->verbs || id->verbs == *each) listener->adapters.push_back(&adapter_for(**each));
        return listener;
    }

    Adapter& share(Adapter& first) override {
        const auto& original = static_cast<SystemAdapter&>(first);
        if (SystemAdapter* known = find(original.verbs())) return *known;
        return *adapters_.emplace_back(std::make_unique<SystemAdapter>(reactor_, original));
    }

    void take_over(Link& link) override { static_cast<SystemLink&>(link).report_to(*events_); }

private:
    SystemAdapter* find(const ibv_context& verbs) const {
        for (const auto& adapter : adapters_)
            if (&adapter->verbs() == &verbs) return adapter.get();
        return nullptr;
    }

    SystemAdapter& adapter_for(ibv_context& verbs) {
        if (SystemAdapter* known = find(verbs)) return *known;
        return *adapters_.emplace_back(std::make_unique<SystemAdapter>(reactor_, verbs));
    }

    // One a turn, so that a storm of logins cannot hold up I/O. An event is acknowledged before it is acted
    // on, because destroying its identifier would wait for that.
    void take_event() {
        rdma_cm_event* event = nullptr;
        if (rdma_get_cm_event(events_.get(), &event) != 0) return;
        const rdma_cm_event_type type = event->event;
        auto* endpoint = static_cast<Endpoint*>(event->id->context);  // A new one inherits its listener's.
        auto link = type == RDMA_CM_EVENT_CONNECT_REQUEST ? std::make_unique<SystemLink>(*event) : nullptr;
        rdma_ack_cm_event(event);
        if (!link) return endpoint->on_event(type);
        try {
            link->adapter = &adapter_for(link->verbs());
        } catch (const Error& error) {
            log::error("refused an RDMA connection from {}: {}", link->request.peer.host(), error.what());
            return link->reject({});
        }
        static_cast<SystemListener*>(endpoint)->requested(std::move(link));
    }

    Reactor& reactor_;
    Owned<ibv_context*, rdma_free_devices> devices_;
    Owned<rdma_event_channel, rdma_destroy_event_channel> events_;
    std::optional<Watch> watch_;
    std::vector<std::unique_ptr<SystemAdapter>> adapters_;
};

}  // namespace

std::unique_ptr<Fabric> open_system_fabric(Reactor& reactor) {
    return std::make_unique<SystemFabric>(reactor);
}

}  // namespace svc::rdma
