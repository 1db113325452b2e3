// A cable, and the iSCSI connections that run through it.
#pragma once

#include <memory>
#include <string>

#include "tests/relay/array.h"
#include "tests/relay/stream.h"
#include "tests/relay/tunnel.h"

namespace svc::relay {

class Connection;

struct Cable {
    FileDescriptor listener = listen_on_free_port();
    uint16_t group = 0;  // Its ALUA target port group.
    // Where new connections go.
    uint16_t array_port = 0;
    Array* array = nullptr;

    Wire to_array, to_host;
    bool is_opaque = false;  // New connections are tunnels.
    bool is_cut = false, stall_at_next_write = false;
    std::map<uint8_t, uint8_t> swapped_luns;
    std::vector<Fault> faults;
    std::map<std::string, uint64_t> counts;
    std::vector<std::shared_ptr<Connection>> connections;
    std::vector<std::shared_ptr<Tunnel>> tunnels;

    void accept();
    void set_stalled(bool stalled);
    void cut();
};

// To answer a command itself, the relay sends TEST UNIT READY in its place and rewrites the status. The
// server so sees every CmdSN, and its own unit attentions still come first.
class Connection : public std::enable_shared_from_this<Connection> {
public:
    Connection(Cable& cable, FileDescriptor host);

    Stream host, server;
    void receive_from_host();
    void receive_from_server();
    // Sends what is ready, and returns when to call again.
    Seconds advance();

private:
    struct Task {
        Header command;
        std::optional<Answer> answer;  // Replaces the server's GOOD.
        std::optional<Bytes> data;     // Replaces the server's data or, for an INQUIRY, collects it.
        bool amend = false, on_actuator = false;
        std::optional<Pdu> held_status;  // Until the actuator is done.
    };

    void on_request(Pdu pdu);
    void on_command(Pdu& pdu);
    std::optional<Answer> choose_answer(const Pdu& command);
    void start_actuator(Task& task, const Transfer& transfer);
    void on_reply(Pdu pdu);
    void finish(uint32_t tag, Pdu status);
    void send_to_host(Pdu pdu);

    Cable& cable_;
    Array& array_;
    std::map<uint32_t, Task> tasks_;
    std::map<uint8_t, uint64_t> alua_announcements_seen_;  // By LUN.
    uint32_t next_status_number_ = 0;
    Seconds close_server_at_ = never;
};

}  // namespace svc::relay
