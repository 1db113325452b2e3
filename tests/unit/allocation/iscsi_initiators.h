// Hosts that drive a workload over iSCSI and iSER, and allocate nothing once they are logged in. They leave
// every parameter at its default.
#pragma once

#include <netinet/tcp.h>

#include <bit>
#include <cstring>

#include "core/reactor.h"
#include "drivers/iscsi/iser_wire.h"
#include "drivers/iscsi/negotiation.h"
#include "tests/bench/in_process/stand_in.h"
#include "tests/bench/in_process/workload.h"

namespace svc::test {

class IscsiInitiator : public Poller {
public:
    static constexpr const char* name = "iqn.test:host";
    static constexpr const char* target_name = "iqn.test:node";

protected:
    using Bytes = std::span<const std::byte>;
    using Opcode = iscsi::Opcode;

    IscsiInitiator(Reactor& reactor, bench::Workload& workload) : workload_(workload) {
        reactor.add_poller(*this);
    }

    // `command` is null for any other PDU.
    virtual void transmit(const iscsi::Header& header, Bytes data,
                          const bench::Workload::Command* command) = 0;

    void log_in(const std::string& more_keys) {
        constexpr uint8_t to_full_feature = 0x87;
        const std::string keys =
            std::string("InitiatorName=") + name + '\0' + "TargetName=" + target_name + '\0' + more_keys;
        iscsi::Header header = iscsi::make_header(Opcode::login_request, 0, to_full_feature);
        header.code |= iscsi::flag::immediate;
        send(header, std::as_bytes(std::span(keys)));
    }

    void send_commands() {
        while (logged_in_ && workload_.has_next()) {
            const bench::Workload::Command& command = workload_.next();
            iscsi::Header header = iscsi::make_header(Opcode::command, command.slot);
            header.flags |= command.writes ? iscsi::flag::write : iscsi::flag::read;
            header.lun.set(command.lun);
            header.sn.set(command_sn_++);
            auto fields = std::bit_cast<iscsi::CommandHeader>(header);
            fields.transfer_length.set(static_cast<uint32_t>(command.data.size()));
            fields.cdb = command.cdb;
            send(std::bit_cast<iscsi::Header>(fields), command.writes ? segment_of(command.data) : Bytes(),
                 &command);
        }
    }

    void on_pdu(const iscsi::Header& header, Bytes data) {
        const uint32_t slot = header.task_tag.get();
        switch (header.opcode()) {
            case Opcode::login_response:
                logged_in_ = std::bit_cast<iscsi::LoginHeader>(header).status.get() == 0;
                return ASSERT(logged_in_);
            case Opcode::ready_to_transfer: return send_data(header);
            case Opcode::data_in:
                std::memcpy(&workload_.data_of(slot)[header.offset.get()], data.data(), data.size());
                if (!header.has(iscsi::flag::has_status)) return;
                [[fallthrough]];
            case Opcode::response: return workload_.complete(slot, header.status);
            default: PANIC("an unexpected PDU");
        }
    }

private:
    static Bytes segment_of(Bytes data) {
        return data.first(std::min<size_t>(data.size(), iscsi::default_segment_bytes));
    }

    void send(iscsi::Header header, Bytes data, const bench::Workload::Command* command = nullptr) {
        header.data_length.set(static_cast<uint32_t>(data.size()));
        transmit(header, data, command);
    }

    void send_data(const iscsi::Header& request) {
        const uint32_t slot = request.task_tag.get();
        const Bytes wanted = workload_.data_of(slot).subspan(request.offset.get(), request.count.get());
        for (uint32_t sent = 0, number = 0; sent < wanted.size(); ++number) {
            const Bytes segment = segment_of(wanted.subspan(sent));
            iscsi::Header header = iscsi::make_header(Opcode::data_out, slot, 0);
            header.lun = request.lun;
            header.transfer_tag = request.transfer_tag;
            header.data_sn.set(number);
            header.offset.set(request.offset.get() + sent);
            sent += static_cast<uint32_t>(segment.size());
            if (sent == wanted.size()) header.flags = iscsi::flag::final;
            send(header, segment);
        }
    }

