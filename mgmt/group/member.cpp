#include "mgmt/group/member.h"

#include "cache/cache.h"
#include "mgmt/group/membership.h"

namespace svc::group {

class Member::Parts {
public:
    Parts(const Surroundings& surroundings, const Options& settings, States stored)
        : around(surroundings),
          options(settings),
          states(around.shard, around.link, around.local_states, std::move(stored)) {}

    const Surroundings around;
    const Options options;
    SavedStates states;
    std::unique_ptr<scsi::Router> router;
    std::unique_ptr<Ownership> ownership;
    std::unique_ptr<Membership> membership;
};

Member::Member(const Surroundings& surroundings, const Options& options, States stored)
    : parts_(std::make_unique<Parts>(surroundings, options, std::move(stored))) {}

Member::~Member() = default;

void Member::attach(scsi::Server& server) {
    Parts& parts = *parts_;
    const Surroundings& around = parts.around;
    // Longer than a takeover, which may wait out two leases, and by default well within a host's timeout.
    const scsi::Router::Options routing{.node = parts.options.node,
                                        .partner = partner_of(parts.options.node),
                                        .patience = 2 * parts.options.lease + 4 * second};
    parts.states.attach(server);
    parts.router = std::make_unique<scsi::Router>(around.shard, server, around.link, around.lease,
                                                  around.cache.forward_buffers(), routing);
    parts.ownership =
        std::make_unique<Ownership>(around, parts.options.node, server, *parts.router, parts.states);
    parts.membership =
        std::make_unique<Membership>(around, parts.options, *parts.router, parts.states, *parts.ownership);
}

scsi::StateStore& Member::states() { return parts_->states; }
scsi::Target& Member::target() { return *parts_->router; }
void Member::start() { parts_->membership->start(); }

void Member::add_vdisk(VdiskConfig config) { parts_->ownership->add(std::move(config)); }
void Member::set_preferred_node(uint64_t serial, uint32_t node) {
    parts_->ownership->set_preferred_node(serial, node);
}
void Member::retire_vdisk(uint64_t serial, bool keep_data) { parts_->ownership->retire(serial, keep_data); }
void Member::remove_vdisk(uint64_t serial, std::function<void()> done) {
    parts_->ownership->remove(serial, std::move(done));
}

std::vector<std::byte> Member::marks_of(uint64_t serial) const { return parts_->states.marks_of(serial); }
void Member::save_marks(uint64_t serial, std::vector<std::byte> marks, CallbackOf<bool> done) {
    parts_->states.save_marks(serial, std::move(marks), done);
}

void Member::hand_over(std::function<void()> done) { parts_->membership->hand_over(std::move(done)); }
void Member::leave(std::function<void(bool)> done) { parts_->membership->leave(std::move(done)); }

Standing Member::standing() const { return parts_->membership->standing(); }
std::string_view Member::detail() const { return parts_->membership->detail(); }
bool Member::paired() const { return parts_->membership->paired(); }
uint32_t Member::owner_of(uint64_t serial) const { return parts_->ownership->owner_of(serial); }

}  // namespace svc::group
