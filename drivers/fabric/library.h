// libfabric is loaded on first use. Debian's build brings in libinfinipath, whose constructor calibrates a
// clock for 0.2 s: linking it would add that to every svcctl command and to a single node's start.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>
#include <string_view>

namespace svc::fabric {

// The rest of the API is inline, and goes through the objects that these make.
struct Library {
    decltype(&fi_getinfo) getinfo;
    decltype(&fi_dupinfo) dupinfo;
    decltype(&fi_freeinfo) freeinfo;
    decltype(&fi_fabric) fabric;
    decltype(&fi_strerror) strerror;
};

// For any thread. Throws Error.
const Library& library();

// Throws Error if `result` is one of libfabric's.
void check(ssize_t result, std::string_view what);

// libfabric opens its sockets without FD_CLOEXEC and does not say which they are. After a re-execution they
// would hold the port, and hide the end of the connection from the partner.
void close_all_descriptors_on_exec();

struct Release {
    void operator()(fi_info* info) const { library().freeinfo(info); }
    void operator()(auto* object) const { fi_close(&object->fid); }
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

}  // namespace svc::fabric
