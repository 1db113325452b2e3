#include "mgmt/cluster/compactor.h"

#include "core/log.h"

namespace svc::cluster {
namespace {

// Twice as many of the largest writes must fit in etcd's quota of 2 GiB.
constexpr uint64_t kept_revisions = 500;

}  // namespace

void Compactor::note_revision(uint64_t revision) {
    if (revision < considered_ + 2 * kept_revisions) return;
    considered_ = revision - kept_revisions;
    if (!has_other_users()) return etcd_.compact(considered_);
    if (!std::exchange(has_warned_, true))
        log::info(
            "etcd has keys outside {}, so svcnode leaves its history alone; run it with "
            "--auto-compaction-retention",
            Keys::all_clusters);
}

bool Compactor::has_other_users() {
    const std::string lowest(1, '\0');  // As an end, it means that there is none.
    Txn txn{.then = {Operation::get(lowest, Keys::all_clusters, 1),
                     Operation::get(end_of(Keys::all_clusters), lowest, 1)}};
    for (Operation& get : txn.then) get.keys_only = true;
    return !etcd_.run(txn).found.empty();
}

}  // namespace svc::cluster
