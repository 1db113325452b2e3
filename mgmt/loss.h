// What the loss of cached writes does to the configuration.
#pragma once

#include "mgmt/configuration.h"
#include "mgmt/group/environment.h"

namespace svc::mgmt {

// Marks the group's vdisks corrupt, as far as the loss says.
Transaction loss_in(const Configuration& config, uint32_t io_group, const group::Loss& loss);
// For the event that a whole cache is gone.
std::string loss_text(bool vdisks_offline);

}  // namespace svc::mgmt
