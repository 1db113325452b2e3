#include "tests/relay/cable.h"

#include <sys/socket.h>

#include <algorithm>

namespace svc::relay {
namespace {

constexpr uint32_t whole_inquiry_bytes = 1024;
// How long commands may still run at the server after their host has gone. tgt would drop them on seeing
// the connection close, and a late write would then prove nothing.
constexpr Seconds orphan_lifetime = 2;

void replace_with_test_unit_ready(Pdu& command) {
    command.header.flags = Header::final_flag | (command.header.flags & Header::attribute_mask);
    command.header.cdb = {};
    command.header.expected_length.set(0);
    command.set_data({});
}

// Keeps the server's tag and sequence numbers.
void rewrite_reply(Header& reply, Opcode opcode, uint8_t status, uint64_t residual) {
    reply.opcode_byte = static_cast<uint8_t>(opcode);
    reply.flags = Header::final_flag;
    if (opcode == Opcode::data_in) reply.flags |= Header::status_flag;
    if (residual != 0) reply.flags |= Header::underflow_flag;
    reply.status = status;
    reply.expected_length.set(opcode == Opcode::data_in ? Header::no_tag : 0);
    set_field(reply.cdb, 4, 8, 0);
    set_field(reply.cdb, 12, 4, residual);
}

void reply_with_answer(Pdu& reply, const Header& command, const Answer& answer) {
    rewrite_reply(reply.header, Opcode::response, answer.status, command.expected_length.get());
    if (answer.status != Answer::check_condition) return;
    Bytes sense{0, 18, 0x70, 0, answer.sense_key, 0, 0, 0, 0, 10};  // Its length, then the fixed format.
    sense.resize(20);
    set_field(sense, 14, 2, answer.sense_code);
    reply.set_data(std::move(sense));
}

void reply_with_data(Pdu& reply, const Header& command, Bytes data) {
    const uint32_t expected = command.expected_length.get();
    data.resize(std::min<size_t>(data.size(), expected));
    const Opcode opcode = data.empty() ? Opcode::response : Opcode::data_in;
    rewrite_reply(reply.header, opcode, Answer::good, expected - data.size());
    reply.set_data(std::move(data));
}

bool is_write(const Header& header) {
    if (header.opcode() != Opcode::command) return false;
    const auto transfer = transfer_of(header.cdb);
    return transfer && transfer->write;
}

bool takes_status_number(const Header& reply) {
    switch (reply.opcode()) {
        case Opcode::data_in: return reply.ends_command();
        case Opcode::nop_in: return reply.task_tag.get() != Header::no_tag;
        case Opcode::ready_to_transfer: return false;
        default: return true;
    }
}

template <class Kind>
void connect(Cable& cable, FileDescriptor host, std::vector<std::shared_ptr<Kind>>& all) {
    const auto connection = std::make_shared<Kind>(cable, std::move(host));
    if (!connection->server.is_open()) return connection->host.reset();
    all.push_back(connection);
}

void reset_all(const auto& connections) {
    for (const auto& connection : connections) {
        connection->host.reset();
        connection->server.reset();
    }
}

}  // namespace

void Cable::accept() {
    FileDescriptor host(::accept(listener.get(), nullptr, nullptr));
    if (!host) return;
    if (is_cut) return Stream(std::move(host)).reset();
    ++counts["connections"];
    is_opaque ? connect(*this, std::move(host), tunnels) : connect(*this, std::move(host), connections);
}

void Cable::set_stalled(bool stalled) {
    stall_at_next_write = false;
    to_array.set_stalled(stalled);
    to_host.set_stalled(stalled);
}

void Cable::cut() {
    is_cut = true;
    reset_all(connections);
    reset_all(tunnels);
    to_array.drop_all();
    to_host.drop_all();
}

Connection::Connection(Cable& cable, FileDescriptor host_socket)
    : host(std::move(host_socket)),
      server(connect_to(cable.array_port)),
      cable_(cable),
      array_(*cable.array) {}

void Connection::receive_from_host() {
    const auto self = shared_from_this();
    const bool open = host.receive([&](Pdu pdu) {
        if (cable_.stall_at_next_write && is_write(pdu.header)) {
            cable_.set_stalled(true);
            ++cable_.counts["held_writes"];
        }
        const size_t size = pdu.size();
        cable_.to_array.send(size,
                             [self, pdu = std::move(pdu)]() mutable { self->on_request(std::move(pdu)); });
    });
    if (!open) cable_.to_array.send(0, [self] { self->close_server_at_ = now() + orphan_lifetime; });
}

void Connection::receive_from_server() {
    if (!server.receive([this](Pdu pdu) { on_reply(std::move(pdu)); }))
        cable_.to_host.send(0, [self = shared_from_this()] { self->host.close(); });
}

Seconds Connection::advance() {
    host.flush();
    server.flush();
    if (close_server_at_ != never && (tasks_.empty() || close_server_at_ <= now())) server.close();
    return server.is_open() ? close_server_at_ : never;
}

void Connection::on_request(Pdu pdu) {
    Header& header = pdu.header;
    const Opcode opcode = header.opcode();
    if ((opcode == Opcode::command || opcode == Opcode::task_management) &&
        cable_.swapped_luns.contains(header.lun))
        header.lun = cable_.swapped_luns.at(header.lun);
    if (opcode == Opcode::command) on_command(pdu);
    if (opcode == Opcode::task_management) ++cable_.counts["task_management"];
    if (opcode == Opcode::data_out) {
        const auto task = tasks_.find(header.task_tag.get());
        if (task == tasks_.end() || task->second.answer) return;  // The server expects none.
    }
    server.send(pdu);
}

void Connection::on_command(Pdu& pdu) {
    Header& header = pdu.header;
    Task& task = tasks_[header.task_tag.get()] = {.command = header, .answer = choose_answer(pdu)};
    if (task.answer) {
        ++cable_.counts["answered"];
        return replace_with_test_unit_ready(pdu);
    }
    const std::string lun_and_opcode = std::to_string(header.lun) + '.' + std::to_string(header.cdb[0]);
    ++cable_.counts["commands." + lun_and_opcode];
    cable_.counts["bytes." + lun_and_opcode] += header.expected_length.get();
    if (is_write(header) && (header.cdb[1] & 0x08) != 0) ++cable_.counts["fua_writes"];

    task.data = array_.own_data(header);
    if (task.data) return replace_with_test_unit_ready(pdu);
    if (header.cdb[0] == op::inquiry) {
        task.data.emplace();
        task.amend = true;
        header.expected_length.set(whole_inquiry_bytes);
        set_field(header.cdb, 3, 2, whole_inquiry_bytes);
    }
    if (const auto transfer = transfer_of(header.cdb); transfer && array_.disks.contains(header.lun))
        start_actuator(task, *transfer);
}

std::optional<Answer> Connection::choose_answer(const Pdu& command) {
    const Cdb& cdb = command.header.cdb;
    uint64_t& seen =
        alua_announcements_seen_.try_emplace(command.header.lun, array_.alua_announcements).first->second;
    if (seen != array_.alua_announcements && cdb[0] != op::inquiry && cdb[0] != op::report_luns) {
        seen = array_.alua_announcements;
        return Answer{Answer::check_condition, 0x06, 0x2a06};  // ASYMMETRIC ACCESS STATE CHANGED.
    }
    for (Fault& fault : cable_.faults)
        if (fault.strikes(cdb)) return fault.answer;
    if (array_.set_port_groups(command)) return Answer{Answer::good, 0, 0};
    return array_.refusal(command, cable_.group);
}

void Connection::start_actuator(Task& task, const Transfer& transfer) {
    task.on_actuator = true;
    const auto done = [self = shared_from_this(), tag = task.command.task_tag.get()] {
        const auto found = self->tasks_.find(tag);
        if (found == self->tasks_.end()) return;
        auto& [_, served] = *found;
        served.on_actuator = false;
        if (served.held_status) self->finish(tag, std::move(*served.held_status));
    };
    array_.disks.at(task.command.lun)
        .submit({transfer.lba, transfer.sectors, task.command.expected_length.get(), done});
}

void Connection::on_reply(Pdu pdu) {
    const uint32_t tag = pdu.header.task_tag.get();
    const auto found = tasks_.find(tag);
    if (found == tasks_.end()) return send_to_host(std::move(pdu));
    Task& task = found->second;
    const bool collect = task.data && pdu.header.opcode() == Opcode::data_in;
    if (collect)
        task.data->insert(task.data->end(), pdu.body.begin(),
                          pdu.body.begin() + pdu.header.data_length.get());
    if (!pdu.header.ends_command()) {
        if (!collect) send_to_host(std::move(pdu));
    } else if (task.on_actuator) {
        task.held_status = std::move(pdu);
    } else {
        finish(tag, std::move(pdu));
    }
}

void Connection::finish(uint32_t tag, Pdu status) {
    Task task = std::move(tasks_.extract(tag).mapped());
    const bool good = status.header.status == Answer::good;
    if (!host.is_open() && is_write(task.command) && !task.answer)
        ++cable_.counts[good ? "late_writes_landed" : "late_writes_refused"];
    if (good && task.answer) reply_with_answer(status, task.command, *task.answer);
    if (good && task.data) {
        if (task.amend) array_.amend_inquiry(task.command, cable_.group, *task.data);
        reply_with_data(status, task.command, std::move(*task.data));
    }
    send_to_host(std::move(status));
}

void Connection::send_to_host(Pdu pdu) {
    // Actuators reorder replies, so they are numbered afresh.
    Header& header = pdu.header;
    if (header.opcode() == Opcode::login_response) next_status_number_ = header.sequence_number.get();
    header.sequence_number.set(takes_status_number(header) ? next_status_number_++ : next_status_number_);
    const size_t size = pdu.size();
    cable_.to_host.send(size, [self = shared_from_this(), pdu = std::move(pdu)] { self->host.send(pdu); });
}

}  // namespace svc::relay
