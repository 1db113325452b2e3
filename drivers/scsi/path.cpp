#include "drivers/scsi/path.h"

#include <utility>

#include "drivers/scsi/pair.h"

namespace svc::scsi {

Path::Path(RunQueue& run_queue, ItNexus& owner, uint32_t number, Disk& mapped)
    : nexus(owner), disk(mapped), lun(number), page_share(run_queue, whole_page_share) {
    if (!nexus.is_proxy) raise(Attention::power_on_or_reset);
    disk.attach(*this);
    nexus.inventory().throttling.equip(*this);
}

Path::~Path() {
    detour.reset();
    for (Execution& execution : executions) execution.forget_path();
    disk.detach(*this);
}

void Path::raise(Attention attention) {
    if (nexus.is_proxy && !disk.owned) return;
    attentions.raise(attention);
    if (nexus.is_proxy) nexus.inventory().pair->tell_attention(*this, attention);
}

uint32_t Path::lend_attentions() {
    if (!attentions.any() && nexus.luns_changed.take()) raise(Attention::luns_changed);
    return attentions.bits() & ~std::exchange(lent_attentions, attentions.bits());
}

void Path::take_back_attentions(uint32_t bits, bool reported) {
    lent_attentions &= ~bits;
    if (reported) attentions.remove(bits);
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
