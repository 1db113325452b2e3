// How an execution pays its throttles, and is counted when it ends.
#include <utility>

#include "drivers/scsi/inventory.h"

namespace svc::scsi {

// False: `resume` is run later. Each read and write of a copy is a command of its own, as if the host had
// sent it.
bool Execution::pay(const Path& path, uint32_t bytes, Callback resume) {
    toll_.commands = !std::exchange(has_paid_, true) || copying_ ? 1 : 0;
    toll_.bytes = bytes;
    return path.turnstile->pass(toll_, wait_, resume);
}

void Execution::count(bool succeeded) {
    const Nanos latency = inventory_.shard.now() - began_at_;
    // A refusal or a unit attention says nothing about the disk.
    const bool failed = !succeeded && (block_bytes_ > 0 || io_.status != Status::ok);
    for (Meter* const meter : {&disk_->meter, &nexus_->host_meter, &nexus_->port_meter}) {
        if (failed) {
            ++meter->errors;
        } else if (block_bytes_ == 0) {
            ++meter->others;
        } else if (has_written_) {
            meter->writes.add(block_bytes_, latency);
        } else {
            meter->reads.add(block_bytes_, latency);
            meter->read_hits += has_missed_ ? 0 : 1;
        }
        if (toll_.delay == 0) continue;
        ++meter->throttled;
        meter->throttled_time += static_cast<uint64_t>(toll_.delay);
    }
}

}  // namespace svc::scsi
