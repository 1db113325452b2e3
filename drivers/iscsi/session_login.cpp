// From a connection's first PDU to the full feature phase.
#include <bit>

#include "core/log.h"
#include "drivers/iscsi/session.h"

namespace svc::iscsi {
namespace {

// Whatever length it has agreed to, Linux posts buffers no larger than this once it has logged in.
constexpr uint32_t iser_host_segment_bytes = 128;

}  // namespace

void Session::on_login() {
    numbers_.start_at(request_.sn.get());
    connection_id_ = std::bit_cast<LoginHeader>(request_).connection_id.get();
    table_.note_progress(*this);
    if (const auto refusal = login_.take(request_, request_data_)) return refuse_login(*refusal);
    if (!login_.complete()) return send(login_.reply_header(0), login_.reply_text());
    if (login_.discovery()) return complete_login(Event::discover);

    seat_ = table_.claim(login_.initiator(), endpoints_.group, *this);
    if (seat_ == nullptr)
        return refuse_login({LoginStatus::out_of_resources, "it has too many sessions, or the node has"});
    fire(Event::authorized);
    if (seat_->turn.sched_wait(wait_, [this] { open_nexus(); })) open_nexus();
}

void Session::refuse_login(const Refusal& refusal) {
    part_with(login_.refusal_header(refusal.status), refusal.reason);
}

void Session::open_nexus() {
    nexus_ = table_.target().open_nexus(login_.initiator(), endpoints_.group.port,
                                        [this] { close("it was removed from its host, replaced or reset"); });
    if (nexus_ == nullptr) return refuse_login({LoginStatus::forbidden, "no host has this name any more"});
    // Asked only now, so that it covers every nexus that was opened before this one.
    if (table_.is_claimed_elsewhere(*seat_)) return await_older_nexus();
    begin_serving();
}

// The host takes the login's answer for the end of its old commands, and may then overwrite their blocks by
// another path. The target answers no request before those commands have ended, so any query will do.
void Session::await_older_nexus() {
    Management& query = managements_.emplace_back();
    query.function = scsi::TaskManagement::Function::query_task_set;
    query.done = [this] {
        const bool replaced = managements_.front().result == scsi::TaskManagement::Result::rejected;
        managements_.clear();
        if (replaced) return close("it logged in again");
        if (machine_.in(State::reinstating)) begin_serving();
    };
    nexus_->manage(query);
}

void Session::begin_serving() {
    complete_login(Event::nexus_opened);
    log::info("iscsi: {} at {} logged in over {}, on shard {}", login_.initiator().name,
              endpoints_.peer.text(), parameters_.rdma_extensions ? "iSER" : "TCP", table_.shard_number);
}

void Session::complete_login(Event event) {
    fire(event);
    parameters_ = login_.parameters();
    if (parameters_.rdma_extensions && !login_.discovery())
        parameters_.send_segment_bytes = iser_host_segment_bytes;
    max_segment_bytes_ = max_receive_segment_bytes(endpoints_.group.transport);
    send(login_.reply_header(table_.next_handle()), login_.reply_text());
    mover_->enter_full_feature(parameters_);
}

}  // namespace svc::iscsi
