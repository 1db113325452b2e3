// A node's copy of the cluster's configuration, in its own store, and what management has yet to take of it.
// One thread at a time may write; any may read.
#pragma once

#include <mutex>

#include "mgmt/cluster/cluster.h"
#include "mgmt/cluster/layout.h"

namespace svc::cluster {

// Makes `changes` over `records`. Of a `whole` configuration, what they erase is left out.
void overlay(Records& records, const Changes& changes, bool whole);

class LocalCopy {
public:
    LocalCopy(mgmt::Store& store, std::vector<std::string_view> kinds);

    // Its token is 0 if the node has never applied to a cluster.
    Membership membership() const;
    Records load() const;
    // Throws Error unless all are of shared kinds.
    void check_kinds(const Records& records) const;

    // Each is all or nothing, and throws Error.
    void save(const Membership& membership);
    void save_own(const Membership& membership, const Changes& changes);
    void save_others(const Membership& membership, Records records, bool whole);
    void forget_membership();

    std::optional<Update> take_update();
    uint64_t taken_sequence() const;

private:
    void write(const Membership& membership, Changes changes);
    std::string_view shared_kind(const std::string& kind) const;
    Changes to_changes(const Records& records) const;
    Records difference_to(Records whole) const;

    mgmt::Store& store_;
    const std::vector<std::string_view> kinds_;

    mutable std::mutex mutex_;
    Membership membership_;
    uint64_t taken_sequence_ = 0;
    Records untaken_;
};

}  // namespace svc::cluster
