// The session with the partner's router, and the requests that wait for its answer.
#pragma once

#include <map>

#include "core/lease.h"
#include "core/link.h"
#include "core/state_machine.h"
#include "drivers/scsi/completion.h"
#include "drivers/scsi/pair_wire.h"
#include "drivers/scsi/wire.h"

namespace svc::scsi {

// When a session ends, either node may be the one that goes on. Until that is decided, this one promises no
// host anything that the partner has not heard of.
struct PartnerTable {
    SVC_MACHINE("scsi_partner", (absent, present, in_doubt), (open, close, decide))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>(
            {{absent, open, present}, {present, close, in_doubt}, {in_doubt, decide, absent}});
    }
};

class Partner {
public:
    Partner(Shard& shard, Link& link, Lease& lease, Nanos patience, Callback decided);

    bool present() const { return machine_.in(PartnerTable::State::present); }
    bool in_doubt() const { return machine_.in(PartnerTable::State::in_doubt); }
    // Counts the sessions.
    uint64_t session() const { return session_; }

    void open();
    void close();
    // This node goes on. So it does if its lease is renewed, and after `patience` the lease alone decides.
    void decide();

    WaitChannel& room() { return link_.room(); }
    // With no session these send nothing, so that nothing reaches the next one.
    template <class Message>
    void send(const Message& message, PageSpan data = {}) {
        if (present()) return link_.send(Link::Topic::tasks, bytes_of(message), data);
        if (data.size > 0) room().sched_signal_n(data.size);
    }
    template <class Message>
    void send_with_text(const Message& message, std::string_view text) {
        Composer whole;
        whole.add(message);
        whole.add_text(text);
        if (present()) link_.send(Link::Topic::tasks, whole.bytes(), {});
    }

    // Numbers a request. `completion` waits for its answer or, if none comes, as `until` says.
    enum class Until : uint8_t { closed, decided };
    uint64_t ask(const Completion& completion, Until until = Until::decided);
    bool is_unanswered(uint64_t request) const { return requests_.contains(request); }
    // `completion` waits until the partner has all that was sent so far, or no longer matters.
    void confirm(const Completion& completion);
    void answer(uint64_t request) { send(wire::Request{wire::Type::answer, wire::le64(request)}); }
    bool on_answer(uint64_t request) { return requests_.erase(request) > 0; }

private:
    struct Request {
        Completion completion;
        Until until;
    };

    Shard& shard_;
    Link& link_;
    Lease& lease_;
    const Nanos patience_;
    Callback decided_;
    StateMachine<PartnerTable> machine_;
    uint64_t session_ = 0;
    uint64_t last_request_ = 0;
    std::map<uint64_t, Request> requests_;
    WaitEntry renewal_;
    Timer doubt_timer_;
};

}  // namespace svc::scsi
