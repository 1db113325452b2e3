// One end of a link in memory, with seeded delays. The two ends may be on one shard or on two. Destroying an
// end is a crash: the other still gets some of what was on its way, and then `on_disconnected`.
#pragma once

#include <deque>
#include <vector>

#include "core/link.h"
#include "tests/support/test_shard.h"

namespace svc::test {

class FakeLink final : public Link {
public:
    explicit FakeLink(TestShard& shard, uint32_t room_bytes = 4 * max_data_bytes)
        : shard_(shard), room_(shard.run_queue(), room_bytes), timer_(shard) {}
    ~FakeLink() override { cut(); }

    void set_receiver(Receiver& receiver) override { receiver_ = &receiver; }
    WaitChannel& room() override { return room_; }
    void send(Topic topic, std::span<const std::byte> header, PageSpan data) override;
    void disconnect() override;

    // Each end gets `on_connected`. Nothing reconnects by itself.
    void connect(FakeLink& other);
    // Each end gets a random leading part of what was on its way, and then `on_disconnected`.
    void cut();
    // While it is stalled, nothing arrives at this end.
    void set_stalled(bool stalled);
    bool connected() const { return peer_ != nullptr; }
    size_t undelivered() const { return inbox_.size(); }

    Nanos max_delay = 0;  // Of what comes to this end. With 0, it needs no time to pass.
    uint64_t messages_sent = 0;

private:
    struct Arrival {
        enum class Kind : uint8_t { connected, message, disconnected } kind;
        Topic topic{};
        std::vector<std::byte> bytes;
        uint32_t room = 0;  // Owed to the sender.
        Nanos due = 0;
    };

    void post(Arrival arrival);
    void schedule();
    void deliver();
    void end_connection();

    TestShard& shard_;
    WaitChannel room_;
    Receiver* receiver_ = nullptr;
    FakeLink* peer_ = nullptr;
    std::deque<Arrival> inbox_;
    bool stalled_ = false;
    Timer timer_;
    WaitEntry entry_;
};

}  // namespace svc::test
