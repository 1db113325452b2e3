#include "tests/sim/remote_wires.h"

#include "tests/sim/node.h"
#include "vdisk/replicator.h"

namespace svc::sim {
namespace {

const Counter cut("remote copy", "wires were cut");
const Counter silenced("remote copy", "wires fell silent");
const Counter slowed("remote copy", "wires were slow");
const Counter outlived("remote copy", "a message arrived after its sender had closed the wire or died");

// As mgmt does, a single node hangs up before it drains its cache to stop.
bool takes_wires(const Node& node) { return node.member ? node.started() : node.accepts_logins(); }

}  // namespace

class RemoteWires::End final : public svc::Wire {
public:
    End(RemoteWires& wires, Route& route, Node& node, uint64_t system)
        : wires_(wires), route_(route), node_(node), system_(system) {}

    uint64_t partner() const override { return 3 - system_; }
    bool is_dialled() const override { return system_ == route_.system; }
    bool is_open() const { return is_open_ && node_.process.alive(); }

    void open(End& other) {
        other_ = &other;
        node_.process.post([this] {
            node_.replicator->set_bandwidth(partner(), wires_.bytes_per_second_);
            node_.replicator->on_open(*this);
        });
        watch();
    }

    void send(Topic /*topic*/, std::span<const std::byte> header, PageSpan data) override {
        wires_.on_message(system_);
        node_.process.step();
        ASSERT(!is_gone_ && header.size() + data.size <= max_message_bytes);
        if (!takes_wires(node_)) close();
        if (!is_open_) return;
        std::vector<std::byte> message(header.begin(), header.end());
        message.resize(header.size() + data.size);
        data.copy_to(message.data() + header.size());
        add_to_hash(message.size());
        put(std::move(message));
    }

    void close() override {
        if (!std::exchange(is_open_, false)) return;
        if (one_in(2)) packets_.clear();
        if (!one_in(4)) put({});
        node_.process.post([this] {
            say("node {} loses a wire that it {}", node_.process.node, is_dialled() ? "dialled" : "answered");
            node_.replicator->on_close(*this);
            is_gone_ = true;
        });
    }

private:
    struct Packet {
        Nanos due;
        std::vector<std::byte> message;  // None, for the end.
    };

    void put(std::vector<std::byte> message) {
        packets_.push_back(
            {now() + between(wires_.delay_ / 2, wires_.delay_) + wires_.extra_delay_, std::move(message)});
        move();
    }

    void move() {
        if (packets_.empty() || std::exchange(is_moving_, true)) return;
        after(std::max(packets_.front().due, route_.silent_until) - now(), [this] {
            is_moving_ = false;
            while (!packets_.empty() && std::max(packets_.front().due, route_.silent_until) <= now()) {
                other_->node_.process.post([this, message = std::move(packets_.front().message)] {
                    if (message.empty() || !takes_wires(other_->node_)) other_->close();
                    if (!other_->is_open_) return;
                    if (!is_open()) outlived();
                    other_->node_.replicator->on_message(*other_, message);
                });
                packets_.pop_front();
            }
            move();
        });
    }

    void watch() {
        if (!is_open()) return;
        if (other_->is_open() && other_->node_.process.awake() && now() >= route_.silent_until)
            heard_at_ = now();
        if (now() > heard_at_ + patience_) return close();
        after(250 * millisecond, [this] { watch(); });
    }

    RemoteWires& wires_;
    Route& route_;
    Node& node_;
    const uint64_t system_;
    const Nanos patience_ = between(second, 8 * second);
    End* other_ = nullptr;
    std::deque<Packet> packets_;
    Nanos heard_at_ = now();
    bool is_open_ = true;
    bool is_gone_ = false;
    bool is_moving_ = false;

    friend class RemoteWires;
};

RemoteWires::RemoteWires(Site& first, Site& other)
    : sites_{&first, &other},
      delay_(spread(100 * microsecond, 40 * millisecond)),
      bytes_per_second_(one_of({0, 0, 256 << 10, 2 << 20})) {
    for (const uint64_t system : {1, 2})
        for (const uint32_t from : {1, 2})
            for (const uint32_t to : {1, 2}) tend(routes_.emplace_back(Route{system, from, to}));
}

void RemoteWires::tend(Route& route) {
    if ((route.dialled == nullptr || !route.dialled->is_open()) && now() >= route.silent_until) dial(route);
    after(between(10 * millisecond, second), [this, &route] { tend(route); });
}

void RemoteWires::dial(Route& route) {
    Node* const near = sites_[route.system - 1]->machine(route.from).node;
    Node* const far = sites_[2 - route.system]->machine(route.to).node;
    for (const Node* node : {near, far})
        if (node == nullptr || !takes_wires(*node) || !node->process.awake()) return;
    route.dialled = new End(*this, route, *near, route.system);
    End& answered = *new End(*this, route, *far, 3 - route.system);
    answered.open(*route.dialled);
    route.dialled->open(answered);
}

void RemoteWires::strike(Nanos duration) {
    const Counter& fault = *one_of({&cut, &silenced, &slowed});
    fault();
    say("=== {}, {} ms", fault.name, duration / millisecond);
    if (&fault == &slowed) {
        extra_delay_ = spread(duration / 16, duration);
        return after(duration, [this] { extra_delay_ = 0; });
    }
    const uint64_t odds = one_of({1, 1, 2});
    for (Route& route : routes_) {
        if (!one_in(odds)) continue;
        if (&fault == &silenced || one_in(2))
            route.silent_until = std::max(route.silent_until, now() + duration);
        if (&fault == &cut && route.dialled != nullptr)
            (one_in(2) ? route.dialled : route.dialled->other_)->close();
    }
}

}  // namespace svc::sim
