#include "tests/support/fake_link.h"

#include <utility>

namespace svc::test {

void FakeLink::connect(FakeLink& other) {
    ASSERT(!connected() && !other.connected());
    peer_ = &other;
    other.peer_ = this;
    post({Arrival::Kind::connected});
    other.post({Arrival::Kind::connected});
}

void FakeLink::send(Topic topic, std::span<const std::byte> header, PageSpan data) {
    ASSERT(header.size() <= max_header_bytes && data.size <= max_data_bytes);
    // An end that has yet to hear that its old connection is over must not speak on the new one.
    const auto is_news = [](const Arrival& each) { return each.kind == Arrival::Kind::disconnected; };
    if (!connected() || std::ranges::any_of(inbox_, is_news)) return room_.sched_signal_n(data.size);
    std::vector<std::byte> bytes(header.size() + data.size);
    std::ranges::copy(header, bytes.begin());
    if (data.size > 0) data.copy_to(&bytes[header.size()]);
    ++messages_sent;
    peer_->post({Arrival::Kind::message, topic, std::move(bytes), data.size});
}

void FakeLink::cut() {
    if (!connected()) return;
    FakeLink& other = *peer_;
    end_connection();
    other.end_connection();
}

void FakeLink::end_connection() {
    for (Arrival& arrival : inbox_) peer_->room_.sched_signal_n(std::exchange(arrival.room, 0));
    for (uint64_t lost = shard_.dice.below(inbox_.size() + 1);
         lost > 0 && inbox_.back().kind == Arrival::Kind::message; --lost)
        inbox_.pop_back();
    peer_ = nullptr;
    post({Arrival::Kind::disconnected});
}

void FakeLink::disconnect() {
    cut();
    inbox_.clear();
}

void FakeLink::set_stalled(bool stalled) {
    stalled_ = stalled;
    schedule();
}

void FakeLink::post(Arrival arrival) {
    if (max_delay > 0) arrival.due = shard_.now() + static_cast<Nanos>(shard_.dice.below(max_delay + 1));
    inbox_.push_back(std::move(arrival));
    schedule();
}

void FakeLink::schedule() {
    if (inbox_.empty() || stalled_ || entry_.linked()) return;
    if (inbox_.front().due > shard_.now())
        timer_.start(inbox_.front().due - shard_.now(), [this] { deliver(); });
    else
        shard_.run_queue().sched_async(entry_, [this] { deliver(); });
}

void FakeLink::deliver() {
    while (!inbox_.empty() && !stalled_ && inbox_.front().due <= shard_.now()) {
        const Arrival arrival = std::move(inbox_.front());
        inbox_.pop_front();
        if (arrival.room > 0) peer_->room_.sched_signal_n(arrival.room);
        switch (arrival.kind) {
            case Arrival::Kind::connected: receiver_->on_connected(); break;
            case Arrival::Kind::message: receiver_->on_message(arrival.topic, arrival.bytes); break;
            case Arrival::Kind::disconnected: receiver_->on_disconnected();
        }
    }
    schedule();
}

}  // namespace svc::test
