#include "tests/support/fake_fabric.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/error.h"

namespace svc::test {

class FakeRdmaLink final : public rdma::Link {
public:
    FakeRdmaLink(FakeFabric& fabric, FakePeer& host)
        : peer(&host), fabric_(&fabric), number_(fabric.next_number_++) {
        fabric.links_[number_] = this;
    }
    ~FakeRdmaLink() override {
        fabric_->links_.erase(number_);
        if (!peer) return;
        ASSERT(peer->state != FakePeer::State::waiting);
        peer->link_ = nullptr;
    }

    uint32_t accept(std::span<const std::byte> private_data, uint32_t send_slots,
                    uint32_t read_depth) override {
        ASSERT(read_depth <= offered_read_depth && adapter == fabric_);
        queue_.resize(send_slots);
        read_depth_ = read_depth;
        inline_bytes = fabric_->inline_bytes;
        answer(FakePeer::State::accepted, private_data);
        return number_;
    }

    void reject(std::span<const std::byte> private_data) override {
        answer(FakePeer::State::rejected, private_data);
    }

    bool post(ibv_send_wr& chain) override {
        if (peer && peer->refuses_posts) return false;
        ++fabric_->counts.posts;
        if (fabric_->on_post) fabric_->on_post();
        for (const ibv_send_wr* request = &chain; request; request = request->next) enqueue(*request);
        return true;
    }

    void disconnect() override {
        failed = true;
        if (peer) peer->state = FakePeer::State::disconnected;
    }

    void move_to(FakeFabric& fabric) {
        ASSERT(queue_.empty() && !lost);
        fabric_->links_.erase(number_);
        fabric_ = &fabric;
        number_ = fabric.next_number_++;
        fabric.links_[number_] = this;
    }

    void deliver(std::span<const std::byte> message) {
        backlog_.emplace_back(message.begin(), message.end());
        deliver_backlog();
    }

    // True if the message need not wait for a receive buffer.
    bool deliver_now(std::span<const std::byte> message) { return backlog_.empty() && receive(message); }

    size_t run(size_t limit) {
        size_t ran = deliver_backlog();
        for (; ran < limit && executed_ != posted_; ++ran) {
            if (failed ? peer && peer->never_flushes : !peer || peer->stalled) break;
            const Entry& entry = at(executed_++);
            const ibv_wc_status status = failed ? IBV_WC_WR_FLUSH_ERR : execute(entry);
            failed |= status != IBV_WC_SUCCESS;
            if (entry.opcode == IBV_WR_RDMA_READ) --reads_;
            if (!failed && !entry.signalled) continue;
            ++fabric_->counts.send_completions;
            // The spare field tells `poll` which slots this frees.
            fabric_->complete({.wr_id = entry.id, .status = status, .qp_num = number_, .src_qp = executed_});
        }
        return ran;
    }

    bool may_touch(std::span<const std::byte> memory) {
        const auto begin = reinterpret_cast<uintptr_t>(memory.data());
        for (uint32_t position = executed_; position != posted_; ++position)
            for (const ibv_sge& piece : at(position).local())
                if (piece.addr < begin + memory.size() && begin < piece.addr + piece.length) return true;
        return false;
    }

    FakePeer* peer;
    uint32_t offered_read_depth = 0;
    uint32_t reaped = 0;
    bool failed = false;

private:
    struct Entry {
        std::span<const ibv_sge> local() const { return std::span(pieces).first(piece_count); }

        uint64_t id;
        ibv_wr_opcode opcode;
        bool signalled;
        uint64_t address;
        uint32_t key;
        uint32_t inline_size;
        size_t piece_count;
        std::array<std::byte, rdma::max_inline_bytes> inline_bytes;
        std::array<ibv_sge, rdma::max_gather> pieces;
    };

    Entry& at(uint32_t position) { return queue_[position % queue_.size()]; }

    void answer(FakePeer::State state, std::span<const std::byte> private_data) {
        if (!peer) return;
        ASSERT(peer->state == FakePeer::State::waiting);
        peer->state = state;
        peer->answer.assign(private_data.begin(), private_data.end());
    }

