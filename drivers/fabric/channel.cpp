#include "drivers/fabric/channel.h"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>

namespace svc::fabric {
namespace {

// An outbox that has run out of buffers must be able to count on a receipt.
constexpr uint32_t lease_buffers = receipt_interval;
constexpr uint32_t bulk_buffers = bulk_window + Channel::room_bytes / (2 * Link::max_data_bytes) + 4;
constexpr uint32_t first_lease_buffer = posted_receives;
constexpr uint32_t first_bulk_buffer = first_lease_buffer + lease_buffers;
// After them is a page for empty batches.
constexpr size_t buffer_bytes = size_t{first_bulk_buffer + bulk_buffers} * batch_bytes;

static_assert(posted_receives <= Provider::queue_depth);

// Each read of a tcp queue is a system call, so it waits for the descriptor. But the provider promises that
// only after fi_trywait, which a busy shard does not reach.
constexpr uint32_t max_turns_unread = 64;

}  // namespace

Channel::Channel(Reactor& reactor, Provider& provider, Owner& owner)
    : reactor_(reactor),
      provider_(provider),
      owner_(owner),
      room_(reactor.shard().run_queue(), room_bytes),
      memory_(buffer_bytes + page_bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1),
      registration_(provider.register_memory(memory_.bytes())),
      leases_(buffers(first_lease_buffer, lease_buffers)),
      bulk_(buffers(first_bulk_buffer, bulk_buffers)) {}

std::span<std::byte> Channel::buffers(uint32_t first, uint32_t count) const {
    return memory_.bytes().subspan(size_t{first} * batch_bytes, size_t{count} * batch_bytes);
}

fid_ep& Channel::open(fi_info& route) {
    ASSERT(!endpoint_);
    queue_ = provider_.open_queue(1);
    endpoint_ = provider_.open_endpoint(route, *queue_);
    if (provider_.is_tcp()) catch_tagged_frames();
    check(fi_enable(endpoint_.get()), "enable an endpoint");
    for (uint32_t i = 0; i < posted_receives; ++i)
        check(post_receive(buffers(i, 1).data()), "post a receive");
    watch_.emplace(reactor_, Provider::descriptor_of(queue_->fid), 0, [this](uint32_t) { on_ready(); });
    return *endpoint_;
}

// One wrong bit makes a frame a tagged one, for which the tcp provider uses the endpoint's shared receive
// queue even if it has none. This gives it one, with a receive that any such frame is too long for.
void Channel::catch_tagged_frames() {
    shared_receives_ = provider_.open_shared_receives();
    check(fi_ep_bind(endpoint_.get(), &shared_receives_->fid, 0), "bind a receive queue");
    check(fi_trecv(shared_receives_.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, ~uint64_t{0}, nullptr),
          "post a receive");
}

void Channel::start() {
    watch_->set_events(EPOLLIN);
    reactor_.add_poller(*this);
}

void Channel::close() {
    unlink();
    wait_cancel(flush_);
    watch_.reset();
    endpoint_.reset();
    shared_receives_.reset();
    queue_.reset();
    room_.sched_signal_n(leases_.clear() + bulk_.clear());
    sent_ = sent_and_consumed_ = consumed_ = consumed_and_told_ = 0;
}

void Channel::fail(ssize_t error) {
    const bool closed = error == FI_ECANCELED || error == FI_ENOTCONN;
    owner_.on_broken(closed ? "it was closed" : library().strerror(static_cast<int>(error)),
                     error == FI_ETRUNC);
}

void Channel::on_ready() {
    ready_ = true;
    // A verbs descriptor stays ready until fi_trywait, which would also ask for another interrupt.
    if (!provider_.is_tcp()) watch_->set_events(0);
}

void Channel::prepare_to_sleep() {
    watch_->set_events(EPOLLIN);
    ready_ = !provider_.may_sleep_on(queue_->fid);
}

bool Channel::poll() {
    const bool ready = std::exchange(ready_, false);
    if (provider_.is_tcp() && !ready && ++turns_unread_ < max_turns_unread) return false;
    turns_unread_ = 0;
    size_t size = receive();
    const bool worked = ready || size > 0;
    // More is likely behind a large batch. After a small one, looking would only delay the answer.
    for (uint32_t i = 1; i < receipt_interval && size > Link::max_data_bytes && started(); ++i)
        size = receive();
    return worked;
}

void Channel::drain() {
    for (uint32_t i = 0; i < posted_receives && started() && receive() > 0; ++i) {
    }
}

size_t Channel::receive() {
    std::array<fi_cq_msg_entry, posted_receives> entries;
    const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN || count == 0) return 0;
    if (count < 0) {
        fi_cq_err_entry failure{};
        fail(count == -FI_EAVAIL && fi_cq_readerr(queue_.get(), &failure, 0) > 0 ? failure.err : -count);
        return 0;
    }
    size_t size = 0;
    for (const fi_cq_msg_entry& entry : std::span(entries).first(static_cast<size_t>(count))) {
        if (!started()) break;
        size = entry.len;
        consume({static_cast<std::byte*>(entry.op_context), size});
    }
    return size;
}

