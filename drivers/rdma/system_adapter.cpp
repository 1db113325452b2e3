#include "drivers/rdma/system_adapter.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/error.h"
#include "core/log.h"

namespace svc::rdma {
namespace {

constexpr int max_completion_slots = 32767;
// A number, because ibv_reg_mr is a macro that would mix it with another enumeration.
constexpr unsigned local_access = IBV_ACCESS_LOCAL_WRITE;

struct SystemRegistration final : Registration {
    Owned<ibv_mr, ibv_dereg_mr> region;
};

uint32_t at_most(int value, uint32_t limit) { return std::min(static_cast<uint32_t>(value), limit); }

}  // namespace

void make_nonblocking(int descriptor) {
    ASSERT(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK) == 0);
}

SystemAdapter::SystemAdapter(Reactor& reactor, ibv_context& verbs) : verbs_(verbs) {
    ibv_device_attr device{};
    if ((errno = ibv_query_device(&verbs, &device)) != 0) throw_failure("read its limits");
    limits_ = {.completion_slots = at_most(device.max_cqe, max_completion_slots),
               .write_gather = at_most(device.max_sge, max_gather),
               .read_gather = at_most(std::clamp(device.max_sge_rd, 1, device.max_sge), max_gather),
               .read_depth = static_cast<uint32_t>(device.max_qp_init_rd_atom)};

    domain_.reset(checked(ibv_alloc_pd(&verbs), "make a protection domain"), ibv_dealloc_pd);
    make_queues(reactor);
    make_nonblocking(verbs.async_fd);
    device_watch_.emplace(reactor, verbs.async_fd, EPOLLIN, [this](uint32_t) { on_device_event(); });
}

SystemAdapter::SystemAdapter(Reactor& reactor, const SystemAdapter& first)
    : verbs_(first.verbs_), limits_(first.limits_), domain_(first.domain_) {
    make_queues(reactor);
}

void SystemAdapter::make_queues(Reactor& reactor) {
    wake_ups_.reset(checked(ibv_create_comp_channel(&verbs_), "make a completion channel"));
    completions_.reset(checked(
        ibv_create_cq(&verbs_, static_cast<int>(limits_.completion_slots), nullptr, wake_ups_.get(), 0),
        "make a completion queue"));
    ibv_srq_init_attr shared{.attr = {.max_wr = receive_slots, .max_sge = 1}};
    receives_.reset(checked(ibv_create_srq(domain(), &shared), "make a shared receive queue"));

    make_nonblocking(wake_ups_->fd);
    watch_.emplace(reactor, wake_ups_->fd, EPOLLIN, [this](uint32_t) { on_woken(); });
}

void SystemAdapter::throw_failure(std::string_view action) const {
    const int number = errno;
    rlimit memlock{};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    if ((number == ENOMEM || number == EPERM) && memlock.rlim_cur != RLIM_INFINITY)
        throw Error(
            "RDMA device {} cannot {}: the memlock limit of {} KiB is too low. Each device locks the whole "
            "cache and up to 64 MiB more for each core. Raise the limit with 'ulimit -l unlimited', or "
            "with LimitMEMLOCK=infinity in a systemd unit",
            name(), action, memlock.rlim_cur / 1024);
    throw Error("RDMA device {} cannot {}: {}", name(), action, errno_text(number));
}

std::unique_ptr<Registration> SystemAdapter::register_memory(std::span<std::byte> memory) {
    // iWARP lands an RDMA READ only in memory that hosts may write to, which ours never is.
    if (verbs_.device->transport_type == IBV_TRANSPORT_IWARP)
        throw Error(
            "RDMA device {} is iWARP, which is not supported: listen on a RoCE or InfiniBand port's address",
            name());
    const std::string action = fmt::format("lock {} KiB of memory", memory.size() / 1024);
    auto registration = std::make_unique<SystemRegistration>();
    registration->region.reset(
        checked(ibv_reg_mr(domain(), memory.data(), memory.size(), local_access), action));
    registration->key = registration->region->lkey;
    return registration;
}

ibv_qp_init_attr SystemAdapter::queue_pair_attributes(uint32_t send_slots, uint32_t inline_bytes) const {
    return {.send_cq = completions_.get(),
            .recv_cq = completions_.get(),
            .srq = receives_.get(),
            .cap = {.max_send_wr = send_slots,
                    .max_send_sge = limits_.write_gather,
                    .max_inline_data = inline_bytes},
            .qp_type = IBV_QPT_RC};
}

void SystemAdapter::post_receives(ibv_recv_wr& chain) {
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_srq_recv(receives_.get(), &chain, &refused))
        log::error("RDMA device {} refused receive buffers: {}", name(), errno_text(error));
}

size_t SystemAdapter::poll(std::span<ibv_wc> completions) {
    // A device that has failed gives an error. Its connections then stall, and expire.
    return std::max(ibv_poll_cq(completions_.get(), static_cast<int>(completions.size()), completions.data()),
                    0);
}

void SystemAdapter::arm() {
    if (!std::exchange(armed_, true)) ibv_req_notify_cq(completions_.get(), 0);
}

void SystemAdapter::on_woken() {
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    armed_ = false;
    if (ibv_get_cq_event(wake_ups_.get(), &queue, &unused) == 0)
        ibv_ack_cq_events(queue, 1);
    else if (errno != EAGAIN)
        watch_.reset();  // The device is gone, and its descriptor would be ready for ever.
}

// Only for the log: a connection that is hit fails by itself, at its next work request or probe.
void SystemAdapter::on_device_event() {
    ibv_async_event event{};
    if (ibv_get_async_event(&verbs_, &event) != 0) {
        if (errno != EAGAIN) device_watch_.reset();
        return;
    }
    const char* what = ibv_event_type_str(event.event_type);
    switch (event.event_type) {
        case IBV_EVENT_PORT_ACTIVE:
            log::info("RDMA device {}: port {} is up", name(), event.element.port_num);
            break;
        case IBV_EVENT_PORT_ERR:
            log::warning("RDMA device {}: port {} is down", name(), event.element.port_num);
            break;
        case IBV_EVENT_CQ_ERR:
        case IBV_EVENT_SRQ_ERR:
        case IBV_EVENT_DEVICE_FATAL:
            log::error("RDMA device {} has failed ({}): restart the node to use it again", name(), what);
            break;
        default: break;
    }
    ibv_ack_async_event(&event);
}

}  // namespace svc::rdma
