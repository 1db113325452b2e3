// Owns a shard's sessions, and keeps what they share: the seats, the staging pool and the second hand. A
// connection is a stranger until it has a seat.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>

#include "core/shard.h"
#include "drivers/iscsi/mover.h"
#include "drivers/iscsi/portal.h"
#include "drivers/iscsi/roll.h"
#include "drivers/iscsi/staging.h"

namespace svc::iscsi {

// One session's whole window of first bursts, and a first burst each for 64 more.
inline constexpr uint32_t first_burst_pages = max_first_burst_bytes(Transport::tcp) / page_bytes;
inline constexpr uint32_t kept_staging_pages = 64 * first_burst_pages;
inline constexpr uint32_t staging_pages = command_window * first_burst_pages + kept_staging_pages;

class SessionTable {
public:
    struct All;
    struct Strangers;

    // The right to have a nexus between two ports, which passes from one session to its successor. Between
    // shards, the target sees to that.
    struct Seat {
        Seat(RunQueue& run_queue, Roll::Key ports) : key(std::move(ports)), turn(run_queue, 1) {}

        Roll::Key key;
        WaitChannel turn;
        Session* newest = nullptr;
        uint32_t claims = 0;
    };

    SessionTable(Shard& shard, scsi::Target& target, Roll& roll);
    ~SessionTable();

    // For any thread. The counts include the connections that are expected.
    void expect();
    uint32_t connection_count() const { return connection_count_; }
    uint32_t stranger_count() const { return stranger_count_; }

    // One of these two follows each `expect`.
    void admit(std::unique_ptr<Mover> mover, const Endpoints& endpoints);
    void stop_expecting();

    void dismiss_stranger();
    // `closed` runs from the run queue, once no session is left.
    void close_all(Callback closed);

    // For sessions.
    Shard& shard() const { return shard_; }
    scsi::Target& target() const { return target_; }
    StagingPool& staging() { return staging_; }
    uint16_t next_handle() { return roll_.next_handle(); }
    void note_progress(Session& stranger);
    void forget_stranger(Session& session);
    // Closes the session that had the seat; the caller then waits for its turn. Null at a limit.
    Seat* claim(const scsi::InitiatorPort& initiator, const PortalGroup& group, Session& session);
    void leave(Seat& seat, const Session& session, bool had_turn);
    bool is_claimed_elsewhere(const Seat& seat) { return roll_.is_on_several_shards(seat.key); }
    void destroy(Session& session);

    uint32_t shard_number = 0;  // For the log.

private:
    void tick();
    void report_if_closed();

    Shard& shard_;
    scsi::Target& target_;
    Roll& roll_;
    StagingPool staging_{staging_pages, kept_staging_pages};
    List<Session, All> sessions_;
    List<Session, Strangers> strangers_;
    std::map<Roll::Key, Seat> seats_;
    std::atomic<uint32_t> connection_count_ = 0;
    std::atomic<uint32_t> stranger_count_ = 0;
    Timer second_hand_;
    Callback closed_;
    WaitEntry closed_wait_;
};

}  // namespace svc::iscsi
