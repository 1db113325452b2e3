#include "mgmt/group/claim.h"

#include "mgmt/group/grants.h"

namespace svc::group {
namespace {

Condition true_condition(const Claimant& claimant, const ListedCache& listed) {
    if (listed.cache == claimant.cache) return claimant.damaged ? Condition::damaged : Condition::current;
    return std::min(listed.condition, Condition::lost);
}

// A partner that still serves goes on once its grants have run out. It should win, as hosts are using it.
Nanos head_start(const View& view) {
    const Nanos lease = view.record.lease;
    return outlasting(lease) + (view.partner_present ? lease / 2 + 250 * millisecond : 0);
}

}  // namespace

Claim weigh_claim(const Claimant& claimant, const View& view) {
    const Record& record = view.record;
    const ListedCache* const own = record.find(claimant.node);
    const ListedCache* const other = record.find(partner_of(claimant.node));
    const Condition condition = own != nullptr ? true_condition(claimant, *own) : Condition::abandoned;
    Claim claim{.cache_counts = !record.drained && condition >= Condition::damaged};

    if (own != nullptr && other != nullptr && own->condition != condition) {
        claim.step = Claim::Step::confess;
        claim.record = record;
        for (ListedCache& listed : claim.record.caches)
            if (listed.node == claimant.node) listed.condition = condition;
    } else if (other != nullptr && !record.drained && other->condition > condition) {
        claim.obstacle = "its partner's cache may hold writes that the back end lacks";
    } else if (own == nullptr && other != nullptr && view.partner_present) {
        claim.obstacle = "its partner has yet to let it in";
    } else if (own != nullptr && other != nullptr && claimant.waited < head_start(view)) {
        claim.obstacle = "its partner may still hold a lease";
        claim.delay = head_start(view) - claimant.waited;
    } else {
        claim.step = Claim::Step::go_on;
        claim.writes_lost = !record.drained && !claim.cache_counts;
        // A node that is listed alone renews its lease by reading the record. An abandoned one of our own id
        // may be another machine.
        claim.contested = record.contested || (record.caches.size() == 1 &&
                                               (own == nullptr || own->condition == Condition::abandoned));
    }
    return claim;
}

}  // namespace svc::group
