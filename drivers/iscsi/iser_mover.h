// A session's RDMA connection. Each message is one PDU, which is used up before its buffer goes back.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "core/pool.h"
#include "drivers/iscsi/iser_command.h"
#include "drivers/iscsi/mover.h"
#include "drivers/rdma/connection.h"

namespace svc::iscsi {

class IserMover final : public Mover, private rdma::Connection::Owner {
public:
    explicit IserMover(std::unique_ptr<rdma::Connection> connection) : connection_(std::move(connection)) {}

    bool start(Session& session) override;
    void enter_full_feature(const Parameters& parameters) override;
    void send(const Header& header, std::string_view data, Callback sent) override;
    size_t backlog_bytes() const override { return backlog_bytes_; }
    Command& take_command() override;
    void give_back(Command& command) override;
    void close(Callback closed) override { connection_->close(closed); }

private:
    struct CopiedPdu {
        IserHeaders headers;
        std::vector<std::byte> message;
        rdma::Dma dma;
        Callback sent;
    };

    void on_message(std::span<const std::byte> message) override;
    void on_broken(const char* why) override;

    std::unique_ptr<rdma::Connection> connection_;
    Session* session_ = nullptr;
    bool may_invalidate_ = false;
    IserHeader arriving_;
    std::optional<Pool<IserCommand>> commands_;
    std::list<CopiedPdu> copied_pdus_;
    size_t backlog_bytes_ = 0;
};

}  // namespace svc::iscsi
