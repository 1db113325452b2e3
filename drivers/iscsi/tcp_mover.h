// A session's TCP connection: it reads when the socket is ready, and writes at the end of each turn.
#pragma once

#include <list>
#include <optional>
#include <string>

#include "core/file_descriptor.h"
#include "core/pool.h"
#include "core/reactor.h"
#include "drivers/iscsi/mover.h"
#include "drivers/iscsi/tcp_command.h"
#include "drivers/iscsi/tcp_reader.h"
#include "drivers/iscsi/tcp_writer.h"

namespace svc::iscsi {

// A host that takes no PDU for this long is dropped, since its reads hold pages and delay others' resets.
inline constexpr uint32_t stall_seconds = 10;

class TcpMover final : public Mover {
public:
    // The socket does not block. `shared_buffer` is for any connection of the shard to read into.
    TcpMover(Reactor& reactor, FileDescriptor socket, std::span<std::byte> shared_buffer)
        : reactor_(reactor), socket_(std::move(socket)), shared_buffer_(shared_buffer) {}

    bool start(Session& session) override;
    void enter_full_feature(const Parameters& parameters) override;
    void send(const Header& header, std::string_view data, Callback sent) override;
    size_t backlog_bytes() const override { return backlog_bytes_; }
    bool tick() override;
    Command& take_command() override;
    void give_back(Command& command) override;
    void close(Callback closed) override;

    // For commands. The PDU has its header.
    void queue(OutgoingPdu& pdu, std::span<const std::byte> bytes, PageSpan pages, CallbackOf<bool> sent);
    uint32_t next_transfer_tag() { return ++last_transfer_tag_ % no_tag; }

private:
    struct CopiedPdu {
        OutgoingPdu pdu;
        std::string data;
        Callback sent;
    };

    void on_ready(uint32_t events);
    void flush_soon();
    void flush();
    void update_watch();

    Reactor& reactor_;
    FileDescriptor socket_;
    std::span<std::byte> shared_buffer_;
    Session* session_ = nullptr;
    std::optional<Watch> watch_;
    std::optional<TcpReader> reader_;
    TcpWriter writer_;
    std::optional<Pool<TcpCommand>> commands_;
    std::list<CopiedPdu> copied_pdus_;
    size_t backlog_bytes_ = 0;
    uint32_t last_transfer_tag_ = 0;

    bool awaits_room_ = false;  // The socket is full, or has had its share of this turn.
    uint64_t sent_at_last_tick_ = 0;
    uint32_t stalled_seconds_ = 0;
    WaitEntry flush_;
    WaitEntry closing_;
    Callback closed_;
};

}  // namespace svc::iscsi
