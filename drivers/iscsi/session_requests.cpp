// Pings, text, logout and task management. These are rare, so they may allocate.
#include <algorithm>
#include <bit>
#include <utility>

#include "drivers/iscsi/session.h"

namespace svc::iscsi {
namespace {

using Function = scsi::TaskManagement::Function;
using Result = scsi::TaskManagement::Result;

constexpr uint8_t function_bits = 0x7f;
constexpr uint32_t text_tag = 1;

enum class LogoutReason : uint8_t { close_session, close_connection, recover_connection };
enum class LogoutResponse : uint8_t { closed, no_such_connection, no_recovery };

enum class TaskResponse : uint8_t {
    complete = 0,
    no_such_task = 1,
    no_such_lun = 2,
    no_reassignment = 4,
    not_supported = 5,
    succeeded = 7,
    rejected = 255,
};
constexpr uint8_t reassign_task = 8;

std::optional<Function> function_of(uint8_t code) {
    switch (code) {
        case 1: return Function::abort_task;
        case 2: return Function::abort_task_set;
        case 3: return Function::clear_aca;
        case 4: return Function::clear_task_set;
        case 5: return Function::lun_reset;
        case 6: return Function::target_warm_reset;
        case 7: return Function::target_cold_reset;
        case 9: return Function::query_task;
        case 10: return Function::query_task_set;
        case 11: return Function::nexus_reset;
        case 12: return Function::query_async_event;
        default: return std::nullopt;
    }
}

TaskResponse response_for(Result result) {
    switch (result) {
        case Result::complete: return TaskResponse::complete;
        case Result::succeeded: return TaskResponse::succeeded;
        case Result::no_such_task: return TaskResponse::no_such_task;
        case Result::no_such_lun: return TaskResponse::no_such_lun;
        case Result::rejected: break;
    }
    return TaskResponse::not_supported;
}

Header reply(Opcode opcode, uint32_t task_tag, auto response) {
    Header header = make_header(opcode, task_tag);
    header.response = static_cast<uint8_t>(response);
    return header;
}

std::string_view text_of(const Header& header) {
    return {reinterpret_cast<const char*>(&header), sizeof header};
}

}  // namespace

void Session::on_request() {
    const bool serving = machine_.in(State::serving);
    switch (request_.opcode()) {
        case Opcode::login_request: return on_login();
        case Opcode::nop_out: return on_nop();
        case Opcode::text_request: return on_text();
        case Opcode::logout_request: return on_logout();
        case Opcode::task_request: return serving ? on_task_request() : reject(RejectReason::protocol_error);
        case Opcode::command:
            return reject(serving ? RejectReason::too_many_immediate_commands : RejectReason::protocol_error);
        default: return reject(RejectReason::not_supported);
    }
}

void Session::reject(RejectReason reason) { send(reply(Opcode::reject, no_tag, reason), text_of(request_)); }

void Session::reject_damaged_pdu(const Header& header) {
    part_with(reply(Opcode::reject, no_tag, RejectReason::data_digest_error),
              "the digest of its data was wrong", text_of(header));
}

void Session::on_nop() {
    if (request_.task_tag.get() == no_tag) return;  // It answers our ping.
    Header echo = make_header(Opcode::nop_in, request_.task_tag.get());
    echo.lun = request_.lun;
    echo.transfer_tag.set(no_tag);
    const uint32_t most = std::min(parameters_.send_segment_bytes, default_segment_bytes);
    send(echo, std::string_view(request_data_).substr(0, most));
}

void Session::send_nop(uint32_t transfer_tag) {
    Header nop = make_header(Opcode::nop_in, no_tag);
    nop.transfer_tag.set(transfer_tag);
    send(nop);
}

void Session::on_text() {
    const uint32_t task_tag = request_.task_tag.get();
    if (request_.transfer_tag.get() == no_tag)
        text_ = {.task_tag = task_tag};
    else if (request_.transfer_tag.get() != text_tag || task_tag != text_.task_tag)
        return reject(RejectReason::invalid_field);
    text_.request += request_data_;
    const bool whole = !request_.has(flag::continued);
    if (text_.request.size() > max_text_bytes || (whole && !answer_text())) {
        text_ = {};
        return reject(RejectReason::protocol_error);
    }

    const size_t size =
        std::min<size_t>({text_.reply.size(), parameters_.send_segment_bytes, default_segment_bytes});
    const bool more = size < text_.reply.size();
    const bool last = !more && whole && request_.has(flag::final);
    Header header = make_header(Opcode::text_response, task_tag, more ? flag::continued : 0);
    if (last) header.flags = flag::final;
    header.lun = request_.lun;
    header.transfer_tag.set(last ? no_tag : text_tag);
    send(header, std::string_view(text_.reply).substr(0, size));
    text_.reply.erase(0, size);
    if (last) text_ = {};
}

bool Session::answer_text() {
    const std::string text = std::exchange(text_.request, {});
    const auto keys = TextKeys::parse(text);
    if (!keys || (!keys->pairs.empty() && !text_.reply.empty())) return false;
    const PortalGroup& group = endpoints_.group;
    bool described = !login_.recognized();
    for (const auto& [key, value] : keys->pairs) {
        if (key == "SendTargets") {
            const bool ours = value == "All" || value.empty() || lower_case(value) == group.target_name;
            if (ours && !std::exchange(described, true)) text_.reply += group.describe(endpoints_.local);
        } else if (key == "MaxRecvDataSegmentLength" && !parameters_.rdma_extensions) {
            negotiate(group.transport, key, value, parameters_, text_.reply);
        } else if (key != "InitiatorAlias") {
            append_key(text_.reply, key, "NotUnderstood");
        }
    }
    return text_.reply.size() <= max_text_bytes;
}

void Session::on_logout() {
    const auto reason = static_cast<LogoutReason>(request_.flags & function_bits);
    const uint32_t task_tag = request_.task_tag.get();
    if (reason > LogoutReason::recover_connection) return reject(RejectReason::invalid_field);
    if (reason == LogoutReason::recover_connection)
        return send(reply(Opcode::logout_response, task_tag, LogoutResponse::no_recovery));
    if (reason == LogoutReason::close_connection &&
        std::bit_cast<LoginHeader>(request_).connection_id.get() != connection_id_)
        return send(reply(Opcode::logout_response, task_tag, LogoutResponse::no_such_connection));
    if (nexus_ == nullptr) return answer_logout();
    fire(Event::logout);
    close_nexus();
}

void Session::answer_logout() {
    part_with(reply(Opcode::logout_response, request_.task_tag.get(), LogoutResponse::closed),
              "it logged out");
}

void Session::on_task_request() {
    const uint8_t code = request_.flags & function_bits;
    const uint32_t task_tag = request_.task_tag.get();
    const auto function = function_of(code);
    if (!function)
        return send(
            reply(Opcode::task_response, task_tag,
                  code == reassign_task ? TaskResponse::no_reassignment : TaskResponse::not_supported));
    if (managements_.size() + numbers_.remembered_aborts() >= command_capacity)
        return send(reply(Opcode::task_response, task_tag, TaskResponse::rejected));

    // A host may stop sending the data of what it aborts, and the abort waits for every status to leave.
    release_statuses();
    const auto request = managements_.emplace(managements_.end());
    request->function = *function;
    request->lun = request_.lun.get();
    request->victim_tag = std::bit_cast<TaskRequestHeader>(request_).victim_tag.get();
    request->task_tag = task_tag;
    abort_overtaken_tasks(*request);
    request->done = [this, request] {
        answer_task_request(*request);
        managements_.erase(request);
    };
    nexus_->manage(*request);
}

void Session::abort_overtaken_tasks(Management& request) {
    switch (request.function) {
        case Function::abort_task: request.overtook_victim = numbers_.abort_overtaken_task(request_); break;
        case Function::abort_task_set:
        case Function::clear_task_set:
        case Function::lun_reset: numbers_.abort_overtaken_tasks(request_, request.lun); break;
        case Function::target_warm_reset:
        case Function::target_cold_reset:
        case Function::nexus_reset: numbers_.abort_overtaken_tasks(request_, std::nullopt); break;
        default: break;
    }
}

void Session::answer_task_request(const Management& request) {
    if (!machine_.in(State::serving)) return;
    const Result result = request.overtook_victim ? Result::complete : request.result;
    const Header header = reply(Opcode::task_response, request.task_tag, response_for(result));
    const bool ends_session =
        request.function == Function::target_cold_reset || request.function == Function::nexus_reset;
    if (ends_session && request.result == Result::complete)
        part_with(header, "it asked for a reset");
    else
        send(header);
}

}  // namespace svc::iscsi
