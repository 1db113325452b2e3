#include "drivers/scsi/partner.h"

namespace svc::scsi {

Partner::Partner(Shard& shard, Link& link, Lease& lease, Nanos patience, Callback decided)
    : shard_(shard),
      link_(link),
      lease_(lease),
      patience_(patience),
      decided_(decided),
      doubt_timer_(shard) {}

void Partner::open() {
    decide();
    machine_.fire(shard_, PartnerTable::Event::open);
    ++session_;
}

void Partner::close() {
    machine_.fire(shard_, PartnerTable::Event::close);
    std::erase_if(requests_, [](const auto& entry) { return entry.second.until == Until::closed; });
    lease_.await_renewal(renewal_, [this] { decide(); });
    doubt_timer_.start(patience_, [this] { decide(); });
}

void Partner::decide() {
    if (!in_doubt()) return;
    machine_.fire(shard_, PartnerTable::Event::decide);
    wait_cancel(renewal_);
    doubt_timer_.cancel();
    requests_.clear();
    decided_();
}

uint64_t Partner::ask(const Completion& completion, Until until) {
    ++last_request_;
    if (present() || (in_doubt() && until == Until::decided)) requests_[last_request_] = {completion, until};
    return last_request_;
}

void Partner::confirm(const Completion& completion) {
    send(wire::Request{wire::Type::sync, wire::le64(ask(completion))});
}

}  // namespace svc::scsi
