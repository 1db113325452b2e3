// This node's dealings with partner systems: it keeps the wires in line with the partnerships, stores what
// the partners say of themselves, and carries calls between their commands.
#pragma once

#include <atomic>
#include <future>
#include <list>
#include <map>

#include "core/error.h"
#include "drivers/fabric/sites.h"
#include "mgmt/records.h"
#include "mgmt/worker.h"

namespace svc::mgmt {

class Job;
class Node;

class NoAnswer : public Error {
public:
    NoAnswer(const std::string& reason, bool sent) : Error("{}", reason), was_sent(sent) {}

    bool was_sent;  // Then the partner may have acted on it, or may yet.
};

class Partners final : private Wire::Receiver {
public:
    using Time = std::chrono::steady_clock::time_point;

    explicit Partners(Node& node);
    ~Partners();

    // Listens, if the node has a fabric address. Throws Error.
    void start();
    // With the node's lock, when one has changed.
    void follow_partnerships();
    // Waits for the partners' calls that are running, which see `is_stopping`.
    void stop_calls();
    bool is_stopping() const { return is_stopping_; }
    void hang_up();

    // These three are for any thread but a shard.
    fabric::Contact contact(const Partnership& partnership) const;
    // Waits that long at most for a wire to a system. False if there is none.
    bool await_wire(uint64_t partner, std::chrono::milliseconds patience);
    // Without the node's lock or the cluster's. Throws NoAnswer.
    std::string call(uint64_t partner, const std::string& question, std::chrono::milliseconds patience);

private:
    struct Outgoing {
        Wire* wire;
        std::promise<std::optional<std::string>> answer;
    };
    struct Incoming {
        uint64_t wire;  // Its number.
        uint64_t id;
        uint64_t partner;
        Time deadline;
        std::string question;
    };

    void on_open(Wire& wire) override;
    void on_message(Wire& wire, std::span<const std::byte> message) override;
    void on_close(Wire& wire) override;
    Wire* dialled_wire(uint64_t partner) const;
    void dispatch_calls();
    void answer(const Incoming& call);

    fabric::SiteIdentity identity() const;
    void review(Job& job);
    void share_bandwidth();

    Node& node_;
    std::atomic<bool> is_stopping_ = false;
    // The first shard's, down to the blank line.
    std::unique_ptr<fabric::Sites> sites_;
    std::map<uint64_t, Wire*> wires_;  // By numbers that are never reused.
    std::map<uint64_t, Outgoing> outgoing_;
    uint64_t last_number_ = 0;
    size_t unanswered_ = 0;
    bool has_hung_up_ = false;

    Inbox<Incoming> incoming_;
    std::list<std::future<void>> answering_;  // The dispatcher's.
    Worker dispatcher_;
    Worker reviewer_;
};

}  // namespace svc::mgmt
