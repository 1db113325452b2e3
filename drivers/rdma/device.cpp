#include "drivers/rdma/device.h"

#include <algorithm>
#include <utility>

namespace svc::rdma {
namespace {

// A failed completion has no opcode, so its ID must say which queue it is from. A send's ID is its sequence.
constexpr uint64_t receive_mark = uint64_t{1} << 63;
constexpr Nanos tick_interval = second;
// A software adapter does the wire's work inside `post`, and its hosts take about as long to come back. If
// the shard sleeps meanwhile, the scheduler gives its processor away. So time spent posting buys time awake.
// A doorbell buys next to none.
constexpr Nanos awake_per_posting = 4;
constexpr Nanos max_awake = millisecond;

Region make_region(Adapter& adapter, std::span<std::byte> memory) {
    return {memory, adapter.register_memory(memory)};
}

}  // namespace

Device::Device(Shard& shard, Adapter& adapter, std::span<std::byte> pages)
    : Device{shard, adapter, make_region(adapter, pages),
             make_region(adapter, zero_span(max_io_bytes).first_run()),
             std::make_shared<std::atomic<uint32_t>>(0)} {}

Device::Device(Shard& shard, Adapter& adapter, const Device& first)
    : Device(shard, adapter, first.pages_, first.zeros_, first.adapter_connections_) {}

Device::Device(Shard& shard, Adapter& adapter, Region pages, Region zeros,
               std::shared_ptr<std::atomic<uint32_t>> adapter_connections)
    : shard_(shard),
      adapter_(adapter),
      limits_(adapter.limits()),
      completion_slots_(shard.run_queue(), limits_.completion_slots - receive_slots),
      pages_(std::move(pages)),
      zeros_(std::move(zeros)),
      receive_memory_(divide_up(uint64_t{receive_slots} * max_message_bytes, page_bytes)),
      receive_region_(make_region(adapter, receive_memory_.bytes())),
      receives_(receive_slots),
      adapter_connections_(std::move(adapter_connections)),
      tick_(shard) {
    for (size_t i = 0; i < receive_slots; ++i) {
        auto& [request, buffer] = receives_[i];
        buffer = {reinterpret_cast<uintptr_t>(receive_buffer(i)), max_message_bytes,
                  receive_region_.registration->key};
        request = {receive_mark | i, i + 1 < receive_slots ? &receives_[i + 1].request : nullptr, &buffer, 1};
    }
    adapter.post_receives(receives_.front().request);
}

void Device::add(uint32_t number, Connection& connection) {
    ASSERT(connections_.emplace(number, &connection).second);
    ++*adapter_connections_;
    keep_ticking();
}

void Device::remove(uint32_t number) {
    connections_.erase(number);
    --*adapter_connections_;
    last_found_ = nullptr;
}

void Device::linger(std::unique_ptr<Link> link) {
    link->lost = {};
    lingering_.push_back({shard_.now(), std::move(link)});
}

Connection* Device::find(uint32_t number) {
    if (last_found_ && last_found_->number_ == number) return last_found_;
    const auto found = connections_.find(number);
    return last_found_ = found == connections_.end() ? nullptr : found->second;
}

ibv_send_wr& Device::stage(Connection& connection) {
    if (staged_count_ == staging_slots) post_staged();
    if (!end_of_turn_.linked()) shard_.end_of_turn().sched_async(end_of_turn_, [this] { post_staged(); });
    if (!connection.linked()) with_staged_work_.push_back(connection);
    Staged& staged = staging_[staged_count_++];
    staged.request.sg_list = staged.pieces.data();
    return staged.request;
}

void Device::post_staged() {
    const Nanos began = shard_.clock().now();
    while (!with_staged_work_.empty()) with_staged_work_.pop_front().post_staged();
    staged_count_ = 0;
    const Nanos now = shard_.clock().now();
    awake_until_ = std::min(std::max(awake_until_, now) + awake_per_posting * (now - began), now + max_awake);
}

bool Device::poll() {
    std::array<ibv_wc, poll_batch> completions;
    const size_t count = adapter_.poll(completions);
    dispatch(std::span(completions).first(count));
    if (spent_count_ >= refill_batch || (count == 0 && spent_count_ > 0)) refill();
    return count > 0;
}

void Device::refill() {
    adapter_.post_receives(*std::exchange(spent_, nullptr));
    spent_count_ = 0;
}

void Device::prepare_to_sleep() {
    if (shard_.now() >= awake_until_)
        adapter_.arm();
    else if (!staying_awake_.linked())
        shard_.run_queue().sched_async(staying_awake_, [] {});
}

void Device::dispatch(std::span<const ibv_wc> completions) {
    for (const ibv_wc& completion : completions) {
        Connection* connection = find(completion.qp_num);
        if (connection && completion.status != IBV_WC_SUCCESS)
            connection->fail(ibv_wc_status_str(completion.status));
        if (completion.wr_id & receive_mark) {
            const size_t index = completion.wr_id & ~receive_mark;
            if (connection) connection->on_received({receive_buffer(index), completion.byte_len});
            receives_[index].request.next = std::exchange(spent_, &receives_[index].request);
            ++spent_count_;
        } else if (connection) {
            connection->on_completed(completion.wr_id);
        }
    }
}

void Device::keep_ticking() {
    if (!tick_.running()) tick_.start(tick_interval, [this] { on_tick(); });
}

void Device::on_tick() {
    if (!destroying_.linked()) destroy_lingering();
    for (const auto& [number, connection] : connections_) connection->on_tick();
    if (!connections_.empty() || !lingering_.empty()) keep_ticking();
}

// A few in each turn: every one is a call into the adapter's firmware, and I/O must go on between them.
void Device::destroy_lingering() {
    if (lingering_.empty() || shard_.now() - lingering_.front().since < tick_interval) return;
    lingering_.pop_front();
    shard_.run_queue().sched_async(destroying_, [this] { destroy_lingering(); });
}

bool Device::at_rest() const {
    return connections_.empty() && lingering_.empty() &&
           completion_slots_.count() == limits_.completion_slots - receive_slots;
}

}  // namespace svc::rdma
