// A process's claim to be its node: the seat, which shuts earlier processes out, and a key with its status,
// which lasts as long as it renews a lease. `maintain` is for one thread at a time, the rest for any.
#pragma once

#include <mutex>

#include "mgmt/cluster/context.h"

namespace svc::cluster {

// What every write of a seated process is made under.
struct Warrant {
    std::vector<Condition> conditions;
    uint64_t etcd_id = 0;
    uint64_t lease = 0;  // 0 while it has lapsed.
};

class Presence {
public:
    static constexpr std::chrono::seconds term{3};
    static constexpr Patience renewal_interval{750};

    Presence(Context& context, uint32_t node);

    uint64_t process() const { return process_; }
    Status status() const;
    // True if that changed it.
    bool set_standing(std::string standing, std::string detail);
    bool set_applied(uint64_t sequence);

    enum class Result : uint8_t {
        present,
        changed,    // Read again.
        contested,  // A process elsewhere is present as this node. It may be dead.
    };
    // Takes the seat and the presence where that is due. Throws Expelled.
    Result maintain(const Live& live);
    // After `present`: writes the status if etcd's differs.
    void publish(const Live& live);
    // False if the lease has just been found lapsed.
    bool renew();
    void give_up(Etcd& etcd);

    // Throws Error until it is seated, and from `suspend` until `maintain` has found all well.
    Warrant warrant() const;
    void suspend(std::string reason);

private:
    Result take(const Live& live);
    Expelled rival() const;

    Context& context_;
    const uint32_t node_;
    const uint64_t process_;
    uint64_t seated_at_ = 0;  // A revision.
    std::optional<Deadline> rival_must_lapse_by_;
    Deadline last_contested_{};

    mutable std::mutex mutex_;
    Status status_;
    Warrant warrant_;
    std::string suspension_ = "this node has yet to reach etcd";
};

}  // namespace svc::cluster