    void enqueue(const ibv_send_wr& request) {
        const bool reads = request.opcode == IBV_WR_RDMA_READ;
        const std::span<const ibv_sge> pieces(request.sg_list, request.num_sge);
        ASSERT(posted_ - reaped < queue_.size());
        ASSERT(!reads || ++reads_ <= read_depth_);
        ASSERT(pieces.size() <=
               (reads ? fabric_->adapter_limits.read_gather : fabric_->adapter_limits.write_gather));
        ++fabric_->counts.work_requests;
        Entry& entry = at(posted_++);
        entry.id = request.wr_id;
        entry.opcode = request.opcode;
        entry.signalled = request.send_flags & IBV_SEND_SIGNALED;
        entry.address = request.wr.rdma.remote_addr;
        entry.key = request.opcode == IBV_WR_SEND_WITH_INV ? request.invalidate_rkey : request.wr.rdma.rkey;
        entry.piece_count = entry.inline_size = 0;
        if (request.send_flags & IBV_SEND_INLINE) {
            ASSERT(pieces.size() == 1 && pieces[0].length <= inline_bytes);
            ++fabric_->counts.inline_messages;
            entry.inline_size = pieces[0].length;
            // NOLINTNEXTLINE(performance-no-int-to-ptr): the verbs pass addresses as numbers.
            std::memcpy(entry.inline_bytes.data(), reinterpret_cast<const void*>(pieces[0].addr),
                        entry.inline_size);
        } else {
            entry.piece_count = pieces.size();
            std::ranges::copy(pieces, entry.pieces.begin());
        }
    }

    ibv_wc_status execute(const Entry& entry) {
        if (entry.opcode == IBV_WR_RDMA_READ || entry.opcode == IBV_WR_RDMA_WRITE) return move(entry);
        ASSERT(entry.piece_count <= 1);
        const std::span<const std::byte> message =
            entry.piece_count == 0 ? std::span(entry.inline_bytes).first(entry.inline_size)
                                   : fabric_->registered(entry.pieces[0]);
        peer->on_message(message,
                         entry.opcode == IBV_WR_SEND_WITH_INV ? std::optional(entry.key) : std::nullopt);
        return IBV_WC_SUCCESS;
    }

    ibv_wc_status move(const Entry& entry) {
        uint64_t address = entry.address;
        for (const ibv_sge& piece : entry.local()) {
            const std::span<std::byte> local = fabric_->registered(piece);
            const std::span<std::byte> remote = peer->memory(entry.key);
            if (address > remote.size() || remote.size() - address < local.size()) {
                ++fabric_->counts.access_errors;
                return IBV_WC_REM_ACCESS_ERR;
            }
            if (fabric_->moves_data && entry.opcode == IBV_WR_RDMA_READ)
                std::memcpy(local.data(), &remote[address], local.size());
            else if (fabric_->moves_data)
                std::memcpy(&remote[address], local.data(), local.size());
            address += local.size();
        }
        return IBV_WC_SUCCESS;
    }

    size_t deliver_backlog() {
        size_t delivered = 0;
        for (; !backlog_.empty() && receive(backlog_.front()); ++delivered) backlog_.pop_front();
        return delivered;
    }

    bool receive(std::span<const std::byte> message) {
        if (failed) return true;
        if (fabric_->receives_.empty()) return false;
        const FakeFabric::Receive slot = fabric_->receives_.front();
        fabric_->receives_.pop_front();
        failed = message.size() > slot.buffer.length;
        if (!failed) std::ranges::copy(message, fabric_->registered(slot.buffer).begin());
        fabric_->complete({.wr_id = slot.id,
                           .status = failed ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS,
                           .opcode = IBV_WC_RECV,
                           .byte_len = static_cast<uint32_t>(message.size()),
                           .qp_num = number_});
        return true;
    }

    FakeFabric* fabric_;
    uint32_t number_;
    std::vector<Entry> queue_;
    uint32_t posted_ = 0;
    uint32_t executed_ = 0;
    uint32_t read_depth_ = 0;
    uint32_t reads_ = 0;
    std::deque<std::vector<std::byte>> backlog_;
};

FakePeer::~FakePeer() {
    if (link_) link_->peer = nullptr;
}

void FakePeer::send(std::span<const std::byte> message) {
    if (link_ && state == State::accepted && !link_->deliver_now(message)) link_->deliver(message);
}

size_t FakePeer::run(size_t limit) { return link_ ? link_->run(limit) : 0; }

void FakePeer::disconnect() {
    state = State::disconnected;
    if (link_ && link_->lost) link_->lost("the host disconnected");
}

void FakePeer::break_queue_pair() {
    if (link_) link_->failed = true;
}

std::span<std::byte> FakePeer::memory(uint32_t key) {
    const auto found = regions.find(key);
    return found == regions.end() ? std::span<std::byte>() : found->second;
}

void FakePeer::on_message(std::span<const std::byte> message, std::optional<uint32_t> invalidated_key) {
    inbox.push_back({{message.begin(), message.end()}, invalidated_key});
}

struct FakeFabric::FakeListener final : rdma::Listener {
    ~FakeListener() override { fabric->listeners_.erase(address.port()); }

