// A command's data over iSER: RDMA READ fetches it and RDMA WRITE delivers it, straight from its pages.
#pragma once

#include <array>

#include "drivers/iscsi/command.h"
#include "drivers/iscsi/iser_wire.h"
#include "drivers/rdma/dma.h"

namespace svc::iscsi {

class IserCommand final : public Command {
public:
    IserCommand(Session& session, rdma::Connection& connection) : Command(session), connection_(connection) {}

    // Before `begin`.
    void use_buffers(const IserHeader& header, bool may_invalidate);

private:
    struct Message {
        IserHeaders headers;
        std::array<std::byte, max_sense_segment_bytes> sense_segment;
    };

    void solicit(uint32_t offset, PageSpan room) override;
    void deliver(uint32_t offset, PageSpan data) override;
    void hurry() override { dma_.cancel(); }
    void conclude() override;

    rdma::Work& prepare(rdma::Direction direction, uint32_t offset, PageSpan data);

    rdma::Connection& connection_;
    IserHeader request_;
    std::optional<uint32_t> invalidate_key_;
    rdma::RemoteBuffer remote_{};
    rdma::Dma dma_;
    Message message_{};
};

}  // namespace svc::iscsi
