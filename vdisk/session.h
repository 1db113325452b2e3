// The primary's end of one session. The first fault of any kind ends it, and with it all that it has asked.
#pragma once

#include "vdisk/exchange.h"

namespace svc::vdisk {

class Session {
public:
    // The longest that a host's write waits for the other system.
    static constexpr Nanos write_patience = 5 * second;
    // The longest that a copy goes unanswered, as it holds places that other sets' copies wait for.
    static constexpr Nanos copy_patience = 60 * second;

    struct Call : ListNode {
        auto answer() {
            return unless_ready([this](Callback resume) {
                waiter = resume;
                return !linked();
            });
        }

        uint64_t id = 0;
        Nanos deadline = 0;
        uint32_t bytes = 0;
        bool is_copy = false;
        Callback waiter;
        WaitEntry entry;
        std::vector<std::byte> reply;
    };

    struct Request {
        remote::Kind kind = remote::Kind::open;
        uint32_t member = 0;
        Range range;
        uint64_t value = 0;
        PageSpan data;
    };

    // Sectors that a copy has read, and has yet to send. What hosts write there meanwhile is newer.
    struct Watch : ListNode {
        std::vector<Range> undisturbed(Range part) const;

        uint32_t member = 0;
        Range range;
        std::vector<Range> written;
    };

    Session(Exchange& exchange, Wire& wire, uint64_t set, Callback on_end);

    uint64_t id() const { return id_; }
    const Wire* wire() const { return wire_; }
    bool is_over() const { return wire_ == nullptr; }
    remote::Outcome outcome() const { return outcome_; }
    void end(remote::Outcome outcome);

    // For a copy, and for a host. After `call.answer()` it has been done, unless the session is over.
    void send(Call& call, const Request& request);
    void forward(Call& call, uint32_t member, const BlockIo& io);
    // False if the session is over.
    Task<bool> ask(Request request, std::vector<std::byte>* reply = nullptr);
    void watch(Watch& watch) { watches_.push_back(watch); }
    void on_message(const remote::Header& header, std::span<const std::byte> data);

private:
    void transmit(const Request& request, uint64_t id);
    void begin(Call& call, const Request& request);
    void finish(Call& call);
    void check_deadline();
    void time_copies();

    Exchange& exchange_;
    Wire* wire_;
    uint64_t set_;
    uint64_t id_;
    Callback on_end_;
    remote::Outcome outcome_ = remote::Outcome::ok;
    uint64_t last_call_ = 0;
    List<Call> calls_;
    List<Call> writes_;  // Hosts', oldest first.
    uint64_t unanswered_bytes_ = 0;
    Timer timer_;
    uint32_t copy_calls_ = 0;
    Timer copy_timer_;
    List<Watch> watches_;
};

}  // namespace svc::vdisk
