// Each stops the process if it fails.
#pragma once

namespace svc::test {

void rings_keep_their_order_as_they_grow_and_wrap();
void a_job_wakes_a_sleeping_shard();
void hosts_on_every_shard_read_what_they_wrote();

}  // namespace svc::test
