// An SRP initiator on the fake fabric. It builds its units byte by byte, from the offsets in the standard, so
// it shares no layout with the target. Like Linux, it forgets a command's keys and tag once that is answered
// or aborted: later data for it is an access error, and a later status is counted as stray.
#pragma once

#include <list>
#include <map>
#include <vector>

#include "tests/support/fake_fabric.h"
#include "tests/support/scripted_target.h"

namespace svc::test {

using Bytes = std::vector<std::byte>;

void put_number(Bytes& bytes, size_t offset, size_t size, uint64_t value);
uint64_t get_number(std::span<const std::byte> bytes, size_t offset, size_t size);

inline constexpr uint16_t srp_ip_port = 5555;
inline constexpr uint16_t srp_native_port = 5556;
inline constexpr uint64_t srp_ioc_guid = 0x0123456789abcdef;

struct SrpLogin {
    uint16_t port() const { return native ? srp_native_port : srp_ip_port; }

    uint8_t flags = 0x80;  // Wants immediate data.
    bool native = false;
    uint32_t request_bytes = 8260;
    uint16_t formats = 0x0006;
    uint64_t ioc_guid = srp_ioc_guid;  // A port's id_ext is its port number.
};

struct SrpIo {
    enum class Descriptor : uint8_t { direct, indirect, immediate };

    bool writes = false;
    uint32_t bytes = 4096;
    Descriptor descriptor = Descriptor::direct;
    uint32_t entries = 1;  // These two are for an indirect one.
    uint32_t inline_entries = 1;
    std::optional<uint32_t> wanted_bytes;  // By default, `bytes`.
    bool holds = false;
    uint8_t sense_bytes = 0;
    uint64_t lun = 0;
};

class SrpHost {
public:
    static constexpr uint8_t abort_task = 0x01;
    static constexpr uint8_t abort_task_set = 0x02;
    static constexpr uint8_t lun_reset = 0x08;

    class Channel final : public FakePeer {
    public:
        explicit Channel(SrpHost& host) : host_(host) {}
        std::span<std::byte> memory(uint32_t key) override;
        void on_message(std::span<const std::byte> message, std::optional<uint32_t>) override;

        bool is_open() const { return state == State::accepted; }
        int64_t granted() const { return is_open() ? static_cast<int64_t>(get_number(answer, 4, 4)) : 0; }
        int64_t credits() const { return granted() + balance; }

        int64_t balance = 0;
        uint64_t credit_requests = 0;

    private:
        SrpHost& host_;
    };

    struct Pending {
        Channel* channel = nullptr;
        SrpIo io;
        Bytes data;
        Bytes table;
        std::vector<uint64_t> victims;  // Of a task management request.
        bool manages = false;
    };

    SrpHost(FakeFabric& fabric, SeededRandom& dice, uint64_t id) : fabric_(fabric), dice_(dice), id_(id) {}

    static Bytes login_request(uint64_t id, const SrpLogin& login);
    Channel& log_in(const SrpLogin& login = {});
    // The command is pending, under `last_tag`, once it is built. It spends a credit when it is sent.
    Bytes build(Channel& channel, const SrpIo& io);
    void send(Channel& channel, const Bytes& request);
    // Both return the tag.
    uint64_t submit(Channel& channel, const SrpIo& io = {});
    uint64_t manage(Channel& channel, uint8_t function, uint64_t victim = 0, uint64_t lun = 0);

    std::list<Channel> channels;
    std::map<uint64_t, Pending> pending;
    std::map<uint64_t, Bytes> responses;
    uint64_t last_tag = 0;
    uint64_t reads_verified = 0;
    uint64_t corrupt_reads = 0;
    uint64_t stray_responses = 0;

private:
    void describe_indirect(Bytes& command, Pending& entry);
    void on_response(std::span<const std::byte> response);

    FakeFabric& fabric_;
    SeededRandom& dice_;
    uint64_t id_;
};

}  // namespace svc::test
