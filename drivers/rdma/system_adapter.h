// A real adapter, through libibverbs.
#pragma once

#include <memory>
#include <optional>

#include "core/reactor.h"
#include "drivers/rdma/fabric.h"

namespace svc::rdma {

template <auto Destroy>
struct Destroyer {
    void operator()(auto* object) const { Destroy(object); }
};
template <class T, auto Destroy>
using Owned = std::unique_ptr<T, Destroyer<Destroy>>;

void make_nonblocking(int descriptor);

class SystemAdapter final : public Adapter {
public:
    // Throws Error.
    SystemAdapter(Reactor& reactor, ibv_context& verbs);
    // For another shard than that of `first`. Throws Error.
    SystemAdapter(Reactor& reactor, const SystemAdapter& first);

    Limits limits() const override { return limits_; }
    std::unique_ptr<Registration> register_memory(std::span<std::byte> memory) override;
    void post_receives(ibv_recv_wr& chain) override;
    size_t poll(std::span<ibv_wc> completions) override;
    void arm() override;

    ibv_context& verbs() const { return verbs_; }
    ibv_pd* domain() const { return domain_.get(); }
    ibv_qp_init_attr queue_pair_attributes(uint32_t send_slots, uint32_t inline_bytes) const;
    // Throws the Error for errno, after a failure to `action`.
    [[noreturn]] void throw_failure(std::string_view action) const;

private:
    template <class T>
    T* checked(T* made, std::string_view action) const {
        if (!made) throw_failure(action);
        return made;
    }
    const char* name() const { return ibv_get_device_name(verbs_.device); }
    void make_queues(Reactor& reactor);
    void on_woken();
    void on_device_event();

    ibv_context& verbs_;
    Limits limits_{};
    std::shared_ptr<ibv_pd> domain_;
    Owned<ibv_comp_channel, ibv_destroy_comp_channel> wake_ups_;
    Owned<ibv_cq, ibv_destroy_cq> completions_;
    Owned<ibv_srq, ibv_destroy_srq> receives_;
    std::optional<Watch> watch_;
    std::optional<Watch> device_watch_;
    bool armed_ = false;
};

}  // namespace svc::rdma
