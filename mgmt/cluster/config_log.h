// The configuration in etcd: a log of commits, whose first entry holds it whole. Nothing here needs etcd's
// own history, so that may be compacted at any time.
#pragma once

#include "mgmt/cluster/layout.h"

namespace svc::cluster {

class ConfigLog {
public:
    ConfigLog(Etcd& etcd, const Keys& keys) : etcd_(etcd), keys_(keys) {}

    // The entries have come to outweigh the configuration, so the next should hold it whole.
    static bool is_long(const Position& head);

    struct Staged {
        Position position;
        Txn txn;  // Makes the commit. More may be added to it.
    };
    // Uploads what one request cannot carry, where no reader looks yet. `conditions` must fail once the
    // commit is made; the result is nothing if they fail already.
    std::optional<Staged> stage(const Position& previous, const Records& records, bool whole,
                                const std::vector<Condition>& conditions);

    struct Span {
        Position position;
        bool whole = false;
        Records records;
    };
    // All after `from`, which must be behind the head. Nothing if the log does not descend from it.
    std::optional<Span> read_after(const Position& from);

private:
    // False if it has been replaced meanwhile.
    bool fetch_parts(Entry& entry);

    Etcd& etcd_;
    const Keys& keys_;
};

}  // namespace svc::cluster
