// One process's path to one disk. A command crosses the cable, is checked against the reservation, waits in
// the disk, takes effect and is answered; each stage may come late, and the last may not come.
#pragma once

#include "tests/sim/array.h"

namespace svc::sim {

class ArrayPath final : public backend::Path {
public:
    using Outcome = backend::Outcome;

    ArrayPath(Array& array, Disk& disk, Cable& cable, Process& process)
        : array_(array), disk_(disk), cable_(cable), process_(process) {}
    // Logins point to their path for good, and the source never drops one.
    ~ArrayPath() override { PANIC("a path was retired"); }

    Task<Outcome> open() override;
    void close() override;
    Task<Outcome> identify(backend::DiskInfo& info) override;
    Task<Outcome> check() override;
    Task<Outcome> claim() override { return outlast(process_.node); }
    Task<Outcome> outlast(uint32_t node) override;
    void submit(backend::Command& command) override;
    Task<Outcome> flush() override;
    std::vector<std::string> links() const override { return {}; }
    Task<Outcome> read_keys(std::vector<uint64_t>& keys) override;
    Task<Outcome> reserve(backend::ReserveAction action, uint64_t key, uint64_t action_key) override;
    Task<Outcome> reset() override;
    Task<Outcome> abort_own() override;
    Task<Outcome> poke() override { return check(); }

    bool runs_on(const Cable& cable) const { return &cable == &cable_; }
    void report_lost(Login& login);

private:
    using AtDisk = std::function<Outcome(Login&)>;
    using Answered = std::function<void(const Outcome&)>;
    struct Transfer;

    // Commands arrive in their order. Answers and task management need not.
    void cross(Action arrive, bool in_order);
    uint64_t expect(Answered answered);
    void answer(uint64_t number, const Outcome& outcome, Action first = {});
    void end(uint64_t number, const Outcome& outcome);
    Task<Outcome> ask_once(AtDisk at_disk, bool in_order = true);
    Task<Outcome> ask(AtDisk at_disk);

    void arrive(const std::shared_ptr<Transfer>& transfer);
    void execute(const std::shared_ptr<Transfer>& transfer);
    void land(const Transfer& transfer, bool whole);
    Outcome change_reservation(Login& login, backend::ReserveAction action, uint64_t key,
                               uint64_t action_key);

    Array& array_;
    Disk& disk_;
    Cable& cable_;
    Process& process_;
    Login* login_ = nullptr;
    uint64_t sent_ = 0;
    Nanos last_arrival_ = 0;
    std::map<uint64_t, Answered> expected_;
};

}  // namespace svc::sim