    FakeFabric* fabric = nullptr;
    SocketAddress address;
    std::function<void(std::unique_ptr<rdma::Link>)> requested;
};

struct FakeFabric::FakeRegistration final : rdma::Registration {
    ~FakeRegistration() override { (*domain)[key] = {}; }

    std::shared_ptr<Domain> domain;
};

std::unique_ptr<rdma::Listener> FakeFabric::listen(
    const rdma::Address& address, std::function<void(std::unique_ptr<rdma::Link>)> requested) {
    auto listener = std::make_unique<FakeListener>();
    listener->adapters = {this};
    listener->fabric = this;
    listener->address = address.socket;
    listener->requested = std::move(requested);
    ASSERT(listeners_.emplace(address.socket.port(), listener.get()).second);
    return listener;
}

rdma::Adapter& FakeFabric::share(rdma::Adapter& first) {
    if (has_no_queues) throw Error("it cannot make a completion queue");
    domain_ = static_cast<FakeFabric&>(first).domain_;
    return *this;
}

void FakeFabric::take_over(rdma::Link& link) {
    if (takes_no_links) throw Error("cannot pass it to another core");
    static_cast<FakeRdmaLink&>(link).move_to(*this);
}

size_t FakeFabric::registrations_of(std::span<const std::byte> memory) const {
    return std::ranges::count(*domain_, memory.data(), &std::span<std::byte>::data);
}

void FakeFabric::connect(FakePeer& peer, uint16_t port, std::span<const std::byte> private_data,
                         uint32_t read_depth) {
    ASSERT(peer.state == FakePeer::State::unconnected);
    const auto found = listeners_.find(port);
    peer.state = found == listeners_.end() ? FakePeer::State::rejected : FakePeer::State::waiting;
    if (found == listeners_.end()) return;
    const FakeListener& listener = *found->second;
    auto link = std::make_unique<FakeRdmaLink>(*this, peer);
    link->adapter = this;
    link->offered_read_depth = read_depth;
    link->request = {
        {private_data.begin(), private_data.end()}, listener.address, listener.address, read_depth};
    peer.link_ = link.get();
    listener.requested(std::move(link));
}

bool FakeFabric::run() {
    size_t ran = 0;
    for (const auto& [number, link] : links_) ran += link->run(SIZE_MAX);
    return ran > 0;
}

bool FakeFabric::may_touch(std::span<const std::byte> memory) const {
    return std::ranges::any_of(links_, [&](const auto& each) { return each.second->may_touch(memory); });
}

std::unique_ptr<rdma::Registration> FakeFabric::register_memory(std::span<std::byte> memory) {
    auto registration = std::make_unique<FakeRegistration>();
    registration->domain = domain_;
    registration->key = static_cast<uint32_t>(domain_->size());
    domain_->push_back(memory);
    return registration;
}

std::span<std::byte> FakeFabric::registered(const ibv_sge& piece) const {
    const std::span<std::byte> region = domain_->at(piece.lkey);
    const uint64_t offset = piece.addr - reinterpret_cast<uintptr_t>(region.data());
    ASSERT(piece.length > 0 && offset < region.size() && piece.length <= region.size() - offset);
    return region.subspan(offset, piece.length);
}

void FakeFabric::post_receives(ibv_recv_wr& chain) {
    ++counts.refills;
    for (const ibv_recv_wr* request = &chain; request; request = request->next)
        receives_.push_back({request->wr_id, *request->sg_list});
    ASSERT(receives_.size() <= rdma::receive_slots);
}

void FakeFabric::complete(const ibv_wc& completion) {
    completions_.push_back(completion);
    ASSERT(completions_.size() <= adapter_limits.completion_slots);
}

size_t FakeFabric::poll(std::span<ibv_wc> completions) {
    const size_t count = std::min(completions.size(), completions_.size());
    for (ibv_wc& completion : completions.first(count)) {
        completion = completions_.front();
        completions_.pop_front();
        if (completion.opcode == IBV_WC_RECV) continue;
        if (const auto found = links_.find(completion.qp_num); found != links_.end())
            found->second->reaped = completion.src_qp;
    }
    return count;
}

}  // namespace svc::test
