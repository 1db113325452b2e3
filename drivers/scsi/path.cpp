#include "drivers/scsi/path.h"

namespace svc::scsi {

Path::Path(RunQueue& run_queue, ItNexus& owner, uint32_t number, Disk& mapped)
    : nexus(owner), disk(mapped), lun(number), page_share(run_queue, whole_page_share) {
    attentions.raise(Attention::power_on_or_reset);
    disk.attach(*this);
}

Path::~Path() {
    for (Execution& execution : executions) execution.forget_path();
    disk.detach(*this);
}

void Path::leave(Execution& execution) {
    if (execution.ListLink<Dormant>::linked()) {
        dormant_.remove(execution);
    } else {
        --enabled_;
        barriers_ -= execution.attribute() != TaskAttribute::simple;
    }
    while (!dormant_.empty() && try_to_enable(dormant_.front())) dormant_.pop_front().wake();
}

}  // namespace svc::scsi
