// The same rig with the real iSER mover and RDMA machines, on the fake fabric.
#pragma once

#include "drivers/iscsi/iser_mover.h"
#include "drivers/rdma/context.h"
#include "tests/support/fake_fabric.h"
#include "tests/unit/iscsi/rig.h"

namespace svc::iscsi::testing {

class IserRig : public Rig {
    std::unique_ptr<test::FakeFabric> unclaimed_fabric_ = std::make_unique<test::FakeFabric>();

public:
    explicit IserRig(uint64_t seed = 1) : Rig(seed) {
        reactor.add_poller(context_);
        reactor.add_poller(adapter_);
        iser_.portals = {address};
        listener_ = context_.listen({address}, [this](std::unique_ptr<rdma::Connection> connection) {
            dealer.deal();
            sessions.admit(std::make_unique<IserMover>(std::move(connection)), {iser_, address, address});
        });
    }
    ~IserRig() {
        stop();
        pass_seconds(3);  // Closed queue pairs linger.
        ASSERT(context_.at_rest() && fabric.free_receives() == rdma::receive_slots);
    }

    test::FakeFabric& fabric = *unclaimed_fabric_;

private:
    struct Adapter final : Poller {
        explicit Adapter(test::FakeFabric& running) : fabric(running) {}
        bool poll() override { return fabric.run(); }
        test::FakeFabric& fabric;
    };

    Adapter adapter_{fabric};
    PortalGroup iser_{Transport::iser, target_name, 1};
    rdma::Context context_{shard, std::move(unclaimed_fabric_), target.disk.bytes()};
    std::unique_ptr<rdma::Listener> listener_;
};

class IserHost : public test::FakePeer {
public:
    static constexpr uint8_t invalidates = IserGreeting::no_zero_based_addresses;

    explicit IserHost(IserRig& rig, uint8_t greeting = invalidates) : rig_(rig) {
        rig.fabric.connect(*this, rig.address.port(), bytes_of(IserGreeting{.flags = greeting}));
    }
    IserHost(IserRig& rig, Keys more, uint64_t isid = 1, uint8_t greeting = invalidates)
        : IserHost(rig, greeting) {
        more.emplace_back("RDMAExtensions=Yes");
        ASSERT(ask(login_header(to_full_feature, isid), join(normal_login(more))).login_status() == 0);
    }

    // Gives a request the next CmdSN.
    std::string encode(Header header, const std::string& data = {}, const IserHeader& iser = {}) {
        header.data_length.set(static_cast<uint32_t>(data.size()));
        if (header.opcode() != Opcode::data_out)
            header.sn.set(header.immediate() ? command_sn_ : command_sn_++);
        return string_of(bytes_of(IserHeaders{iser, header})) + data;
    }

    void send_bytes(std::string_view message) {
        FakePeer::send(bytes_in(message));
        rig_.settle();
    }
    void send(const Header& header, const std::string& data = {}, const IserHeader& iser = {}) {
        send_bytes(encode(header, data, iser));
    }

    std::optional<Pdu> poll() {
        rig_.settle();
        if (inbox.empty()) return std::nullopt;
        const Message message = inbox.front();
        inbox.pop_front();
        const Pdu pdu{read_struct<IserHeaders>(message.bytes).value().pdu,
                      string_of(message.bytes).substr(sizeof(IserHeaders))};
        ASSERT(pdu.data.size() == pdu.header.data_length.get());
        ASSERT(!pdu.is(Opcode::data_in) && !pdu.is(Opcode::ready_to_transfer));
        ASSERT(pdu.is(Opcode::response) || !message.invalidated_key);
        if (!pdu.is(Opcode::nop_in) || pdu.header.task_tag.get() != no_tag)
            ASSERT(pdu.header.sn.get() == status_sn_++);
        invalidated_key = message.invalidated_key;
        return pdu;
    }

    // Throws if nothing has come.
    Pdu next() { return poll().value(); }
    Pdu ask(const Header& header, const std::string& data = {}, const IserHeader& iser = {}) {
        send(header, data, iser);
        return next();
    }

    bool answers_ping() {
        send(request_header(Opcode::nop_out), "ping");
        const auto reply = poll();
        return reply && reply->data == "ping";
    }

    // Registers `contents` under `key`, and returns the header that offers it.
    IserHeader offer(uint8_t valid, uint32_t key, const std::string& contents,
                     uint32_t unsolicited_bytes = 0) {
        regions[key].assign(bytes_in(contents).begin(), bytes_in(contents).end());
        IserHeader header;
        header.flags |= valid;
        IserHeader::Buffer& buffer = valid == IserHeader::read_key_valid ? header.read : header.write;
        buffer.key.set(key);
        buffer.address.set(unsolicited_bytes);
        return header;
    }

    std::optional<uint32_t> invalidated_key;  // By the last PDU that was taken.

private:
    Rig& rig_;
    uint32_t command_sn_ = 0xfffffff0;
    uint32_t status_sn_ = 0;
};

}  // namespace svc::iscsi::testing
