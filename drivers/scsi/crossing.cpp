#include "drivers/scsi/crossing.h"

#include <memory>

namespace svc::scsi {

void Crossing::submit(Task& task, Berth& berth, const bool& login_closed) {
    task_ = &task;
    login_closed_ = &login_closed;
    task.record.crossing = this;
    std::construct_at(&parcel_.command,
                      Command{task.tag, task.lun, task.cdb, task.in_bytes, task.out_bytes, task.attribute});
    to_home_.send([this, &berth] { stand_in_.begin(berth); });
}

void Crossing::retire() {
    task_->record.crossing = nullptr;
    to_home_.send([this] { stand_in_.retire(); });
    lane_.give_back(*this);
}

void Crossing::transfer(void (Task::*move)(uint32_t, PageSpan, CallbackOf<bool>)) {
    if (*login_closed_) return finish_transfer(false);
    transferring_ = true;
    const Response& wanted = parcel_.reply.response;
    (task_->*move)(wanted.data_offset, wanted.data, [this](bool moved) { finish_transfer(moved); });
}

void Crossing::finish_transfer(bool moved) {
    transferring_ = false;
    to_home_.send([this, moved] { stand_in_.finish_transfer(moved); });
}

void Crossing::respond() {
    if (*login_closed_) return drop();
    task_->respond(parcel_.reply.response);
}

// The transfer's end may be on its way to the home already.
void Crossing::cancel_transfer() {
    if (transferring_) task_->cancel_transfer();
}

void Crossing::StandIn::begin(Berth& berth) {
    const Command& command = crossing_.parcel_.command;
    tag = command.tag;
    lun = command.lun;
    cdb = command.cdb;
    attribute = command.attribute;
    in_bytes = command.in_bytes;
    out_bytes = command.out_bytes;
    berth_ = &berth;
    berth.submit(*this);
}

void Crossing::StandIn::pack(const Response& response) {
    Reply& reply = *std::construct_at(&crossing_.parcel_.reply, Reply{response});
    if (response.data.size == 0 || response.data.page_count() > 1) return;
    reply.only_page = response.data.pages[0];
    reply.response.data.pages = &reply.only_page;
}

void Crossing::StandIn::receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    done_ = done;
    pack({.data_offset = offset, .data = data});
    tell_gate<&Crossing::receive>();
}

void Crossing::StandIn::send(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    done_ = done;
    pack({.data_offset = offset, .data = data});
    tell_gate<&Crossing::send>();
}

void Crossing::StandIn::respond(const Response& response) {
    pack(response);
    tell_gate<&Crossing::respond>();
}

void Crossing::StandIn::cancel_transfer() { tell_gate<&Crossing::cancel_transfer>(); }

void Crossing::StandIn::drop() { tell_gate<&Crossing::drop>(); }

}  // namespace svc::scsi
