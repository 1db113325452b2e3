// Tells a single node whose database is outdated. Counts alone cannot, as each start adds changes, so the
// database records each run that it has seen, and how many changes it had when that run was over.
#pragma once

#include "mgmt/rescue/format.h"

namespace svc::mgmt::rescue {

class Ancestry {
public:
    // Records the new run, which begins with that many changes. Throws Error.
    Ancestry(Store& store, uint64_t run, uint64_t changes);

    // The database has all that this frame, of an earlier run, speaks of.
    bool includes(const Tag& frame) const;

private:
    std::map<uint64_t, uint64_t> ends_;  // By run.
};

}  // namespace svc::mgmt::rescue
