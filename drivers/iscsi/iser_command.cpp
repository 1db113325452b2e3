#include "drivers/iscsi/iser_command.h"

#include "drivers/iscsi/session.h"

namespace svc::iscsi {

void IserCommand::use_buffers(const IserHeader& header, bool may_invalidate) {
    request_ = header;
    invalidate_key_.reset();
    if (!may_invalidate) return;
    if ((header.flags & IserHeader::read_key_valid) != 0)
        invalidate_key_ = header.read.key.get();
    else if ((header.flags & IserHeader::write_key_valid) != 0)
        invalidate_key_ = header.write.key.get();
}

// A key that the host did not mean is refused by its own adapter, which ends the connection.
rdma::Work& IserCommand::prepare(rdma::Direction direction, uint32_t offset, PageSpan data) {
    const bool reading = direction == rdma::Direction::to_host;
    const IserHeader::Buffer& buffer = reading ? request_.read : request_.write;
    const uint32_t start = reading ? 0 : arrived_bytes();
    remote_ = {buffer.address, buffer.key, {}};
    remote_.length.set(reading ? in_bytes : out_bytes - start);
    rdma::Work& work = dma_.prepare(direction);
    work.data = data;
    work.remote = {&remote_, 1};
    work.remote_offset = offset - start;
    return work;
}

void IserCommand::solicit(uint32_t offset, PageSpan room) {
    prepare(rdma::Direction::from_host, offset, room);
    dma_.start_prepared(connection_, [this](bool moved) { transferred(moved); });
}

void IserCommand::deliver(uint32_t offset, PageSpan data) {
    prepare(rdma::Direction::to_host, offset, data);
    dma_.start_prepared(connection_, [this](bool moved) { transferred(moved); });
}

void IserCommand::conclude() {
    const uint32_t sense_bytes = write_sense_segment(message_.sense_segment);
    Header& header = message_.headers.pdu = status_header(Opcode::response);
    header.data_length.set(sense_bytes);

    rdma::Work& work = prepare(rdma::Direction::to_host, response_.data_offset, response_.data);
    work.message = bytes_of(message_).first(sizeof(IserHeaders) + sense_bytes);
    work.invalidate_key = invalidate_key_;
    work.stamp = [this, &header] { session_.stamp(header); };
    dma_.start_prepared(connection_, [this](bool) { retire(); });
}

}  // namespace svc::iscsi
