#include "drivers/scsi/detour.h"

#include "drivers/scsi/pair.h"

namespace svc::scsi {

namespace {

// While each node takes the other for the owner.
constexpr Nanos bounce_pause = 10 * millisecond;

}  // namespace

Detour::Detour(Pair& pair, Path& owner)
    : path(owner), share(pair.shard.run_queue(), pair.path_share_pages()), pair_(pair), pause_(pair.shard) {}

Detour::~Detour() {
    for (Errand& errand : errands_) errand.forget_detour();
}

void Detour::submit(Errand& errand, Task& task) {
    errand.begin(*this, task, ++last_number_);
    errands_.push_back(errand);
    line_.push_back(errand);
    advance();
    if (task.record.errand != nullptr) errand.limit_wait();
}

void Detour::wake() {
    if (line_.empty() && lost == 0) return;
    wait_cancel(wait_);
    pair_.shard.run_queue().sched_async(wait_, [this] { advance(); });
}

void Detour::reroute() {
    pause_.cancel();
    wake();
}

Detour::Way Detour::way() const {
    const Route route = path.disk.route;
    if (path.nexus.is_proxy && (bouncing_ || route == Route::partner || route == Route::unavailable))
        return Way::back;
    if (route == Route::unavailable) return Way::nowhere;
    if (route == Route::partner && pair_.partner.present()) return Way::partner;
    return path.disk.serves() && pair_.lease.valid() ? Way::here : Way::wait;
}

bool Detour::may_send() const { return way() == Way::partner && !bouncing_ && !pause_.running(); }

void Detour::put_back(Errand& errand) {
    for (Errand& later : line_)
        if (later.number() > errand.number()) return errand.ListLink<InLine>::link_before(later);
    line_.push_back(errand);
}

void Detour::note_bounce() {
    bouncing_ = true;
    path.lent_attentions = 0;
    pause_.start(bounce_pause, [this] { wake(); });
}

void Detour::stop_bouncing() { bouncing_ = false; }

void Detour::advance() {
    const Way now = way();
    if (lost > 0 && (now == Way::here || now == Way::partner))
        for (Errand& errand : errands_) errand.settle_if_lost();
    if (!path.nexus.is_proxy && away == 0 && fetching == 0) bouncing_ = false;
    while (!line_.empty() && advance_first(now)) {
    }
    wait_cancel(wait_);
    if (now == Way::wait && (!line_.empty() || lost > 0)) pair_.await_change(wait_, [this] { advance(); });
}

// False if it has to stay.
bool Detour::advance_first(Way way) {
    Errand& first = line_.front();
    switch (way) {
        case Way::wait: return false;
        case Way::here:
            if (away > 0 || fetching > 0) return false;
            first.run_here();
            break;
        case Way::partner:
            if (!may_send() || (first.is_ordered() && fetching > 0) || !first.take_buffer()) return false;
            first.depart();
            break;
        case Way::back:
            bouncing_ = true;
            first.bounce();
            break;
        case Way::nowhere: first.refuse(); break;
    }
    return true;
}

}  // namespace svc::scsi
