// The layers' records in words, for a seed's story.
#pragma once

#include <string>

#include "vdisk/findings.h"
#include "vdisk/plan.h"

namespace svc::sim {

std::string describe(const vdisk::Plan& plan);
std::string describe(const vdisk::FlashPlan& flash);
std::string describe(const vdisk::Findings& found);
std::string describe(const vdisk::Marks& marks);

}  // namespace svc::sim
