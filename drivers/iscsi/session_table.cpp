#include "drivers/iscsi/session_table.h"

#include <utility>

#include "drivers/iscsi/session.h"

namespace svc::iscsi {

SessionTable::SessionTable(Shard& shard, scsi::Target& target, Roll& roll)
    : shard_(shard), target_(target), roll_(roll), second_hand_(shard) {}

SessionTable::~SessionTable() { ASSERT(sessions_.empty()); }

void SessionTable::expect() {
    ++connection_count_;
    ++stranger_count_;
}

void SessionTable::stop_expecting() {
    --connection_count_;
    --stranger_count_;
}

void SessionTable::admit(std::unique_ptr<Mover> mover, const Endpoints& endpoints) {
    Session& session = *new Session(*this, std::move(mover), endpoints);
    sessions_.push_back(session);
    strangers_.push_back(session);
    if (!second_hand_.running()) second_hand_.start(second, [this] { tick(); });
    session.start();
}

void SessionTable::dismiss_stranger() {
    if (!strangers_.empty()) strangers_.front().close("too many connections are waiting to log in");
}

void SessionTable::forget_stranger(Session& session) {
    ListLink<Strangers>& link = session;
    if (link.linked()) --stranger_count_;
    link.unlink();
}

void SessionTable::note_progress(Session& stranger) {
    List<Session, Strangers>::remove(stranger);
    strangers_.push_back(stranger);
}

void SessionTable::tick() {
    for (Session& session : sessions_) session.tick();
    if (!sessions_.empty()) second_hand_.start(second, [this] { tick(); });
}

SessionTable::Seat* SessionTable::claim(const scsi::InitiatorPort& initiator, const PortalGroup& group,
                                        Session& session) {
    const Roll::Key key{initiator.name, initiator.isid, group.tag};
    if (!seats_.contains(key) && !roll_.enter(key)) return nullptr;
    Seat& seat = seats_.try_emplace(key, shard_.run_queue(), key).first->second;
    ++seat.claims;
    if (Session* older = std::exchange(seat.newest, &session)) older->close("it logged in again");
    return &seat;
}

void SessionTable::leave(Seat& seat, const Session& session, bool had_turn) {
    if (had_turn) seat.turn.sched_signal();
    if (seat.newest == &session) seat.newest = nullptr;
    if (--seat.claims > 0) return;
    roll_.leave(seat.key);
    seats_.erase(seats_.find(seat.key));
}

void SessionTable::close_all(Callback closed) {
    closed_ = closed;
    for (Session& session : sessions_) session.close("the node is stopping");
    report_if_closed();
}

void SessionTable::destroy(Session& session) {
    delete &session;
    --connection_count_;
    report_if_closed();
}

void SessionTable::report_if_closed() {
    if (closed_ && sessions_.empty())
        shard_.run_queue().sched_async(closed_wait_, std::exchange(closed_, {}));
}

}  // namespace svc::iscsi
