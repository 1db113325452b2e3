#include "tests/bench/in_process/srp_initiator.h"

#include "drivers/srp/login.h"
#include "drivers/srp/wire.h"

namespace svc::bench {
namespace {

constexpr uint16_t immediate_offset = 80;  // Linux's.
constexpr size_t max_immediate_bytes = 8192;

}  // namespace

std::string SrpInitiator::name_of(uint32_t host) { return srp::port_name(0, host); }

SrpInitiator::SrpInitiator(Reactor& reactor, StandIn& fabric, uint32_t host, Workload& workload)
    : fabric_(fabric), workload_(workload) {
    srp::IpLoginRequest login{.flags = srp::login_flag::immediate_data, .type = srp::Type::login_request};
    login.formats.set(srp::supported_formats);
    login.request_bytes.set(srp::max_request_bytes);
    login.initiator[1].set(host);
    login.target[0].set(id_ext);
    login.target[1].set(ioc_guid);
    login.immediate_offset.set(immediate_offset);
    memory = workload.memory();
    fabric.connect(*this, target_port, bytes_of(login));
    reactor.add_poller(*this);
}

bool SrpInitiator::poll() {
    bool worked = fabric_.run();
    if (!answer.empty()) {
        credits_ = read_struct<srp::LoginResponse>(answer).value().header.value.get();
        answer.clear();
    }
    for (; credits_ > 0 && workload_.has_next(); --credits_, worked = true) send(workload_.next());
    return worked;
}

void SrpInitiator::send(const Workload::Command& command) {
    const auto bytes = static_cast<uint32_t>(command.data.size());
    const bool immediate = command.writes && immediate_data && bytes <= max_immediate_bytes;
    const auto kind = immediate ? srp::DescriptorKind::immediate : srp::DescriptorKind::direct;
    const size_t header_bytes =
        immediate ? immediate_offset : sizeof(srp::Command) + sizeof(rdma::RemoteBuffer);
    std::byte* const message = fabric_.send(*this, header_bytes + (immediate ? bytes : 0));

    auto& fixed = *new (message) srp::Command{.type = srp::Type::command};
    fixed.kinds = static_cast<uint8_t>(static_cast<int>(kind) << (command.writes ? 4 : 0));
    fixed.tag.set(command.slot);
    fixed.lun.set(command.lun);
    fixed.cdb = command.cdb;
    if (immediate) {
        (new (message + sizeof fixed) Be32)->set(bytes);
        std::memcpy(message + header_bytes, command.data.data(), bytes);
        return;
    }
    auto& buffer = *new (message + sizeof fixed) rdma::RemoteBuffer;
    buffer.address.set(command.address);
    buffer.key.set(key);
    buffer.length.set(bytes);
}

void SrpInitiator::on_message(std::span<const std::byte> message) {
    srp::Header header = read_struct<srp::Header>(message).value();
    credits_ += header.value.get();
    if (header.type == srp::Type::credit_request) {
        header.type = srp::Type::credit_response;
        new (fabric_.send(*this, sizeof header)) srp::Header(header);
        return;
    }
    const srp::ResponseHeader response = read_struct<srp::ResponseHeader>(message).value();
    ASSERT(header.type == srp::Type::response && (response.status != 0 || response.flags == 0));
    workload_.complete(header.tag.get(), response.status);
}

}  // namespace svc::bench
