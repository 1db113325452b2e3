// What one node exports. It asks neither etcd nor another node, so a scrape works whatever has failed.
#pragma once

#include "mgmt/metrics/exposition.h"

namespace svc::mgmt {

class Job;
struct Mdisk;

// Unmanaged ones are nobody's worry.
std::vector<const Mdisk*> pooled_mdisks(const Job& job);

// Other commands run during each.
void add_state_metrics(Exposition& page, Job& job);
void add_traffic_metrics(Exposition& page, Job& job);

}  // namespace svc::mgmt
