#include "tests/sim/wire.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace svc::sim {
namespace {

const Counter message_lost("rare paths", "a message was lost with its connection");

}  // namespace

class WireEnd final : public Link {
public:
    WireEnd(Wire& wire, Process& owner)
        : process(owner), wire_(wire), room_(owner.shard.run_queue(), wire.plan_.link_room) {}

    void set_receiver(Receiver& receiver) override { receiver_ = &receiver; }
    WaitChannel& room() override { return room_; }

    void send(Topic topic, std::span<const std::byte> header, PageSpan data) override {
        if (topic == Topic::group) wire_.on_group_message(process.node);
        process.step();
        ASSERT(header.size() <= max_header_bytes && data.size <= max_data_bytes);
        if (!open_) return refund(data.size);
        Wire::Packet& packet = batch_.emplace_back(Wire::Packet{.topic = topic, .room = data.size});
        packet.bytes.reserve(header.size() + data.size);
        packet.bytes.assign(header.begin(), header.end());
        data.for_each_run([&](auto run) { packet.bytes.insert(packet.bytes.end(), run.begin(), run.end()); });
        if (!flush_entry_.linked())
            process.shard.end_of_turn().sched_async(flush_entry_, [this] { flush(); });
    }

    void disconnect() override {
        if (lane == nullptr) return;
        say("node {} is disconnected", process.node);
        flush();
        wire_.close(*std::exchange(lane, nullptr));
        open_ = false;
        wire_.dial_later();
    }

    void receive(const Wire::Lane& by, const Wire::Packet& packet) {
        if (lane != by.back) return;
        if (packet.kind == Wire::Packet::Kind::hello) {
            say("node {} is connected", process.node);
            open_ = true;
            return receiver_->on_connected();
        }
        if (packet.kind == Wire::Packet::Kind::message)
            return receiver_->on_message(packet.topic, packet.bytes);
        const bool was_open = open_;
        disconnect();
        if (was_open) receiver_->on_disconnected();
    }

    void refund(uint32_t bytes) {
        if (bytes > 0) process.post([this, bytes] { room_.sched_signal_n(bytes); });
    }

    Process& process;
    Wire::Lane* lane = nullptr;  // Outward.

private:
    void flush() {
        for (Wire::Packet& packet : batch_) wire_.put(*lane, std::move(packet));
        batch_.clear();
    }

    Wire& wire_;
    WaitChannel room_;
    Receiver* receiver_ = nullptr;
    bool open_ = false;
    std::vector<Wire::Packet> batch_;
    WaitEntry flush_entry_;
};

Link& Wire::attach(Process& process) {
    for (Lane& lane : lanes_)
        if (lane.from.process.node == process.node && std::exchange(lane.silent, false)) move(lane);
    dial_later();
    return *(ends_[place_of(process.node)] = new WireEnd(*this, process));
}

void Wire::detach(uint32_t node, bool powered) {
    WireEnd* const end = std::exchange(ends_[place_of(node)], nullptr);
    if (end == nullptr || end->lane == nullptr) return;
    end->lane->silent = !powered;
    close(*end->lane);
}

void Wire::set_blocked(uint32_t node, bool blocked) {
    blocked_[place_of(node)] = blocked;
    for (Lane& lane : lanes_) move(lane);
}

void Wire::reset() {
    const uint32_t first = below(2);
    if (ends_[first] == nullptr || ends_[first]->lane == nullptr) return;
    Lane& lane = *ends_[first]->lane;
    close(lane);
    // Else what comes the other way is still on its way, and arrives long after its sender has given it up.
    if (one_in(2)) return close(*lane.back);
    const Nanos delay = spread(millisecond, plan_.lease);
    for (Packet& packet : lane.back->packets) packet.due += delay;
}

void Wire::dial_later() {
    if (!std::exchange(dialling_, true)) after(spread(millisecond, 500 * millisecond), [this] { dial(); });
}

void Wire::dial() {
    dialling_ = false;
    if (ends_[0] == nullptr || ends_[1] == nullptr ||
        (ends_[0]->lane != nullptr && ends_[1]->lane != nullptr && ends_[0]->lane->back == ends_[1]->lane))
        return;
    const auto is_free = [](const WireEnd* end) { return end->lane == nullptr && end->process.awake(); };
    if (blocked_[0] || blocked_[1] || !std::ranges::all_of(ends_, is_free)) return dial_later();
    for (const uint32_t place : {0, 1})
        ends_[place]->lane = &lanes_.emplace_back(Lane{*ends_[place], *ends_[1 - place]});
    for (const uint32_t place : {0, 1}) {
        ends_[place]->lane->back = ends_[1 - place]->lane;
        put(*ends_[place]->lane, {.kind = Packet::Kind::hello});
    }
}

void Wire::put(Lane& lane, Packet packet) {
    if (lane.closed) return lane.from.refund(packet.room);
    packet.due = now() + between(0, plan_.link_delay + extra_delay);
    auto place = lane.packets.end();
    const auto yields = [](const Packet& other) {
        return other.kind == Packet::Kind::message && other.topic != Link::Topic::leases;
    };
    if (packet.topic == Link::Topic::leases)
        while (place != lane.packets.begin() && yields(*std::prev(place))) --place;
    lane.packets.insert(place, std::move(packet));
    move(lane);
}

void Wire::close(Lane& lane) {
    if (lane.closed) return;
    for (size_t lost = one_in(2) ? 0 : below(lane.packets.size() + 1); lost > 0; --lost) {
        message_lost();
        lane.from.refund(lane.packets.back().room);
        lane.packets.pop_back();
    }
    put(lane, {.kind = Packet::Kind::goodbye});
    if (one_in(4)) lane.packets.back().due += spread(millisecond, 2 * plan_.lease);
    lane.closed = true;
}

void Wire::move(Lane& lane) {
    while (!lane.moving && !lane.packets.empty() && !blocked_[place_of(lane.from.process.node)]) {
        Packet& packet = lane.packets.front();
        if (packet.kind == Packet::Kind::goodbye && lane.silent) return;
        if (packet.due > now()) {
            lane.moving = true;
            return after(packet.due - now(), [this, &lane] {
                lane.moving = false;
                move(lane);
            });
        }
        lane.from.refund(packet.room);
        lane.to.process.post([&lane, arrived = std::move(packet)] { lane.to.receive(lane, arrived); });
        lane.packets.pop_front();
    }
}

}  // namespace svc::sim