    bench::Workload& workload_;
    bool logged_in_ = false;
    uint32_t command_sn_ = 0;
};

class TcpInitiator final : public IscsiInitiator {
public:
    TcpInitiator(Reactor& reactor, const SocketAddress& portal, bench::Workload& workload)
        : IscsiInitiator(reactor, workload), socket_(socket(portal.family(), SOCK_STREAM | SOCK_CLOEXEC, 0)) {
        const int on = 1;
        ASSERT(setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
        ASSERT(connect(socket_.get(), portal.get(), portal.size()) == 0);
        output_.reserve(2 * workload.memory().size());
        log_in({});
    }

    bool poll() override {
        const ssize_t received = recv(socket_.get(), &input_[held_], input_.size() - held_, MSG_DONTWAIT);
        held_ += std::max<ssize_t>(received, 0);
        Bytes rest = Bytes(input_).first(held_);
        while (const auto header = read_struct<iscsi::Header>(rest)) {
            const uint32_t bytes = header->data_length.get();
            const size_t whole = sizeof *header + bytes + iscsi::padding_after(bytes);
            if (rest.size() < whole) break;
            on_pdu(*header, rest.subspan(sizeof *header, bytes));
            rest = rest.subspan(whole);
        }
        held_ = rest.size();
        std::memmove(input_.data(), rest.data(), held_);

        send_commands();
        const ssize_t sent =
            ::send(socket_.get(), output_.data(), output_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent > 0) output_.erase(0, sent);
        return received > 0 || sent > 0;
    }

private:
    void transmit(const iscsi::Header& header, Bytes data, const bench::Workload::Command*) override {
        for (const Bytes part : {Bytes(bytes_of(header)), data})
            output_.append(reinterpret_cast<const char*>(part.data()), part.size());
        output_.append(iscsi::padding_after(header.data_length.get()), '\0');
    }

    FileDescriptor socket_;
    std::string output_;
    std::array<std::byte, 1 << 16> input_{};
    size_t held_ = 0;
};

class IserInitiator final : public IscsiInitiator, private bench::Peer {
public:
    IserInitiator(Reactor& reactor, bench::StandIn& fabric, uint16_t port, bench::Workload& workload)
        : IscsiInitiator(reactor, workload), fabric_(fabric) {
        memory = workload.memory();
        fabric.connect(*this, port,
                       bytes_of(iscsi::IserGreeting{iscsi::IserGreeting::no_zero_based_addresses}));
    }

    bool poll() override {
        if (!answer.empty()) log_in(std::string("RDMAExtensions=Yes") + '\0');
        answer.clear();
        const bool worked = fabric_.run();
        send_commands();
        return worked;
    }

private:
    void on_message(Bytes message) override {
        on_pdu(read_struct<iscsi::IserHeaders>(message).value().pdu, {});
    }

    void transmit(const iscsi::Header& header, Bytes data, const bench::Workload::Command* command) override {
        iscsi::IserHeaders headers{.pdu = header};
        if (command != nullptr) {
            iscsi::IserHeader& iser = headers.iser;
            iser.flags |= command->writes ? iser.write_key_valid : iser.read_key_valid;
            iscsi::IserHeader::Buffer& buffer = command->writes ? iser.write : iser.read;
            buffer.key.set(key);
            buffer.address.set(command->address + data.size());
        }
        std::byte* const message = fabric_.send(*this, sizeof headers + data.size());
        std::memcpy(message, &headers, sizeof headers);
        if (!data.empty()) std::memcpy(message + sizeof headers, data.data(), data.size());
    }

    bench::StandIn& fabric_;
};

}  // namespace svc::test
