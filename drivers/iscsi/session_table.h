// Owns a shard's sessions, and keeps what they share: the limits, the staging pool and the second hand.
//
// A connection is a stranger until it has a seat. Strangers are few: a new one displaces the one that has
// been quiet for longest, so idle connections can neither keep a host out nor use up the descriptors.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "core/shard.h"
#include "drivers/iscsi/mover.h"
#include "drivers/iscsi/portal.h"
#include "drivers/iscsi/staging.h"

namespace svc::iscsi {

inline constexpr uint32_t max_strangers = 256;
inline constexpr uint32_t max_sessions = 8192;
inline constexpr uint32_t max_sessions_per_initiator = 64;

// One session's whole window of first bursts, and a first burst each for 64 more.
inline constexpr uint32_t first_burst_pages = max_first_burst_bytes(Transport::tcp) / page_bytes;
inline constexpr uint32_t kept_staging_pages = 64 * first_burst_pages;
inline constexpr uint32_t staging_pages = command_window * first_burst_pages + kept_staging_pages;

class SessionTable {
public:
    struct All;
    struct Strangers;

    // The right to have a nexus between two ports, which passes from one session to its successor.
    struct Seat {
        using Key = std::tuple<std::string, uint64_t, uint16_t>;  // Name, ISID and portal group.

        Seat(RunQueue& run_queue, Key ports) : key(std::move(ports)), turn(run_queue, 1) {}

        Key key;
        WaitChannel turn;
        Session* newest = nullptr;
        uint32_t claims = 0;
    };

    SessionTable(Shard& shard, scsi::Target& target);
    ~SessionTable();

    void admit(std::unique_ptr<Mover> mover, const Endpoints& endpoints);
    // False if there is none.
    bool dismiss_stranger();
    // `closed` runs from the run queue, once no session is left.
    void close_all(Callback closed);

    // For sessions.
    Shard& shard() const { return shard_; }
    scsi::Target& target() const { return target_; }
    StagingPool& staging() { return staging_; }
    uint16_t next_handle() { return last_handle_ = static_cast<uint16_t>(last_handle_ % UINT16_MAX + 1); }
    void note_progress(Session& stranger);
    // Closes the session that had the seat; the caller then waits for its turn. Null at a limit.
    Seat* claim(const scsi::InitiatorPort& initiator, const PortalGroup& group, Session& session);
    void leave(Seat& seat, const Session& session, bool had_turn);
    void destroy(Session& session);

private:
    bool has_room_for(const std::string& initiator_name) const;
    void tick();
    void report_if_closed();

    Shard& shard_;
    scsi::Target& target_;
    StagingPool staging_{staging_pages, kept_staging_pages};
    List<Session, All> sessions_;
    List<Session, Strangers> strangers_;
    std::map<Seat::Key, Seat> seats_;
    uint16_t last_handle_ = 0;
    Timer second_hand_;
    Callback closed_;
    WaitEntry closed_wait_;
};

}  // namespace svc::iscsi