bool Channel::take_header(std::span<const std::byte> batch) {
    const auto header = read_struct<BatchHeader>(batch);
    if (!header || header->crc.get() != crc_of(batch) || header->sequence.get() != consumed_) return false;
    const uint64_t consumed = header->consumed.get();
    if (consumed < sent_and_consumed_ || consumed > sent_) return false;
    for (; sent_and_consumed_ < consumed; ++sent_and_consumed_)
        if (const Unconsumed& sent = unconsumed_[sent_and_consumed_ % posted_receives]; sent.outbox)
            sent.outbox->recycle(sent.buffer);
    return true;
}

void Channel::consume(std::span<std::byte> batch) {
    if (!take_header(batch)) return owner_.on_broken("a batch has a wrong checksum or number", true);
    for (std::span<const std::byte> rest = batch.subspan(sizeof(BatchHeader)); !rest.empty();) {
        const auto header = read_struct<MessageHeader>(rest);
        if (!header || header->topic > Link::Topic::tasks ||
            header->size.get() > std::min<size_t>(rest.size() - sizeof *header, max_message_bytes))
            return owner_.on_broken("a message is malformed", true);
        const std::span<const std::byte> message = rest.subspan(sizeof *header, header->size.get());
        rest = rest.subspan(sizeof *header + message.size());
        owner_.on_message(header->topic, message);
        if (!started()) return;
    }
    if (const ssize_t result = post_receive(batch.data()); result < 0) return fail(-result);
    ++consumed_;
    flush_at_end_of_turn();
}

ssize_t Channel::post_receive(std::byte* buffer) {
    fid_ep* receives = shared_receives_ ? shared_receives_.get() : endpoint_.get();
    return fi_recv(receives, buffer, batch_bytes, fi_mr_desc(registration_.get()), 0, buffer);
}

void Channel::send(Link::Topic topic, std::span<const std::byte> header, PageSpan data) {
    ASSERT(header.size() <= Link::max_header_bytes && data.size <= Link::max_data_bytes);
    if (!started()) return room_.sched_signal_n(data.size);
    flush_at_end_of_turn();
    // A full batch leaves at once, so that the partner works on it while the next is filled.
    if ((topic == Link::Topic::leases ? leases_ : bulk_).add(topic, header, data)) flush(true);
}

void Channel::flush_at_end_of_turn() {
    if (!flush_.linked()) reactor_.shard().end_of_turn().sched_async(flush_, [this] { flush(false); });
}

void Channel::flush(bool only_one) {
    while (post_front(leases_, lease_window)) {
    }
    while (post_front(bulk_, bulk_window))
        if (only_one) return;
    if (consumed_ - consumed_and_told_ < receipt_interval || sent_ - sent_and_consumed_ == posted_receives)
        return;
    const size_t offset = buffer_bytes + sent_ % posted_receives * sizeof(BatchHeader);
    post(nullptr, memory_.bytes().subspan(offset, sizeof(BatchHeader)));
}

bool Channel::post_front(Outbox& outbox, uint32_t window) {
    const Outbox::Batch* batch = outbox.front();
    if (!batch || sent_ - sent_and_consumed_ >= window || !post(&outbox, {batch->bytes, batch->size}))
        return false;
    room_.sched_signal_n(batch->data_bytes);
    outbox.pop();
    return true;
}

bool Channel::post(Outbox* outbox, std::span<std::byte> batch) {
    BatchHeader header{};
    header.sequence.set(sent_);
    header.consumed.set(consumed_);
    std::ranges::copy(bytes_of(header), batch.begin());
    header.crc.set(crc_of(batch));
    std::ranges::copy(bytes_of(header.crc), batch.begin());

    const ssize_t result =
        fi_send(endpoint_.get(), batch.data(), batch.size(), fi_mr_desc(registration_.get()), 0, nullptr);
    if (result == -FI_EAGAIN)
        flush_at_end_of_turn();
    else if (result < 0)
        fail(-result);
    if (result < 0) return false;
    unconsumed_[sent_++ % posted_receives] = {outbox, batch.data()};
    consumed_and_told_ = consumed_;
    return true;
}

}  // namespace svc::fabric
