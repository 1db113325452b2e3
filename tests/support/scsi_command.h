// A stand-in for a transport's task, for testing the SCSI layer alone. It stops the process if that layer
// breaks its side of `transport.h`.
#pragma once

#include <fmt/core.h>

#include <string>

#include "core/sched.h"
#include "drivers/scsi/transport.h"

namespace svc::test {

// The bytes that hex digits stand for; spaces are ignored.
std::string from_hex(std::string_view digits);

template <class... Values>
std::string hex(fmt::format_string<Values...> format, Values&&... values) {
    return from_hex(fmt::format(format, std::forward<Values>(values)...));
}

// The big-endian number in `size` bytes from `offset`.
uint64_t number_at(std::string_view bytes, size_t offset, size_t size);

struct ScsiRequest {
    std::string cdb;
    std::string out;
    uint32_t in_bytes = 0;
    uint64_t lun = 0;  // The first two bytes of it.
    scsi::TaskAttribute attribute = scsi::TaskAttribute::simple;
    // A host that neither moves data nor takes a status once this many transfers are over.
    uint32_t stalls_after = UINT32_MAX;
    // As with RDMA, a stalled transfer cannot be called off.
    bool uncancellable = false;
};

class ScsiCommand final : public scsi::Task {
public:
    ScsiCommand(RunQueue& run_queue, scsi::Nexus& nexus, uint64_t number, ScsiRequest request);

    void unstall();

    void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
    void send(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
    void respond(const scsi::Response& response) override;
    void cancel_transfer() override;
    void drop() override;

    // "pending", "dropped", "good", "conflict", "busy", "full", or the sense as "KEY/ASCQ", such as "5/2400".
    std::string outcome = "pending";
    std::string in;
    std::string sense;
    uint32_t received_bytes = 0;
    uint32_t wanted_in_bytes = 0;
    uint32_t wanted_out_bytes = 0;
    bool fails_transfers = false;
    bool retired = false;

private:
    void begin_transfer(uint32_t offset, PageSpan data, CallbackOf<bool> done);
    void schedule();
    void advance();
    void deliver();

    RunQueue& run_queue_;
    scsi::Nexus& nexus_;
    ScsiRequest request_;
    WaitEntry turn_;
    PageSpan data_;
    CallbackOf<bool> done_;
    uint32_t transfers_ = 0;
    bool receiving_ = false;
    bool cancelled_ = false;
};

}  // namespace svc::test
