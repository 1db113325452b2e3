// One of two systems: a site, its side of a replicated group, and what has been promised of that side.
#pragma once

#include "tests/sim/remote_hosts.h"
#include "tests/sim/trial.h"

namespace svc::sim {

class RemoteSystem {
public:
    using Role = vdisk::Replica::Role;

    // What a secondary was to show when it was opened, or copied.
    struct Promise {
        std::optional<Nanos> own_since;  // No update had replaced what it held as a primary, or while idle.
        Nanos drained = 0;               // Its `freeze_time`.
        Nanos earliest = 0;
        Nanos latest = Timeline::forever;
    };

    static constexpr uint64_t set = uint64_t{1} << 63;

    RemoteSystem(uint64_t its_id, const Plan& plan, const std::string& folder);

    // Makes the story this system's.
    RemoteSystem& enter();
    const vdisk::Catalog& catalog() const { return site.management.catalog(); }
    const vdisk::Replica& replica() const { return catalog().plan(vdisks[0]).replica; }
    bool any_replica(const std::function<bool(const vdisk::Replica&)>& condition) const;
    // False if it is refused.
    bool change(std::string_view what, const std::function<void(vdisk::Draft&)>& steps);
    // The same, and the vdisks that it ties to the group get the group's preferred node.
    bool tie(std::string_view what, const std::function<void(vdisk::Draft&)>& steps);
    // With any layers. 0 if there is no room.
    uint64_t create_like(uint64_t vdisk);

    // These let the world run. A command returns once each node that is up has its change.
    void await(const char* what, const std::function<bool()>& condition);
    void await_nodes();
    void silence_hosts();
    void replicate(Role role, uint32_t cycle_seconds);
    void edit(std::string_view what, const std::function<void(vdisk::Replica&)>& how);
    void become_secondary();
    // A secondary that `steps` makes anything else is read and checked, and then hosts may write.
    bool open(std::string_view what, const std::function<void(vdisk::Draft&)>& steps, Nanos earliest = 0);
    bool grow(uint32_t member, uint32_t sectors);

    Promise promise() const;
    void check(const Image& image, const Promise& promise, const char* what) const;
    // The primary's owner has said so, under the present plans.
    bool is_level() const { return level_version_ >= role_version_; }
    std::string describe();

    const uint64_t id;
    Trial trial;
    Site& site = trial.site;
    std::vector<uint64_t> vdisks;  // By member.
    Timeline timeline;
    RemoteHosts hosts{site, vdisks, timeline};
    RemoteSystem* other = nullptr;
    Nanos reported = 0;         // As a primary, it has said that the other has all writes from before this.
    bool has_streamed = false;  // It has had a synchronous relationship.

private:
    void watch();
    void take_report(Node& node);
    void note_loss(uint64_t vdisk, bool went_offline);

    Nanos secondary_since_ = 0;
    int64_t own_freeze_time_ = 0;
    Nanos lost_at_ = 0;  // When it last lost its caches.
    size_t role_version_ = 1;
    size_t level_version_ = 0;
};

}  // namespace svc::sim
