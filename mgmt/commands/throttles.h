// What the vdisk commands need of throttles.
#pragma once

#include "mgmt/job.h"

namespace svc::mgmt {

inline constexpr Option rate_option{"rate", "N",
                                    "Limit it to this many commands a second; 0 lifts that limit."};
inline constexpr Option unitmb_option{"unitmb", "", "-rate is the limit on MiB a second instead."};

// Makes, changes or removes the vdisk's throttle, if -rate was given. Do not wait before the commit.
void apply_rate(Job& job, const Vdisk& vdisk, const Arguments& arguments, Transaction& transaction);
// They are empty for null.
void add_throttle_fields(Row& row, const Throttle* throttle);

}  // namespace svc::mgmt
