// What the parts of a `Cluster` share.
#pragma once

#include "mgmt/cluster/config_log.h"
#include "mgmt/cluster/local_copy.h"

namespace svc::cluster {

struct Context {
    Context(const mgmt::Settings& given, mgmt::Store& store, std::vector<std::string_view> kinds)
        : settings(given), keys(given.system_name), endpoints(given.etcd), copy(store, std::move(kinds)) {}

    const mgmt::Settings settings;
    const Keys keys;
    Endpoints endpoints;
    Etcd etcd{endpoints};
    ConfigLog log{etcd, keys};
    LocalCopy copy;
};

}  // namespace svc::cluster
