// One command of a host's, as a transport hands it to the SCSI layer. It moves the data, late and in its own
// time; holds the SCSI layer to `transport.h`; and tells the oracle what the host has learnt.
#pragma once

#include <deque>

#include "drivers/scsi/transport.h"
#include "tests/sim/oracle.h"

namespace svc::sim {

struct Site;
class HostCommand;

// One login of a host to a node.
struct Session {
    Process& process;
    uint32_t path = 0;  // Two for each host.
    scsi::Nexus* nexus = nullptr;
    bool closing = false;
    std::vector<HostCommand*> commands;  // Until they are retired.
    uint32_t managing = 0;
    std::vector<HostCommand*> dropped;
};

struct Order {
    enum class Kind : uint8_t {
        read,
        write,
        write_fua,
        write_atomic,
        compare_and_write,
        write_zeros,
        unmap,
        flush,
        lba_status,
        register_key,
        reserve,
        release,
        preempt,
        read_keys,
        read_reservation,
    };

    bool changes_data() const { return kind > Kind::read && kind <= Kind::unmap; }

    Kind kind = Kind::read;
    uint64_t vdisk = 0;
    uint32_t first = 0;
    uint32_t count = 0;
};

class HostCommand final : public scsi::Task {
public:
    enum class Result : uint8_t {
        pending,
        good,
        attention,
        conflict,
        miscompare,
        refused,
        no_space,
        space_pending,
        failed,
        dropped
    };

    static constexpr uint32_t paths = 4;

    HostCommand(Site& site, Session& session, const Order& what);

    void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
    void send(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
    void respond(const scsi::Response& response) override;
    void cancel_transfer() override;
    void drop() override;

    // The host has been told that it has ended, by a status or by the answer to an abort.
    void give_up();
    std::string describe() const;

    const Order order;
    Result result = Result::pending;
    bool submitted = false;
    bool retired = false;
    bool deallocated = false;  // GET LBA STATUS has said so of the whole range.

private:
    void compose();
    void compose_reservation();
    void begin_transfer(uint32_t offset, PageSpan data, CallbackOf<bool> done, bool inward);
    void end_transfer(uint32_t transfer);
    void give_data(PageSpan data);
    void take_data(PageSpan data);
    void retire_later(PageSpan data);

    void judge();
    void judge_write();
    void judge_flush();
    void judge_lba_status();
    void judge_lack_of_space();
    void judge_reservations();
    bool is_vdisk_in_place() const;

    Site& site_;
    Session& session_;
    Model& model_;
    const Tick start_;
    const uint64_t epoch_;
    uint64_t tenure_ = 0;
    uint32_t write_ = 0;  // Among the model's sectors or, for a reservation command, its reservations.
    uint32_t value_ = 0;
    uint32_t expected_ = 0;  // What a COMPARE AND WRITE compares with.
    std::string parameters_;
    std::vector<uint64_t> words_;

    uint32_t moved_ = 0;
    uint32_t transfers_ = 0;
    PageSpan data_;
    CallbackOf<bool> done_;
    bool inward_ = false;
    bool cancelled_ = false;
};

}  // namespace svc::sim
