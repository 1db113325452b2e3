// How whoever decides which node serves a vdisk tells the layers under its cache. Calls are made on their
// shard.
#pragma once

#include <cstdint>
#include <set>

#include "core/callback.h"

namespace svc::vdisk {

class Custody {
public:
    // This node has the vdisk, and its marks are read. Claim all that change hands together before any of
    // them sees a request.
    virtual void claim() = 0;
    // Its cache has adopted its dirty pages, so background work may run.
    virtual void activate() = 0;
    // Once its cache is idle. `done` runs from the run queue when nothing that it began is in flight. It may
    // be activated again. One call at a time.
    virtual void deactivate(Callback done) = 0;
    // Once all its family that is here is deactivated: forgets all that was read, as another node may now
    // change it.
    virtual void yield() = 0;

    // The next owner must have a plan that is at least this new.
    virtual uint64_t revision() const = 0;
    // The vdisks that must change hands with it, itself included.
    virtual std::set<uint64_t> family() const = 0;

protected:
    ~Custody() = default;
};

}  // namespace svc::vdisk
