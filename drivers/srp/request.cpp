#include "drivers/srp/request.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "drivers/srp/channel.h"

namespace svc::srp {
namespace {

using Function = scsi::TaskManagement::Function;
using Result = scsi::TaskManagement::Result;

scsi::TaskAttribute to_attribute(uint8_t field) {
    switch (field & 0x07) {
        case 1: return scsi::TaskAttribute::head_of_queue;
        case 2: return scsi::TaskAttribute::ordered;
        case 4: return scsi::TaskAttribute::aca;
        default: return scsi::TaskAttribute::simple;
    }
}

std::optional<Function> to_function(uint8_t field) {
    switch (field) {
        case 0x01: return Function::abort_task;
        case 0x02: return Function::abort_task_set;
        case 0x04: return Function::clear_task_set;
        case 0x08: return Function::lun_reset;
        case 0x40: return Function::clear_aca;
        default: return std::nullopt;
    }
}

ManagementCode to_code(Result result) {
    if (result == Result::rejected) return ManagementCode::unsupported;
    return result == Result::no_such_lun ? ManagementCode::failed : ManagementCode::complete;
}

// Returns the flag that goes with the residual, if there is one.
uint8_t set_residual(Be32& residual, uint32_t offered, uint32_t wanted, uint8_t overrun, uint8_t underrun) {
    if (wanted == offered) return 0;
    residual.set(std::max(wanted, offered) - std::min(wanted, offered));
    return wanted > offered ? overrun : underrun;
}

}  // namespace

void Request::fire(Event event) { machine_.fire(channel_->shard(), event); }

const char* Request::start_command(Channel& channel, std::span<const std::byte> message) {
    const auto command = read_struct<Command>(message);
    if (!command || message.size() < command->descriptor_offset()) return "a command ends inside its CDB";
    if (const char* fault = table_.load(channel, *command, message)) {
        table_.release();
        return fault;
    }
    channel_ = &channel;
    tag = command->tag.get();
    lun = command->lun.get();
    attribute = to_attribute(command->attribute);
    cdb = {};
    std::ranges::copy(command->cdb, cdb.begin());
    if (const size_t extra = std::min(command->extra_cdb_bytes(), cdb.size() - command->cdb.size()))
        std::memcpy(&cdb[command->cdb.size()], &message[sizeof(Command)], extra);
    out_bytes = command->kinds >> 4 ? table_.total_bytes() : 0;
    in_bytes = table_.total_bytes() - out_bytes;
    next_offset_ = 0;

    ++channel.counters().commands;
    fire(Event::command);
    channel.nexus().submit(*this);
    if (machine_.in(State::active) || machine_.in(State::data_wait)) table_.leave_receive_buffer();
    return nullptr;
}

void Request::receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    if (!table_.is_immediate()) return send(offset, data, done);  // The descriptor decides the direction.
    fire(Event::transfer);
    moved_ = done;
    begin_transfer(offset, data);
    table_.take_immediate(std::exchange(unmoved_, {}));
    channel_->shard().run_queue().sched_async(wait_, [this] { on_moved(true); });
}

void Request::send(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    fire(Event::transfer);
    moved_ = done;
    begin_transfer(offset, data);
    move_data();
}

void Request::respond(const scsi::Response& response) {
    using namespace response_flag;
    fire(Event::respond);
    begin_reply(response.sense);
    ResponseHeader& fixed = reply_.fixed;
    fixed.status = response.status;
    fixed.sense_bytes.set(static_cast<uint32_t>(response.sense.size()));
    fixed.flags =
        (response.sense.empty() ? 0 : has_sense) |
        set_residual(fixed.out_residual, out_bytes, response.wanted_out_bytes, out_overrun, out_underrun) |
        set_residual(fixed.in_residual, in_bytes, response.wanted_in_bytes, in_overrun, in_underrun);
    unmoved_ = {};
    if (response.data.size > 0) begin_transfer(response.data_offset, response.data);
    move_data();
}

void Request::begin_transfer(uint32_t offset, PageSpan data) {
    ASSERT(offset == next_offset_ && data.size <= table_.total_bytes() - offset);
    next_offset_ += data.size;
    unmoved_ = data;
}

// One step: a window of descriptors, or the data that they cover, with the status behind the last of it.
void Request::move_data() {
    const auto done = [this](bool succeeded) { on_moved(succeeded); };
    if (table_.should_fetch(unmoved_.size)) return table_.fetch(dma_, done);
    rdma::Work& work = dma_.prepare(out_bytes > 0 ? rdma::Direction::from_host : rdma::Direction::to_host);
    if (unmoved_.size > 0) table_.take(unmoved_, work);
    if (unmoved_.size == 0 && machine_.in(State::status_wait)) work.message = reply();
    dma_.start_prepared(channel_->connection(), done);
}

void Request::on_moved(bool succeeded) {
    if (succeeded && unmoved_.size > 0) return move_data();
    if (machine_.in(State::status_wait)) return retire();
    fire(Event::moved);
    moved_(succeeded);
}

void Request::begin_reply(std::span<const std::byte> detail) {
    ASSERT(detail.size() <= reply_.detail.size());
    channel_->credits().on_answered();
    // In place: a copy of fields that were just stored would stall until they reach the processor's cache.
    reply_.fixed = {};
    Header& header = reply_.fixed.header;
    header.type = Type::response;
    header.value.set(channel_->credits().grant());
    header.tag.set(tag);
    std::ranges::copy(detail, reply_.detail.begin());
    reply_bytes_ = static_cast<uint32_t>(sizeof reply_.fixed + detail.size());
}

void Request::drop() {
    fire(Event::drop);
    ++channel_->counters().aborted;
    channel_->credits().on_answered();
    channel_->shard().run_queue().sched_async(wait_, [this] { retire(); });
}

void Request::retire() {
    channel_->nexus().retire(*this);
    table_.release();
    if (aborting_)
        fire(Event::hold);
    else
        free(Event::retire);
}

void Request::abort() {
    if (!machine_.in(State::active) && !machine_.in(State::data_wait)) return;
    aborting_ = true;
    management_ = {.function = Function::abort_task, .lun = lun, .victim_tag = tag, .done = [this] {
                       aborting_ = false;
                       if (machine_.in(State::abort_wait)) free(Event::aborted);
                   }};
    channel_->nexus().manage(management_);
}

const char* Request::start_management(Channel& channel, std::span<const std::byte> message) {
    const auto request = read_struct<TaskManagementRequest>(message);
    if (!request) return "a task management request is too short";
    channel_ = &channel;
    tag = request->header.tag.get();
    ++channel.counters().task_management;
    channel.begin_management();
    fire(Event::manage);
    if (const auto function = to_function(request->function)) {
        management_ = {.function = *function,
                       .lun = request->lun.get(),
                       .victim_tag = request->victim_tag.get(),
                       .done = [this] { answer(to_code(management_.result)); }};
        channel.nexus().manage(management_);
    } else {
        answer(ManagementCode::unsupported);
    }
    return nullptr;
}

void Request::answer(ManagementCode code) {
    fire(Event::answer);
    channel_->end_management();
    Be32 field{};
    field.set(static_cast<uint8_t>(code));
    begin_reply(bytes_of(field));
    reply_.fixed.flags = response_flag::has_code;
    reply_.fixed.code_bytes.set(sizeof field);
    dma_.start(channel_->connection(), {.message = reply()}, [this](bool) { free(Event::sent); });
}

void Request::free(Event event) {
    fire(event);
    channel_->free(*this);
}

}  // namespace svc::srp
