// A running primary's work for one set of replicas: session after session, each of which updates the
// secondary.
//
// Both sides log, under their caches, each region that is written. Wherever neither log has a bit, their back
// ends agree. So an update drains both caches, and sends what differs in the regions of either log; and bits
// are cleared only in a round in which both sides drained and neither wrote there.
#pragma once

#include "vdisk/replicator.h"
#include "vdisk/session.h"

namespace svc::vdisk {

class Primary : public std::enable_shared_from_this<Primary> {
public:
    // A set whose shape changes gets a new primary.
    struct Shape {
        bool operator==(const Shape&) const = default;

        std::vector<uint64_t> vdisks;
        std::vector<uint64_t> sectors;
        std::vector<uint64_t> change_vdisks;
        bool cycles = false;
    };

    Primary(Exchange& exchange, Shape shape);

    const Shape& shape() const { return shape_; }
    uint64_t partner() const { return partner_; }
    void start() { exchange_.errands.spawn(run(shared_from_this())); }
    void retire();
    // Its plans or its wires have changed.
    void review();
    Session* session() const { return session_ && !session_->is_over() ? session_.get() : nullptr; }
    ReplicaFacts facts() const;

private:
    class Chunk;

    const Replica& replica() const { return exchange_.replica(shape_.vdisks[0]); }
    bool check(Status status);
    Task<> run(std::shared_ptr<Primary> self);
    Task<> await_next_cycle();
    Task<bool> open();
    Task<bool> learn_changes();
    Task<> stream();
    Task<> cycle();
    Task<bool> drain();
    Task<bool> begin_round();
    Task<bool> end_round();
    void request(RemoteRequest::Kind kind, int64_t freeze_time = 0);
    Task<bool> await_snapshot();
    void on_session_end();
    void note_success(int64_t freeze_time);
    void note_failure(remote::Outcome outcome);
    Nanos pause_after_stall();
    void check_age();

    // primary_copying.cpp
    Task<bool> copy();
    Task<> copy_range(Fork& fork, uint32_t member, Range range);
    Task<Stretch> access(uint32_t member, Access what);
    Task<Status> send_hole(std::unique_ptr<Chunk> chunk);
    Task<Status> send_data(std::unique_ptr<Chunk> chunk);
    Task<Status> send_parts(const Chunk& chunk, const std::vector<Access>& parts);

    Exchange& exchange_;
    const Shape shape_;
    const uint64_t partner_;
    bool is_retired_ = false;
    std::shared_ptr<Session> session_;
    Alarm alarm_;
    uint64_t ticket_ = 0;  // Of the request that is waiting.
    ReplicaFacts facts_;
    bool has_yielded_ = false;  // Ever since this cycle began.
    std::optional<Nanos> cycled_at_;
    Nanos rested_at_ = 0;
    uint64_t swept_sectors_ = 0;
    std::optional<Nanos> failing_since_;
    Nanos stalled_at_ = 0;
    Nanos stall_pause_ = 0;
    remote::Outcome reported_ = remote::Outcome::over;
    Timer age_timer_;
    std::optional<bool> is_late_;
};

}  // namespace svc::vdisk
