#include "tests/bench/in_process/stand_in.h"

#include <algorithm>
#include <cstring>

namespace svc::bench {

class StandIn::QueuePair final : public rdma::Link, public ListNode {
public:
    QueuePair(StandIn& fabric, Peer& peer) : fabric_(fabric), peer_(peer), number_(++fabric.last_number_) {
        adapter = &fabric;
        fabric.queue_pairs_.push_back(*this);
    }

    uint32_t accept(std::span<const std::byte> private_data, uint32_t, uint32_t) override {
        peer_.answer.assign(private_data.begin(), private_data.end());
        return peer_.queue_pair = number_;
    }
    void reject(std::span<const std::byte>) override { PANIC("the target refused the connection"); }
    void disconnect() override { peer_.queue_pair = 0; }

    // As a provider does, it copies each request, and inline data, into its send queue.
    bool post(ibv_send_wr& chain) override {
        for (const ibv_send_wr* each = &chain; each != nullptr; each = each->next) {
            const bool moves = each->opcode == IBV_WR_RDMA_READ || each->opcode == IBV_WR_RDMA_WRITE;
            ASSERT(moves ? each->num_sge == 0 || each->wr.rdma.rkey == Peer::key : each->num_sge == 1);
            Entry& entry = entries_.push();
            entry = {each->wr_id, each->wr.rdma.remote_addr, each->opcode, each->send_flags, each->num_sge};
            for (const ibv_sge& piece : std::span(each->sg_list, each->num_sge)) {
                if ((each->send_flags & IBV_SEND_INLINE) == 0) {
                    pieces_.push() = {fabric_.registered(piece), piece.length};
                    continue;
                }
                ASSERT(piece.length <= inline_bytes);
                std::byte* const copy = inlined_.push().data();
                std::memcpy(copy, reinterpret_cast<const void*>(piece.addr), piece.length);
                pieces_.push() = {copy, piece.length};
            }
        }
        return true;
    }

    bool run() {
        const bool any = !entries_.empty();
        while (!entries_.empty()) {
            const Entry& entry = entries_.pop();
            const bool flushed = peer_.queue_pair == 0;
            uint64_t address = entry.address;
            for (int i = 0; i < entry.pieces; ++i) {
                const std::span<std::byte> local = pieces_.pop();
                if (!flushed) carry(entry.opcode, local, address);
                address += local.size();
            }
            if ((entry.flags & IBV_SEND_INLINE) != 0) inlined_.pop();
            if (flushed || (entry.flags & IBV_SEND_SIGNALED) != 0)
                fabric_.completions_.push() = {entry.id, 0, number_, flushed};
        }
        return any;
    }

private:
    static constexpr size_t max_entries = 512;

    struct Entry {
        uint64_t id;
        uint64_t address;
        ibv_wr_opcode opcode;
        unsigned flags;
        int pieces;
    };

    void carry(ibv_wr_opcode opcode, std::span<std::byte> local, uint64_t address) {
        if (opcode != IBV_WR_RDMA_READ && opcode != IBV_WR_RDMA_WRITE) return peer_.on_message(local);
        ASSERT(address + local.size() <= peer_.memory.size());
        if (opcode == IBV_WR_RDMA_READ)
            std::memcpy(local.data(), &peer_.memory[address], local.size());
        else
            std::memcpy(&peer_.memory[address], local.data(), local.size());
    }

    StandIn& fabric_;
    Peer& peer_;
    uint16_t number_;
    Fifo<Entry, max_entries> entries_;
    Fifo<std::span<std::byte>, 4 * max_entries> pieces_;
    Fifo<std::array<std::byte, rdma::max_inline_bytes>, max_entries / 2> inlined_;
};

std::unique_ptr<rdma::Listener> StandIn::listen(const rdma::Address& address,
                                                std::function<void(std::unique_ptr<rdma::Link>)> requested) {
    listeners_[address.socket.port()] = std::move(requested);
    auto listener = std::make_unique<rdma::Listener>();
    listener->adapters = {this};
    return listener;
}

void StandIn::connect(Peer& peer, uint16_t port, std::span<const std::byte> private_data) {
    const SocketAddress address = SocketAddress::parse("192.0.2.1", port);
    auto link = std::make_unique<QueuePair>(*this, peer);
    link->request = {{private_data.begin(), private_data.end()}, address, address, limits().read_depth};
    listeners_.at(port)(std::move(link));
}

std::byte* StandIn::send(const Peer& from, size_t bytes) {
    const Receive& receive = receives_.pop();
    ASSERT(from.queue_pair != 0 && bytes <= receive.buffer.length);
    completions_.push() = {receive.id, static_cast<uint32_t>(bytes), static_cast<uint16_t>(from.queue_pair),
                           false};
    return registered(receive.buffer);
}

bool StandIn::run() {
    bool any = false;
    for (QueuePair& each : queue_pairs_) any |= each.run();
    return any;
}

std::unique_ptr<rdma::Registration> StandIn::register_memory(std::span<std::byte> memory) {
    auto registration = std::make_unique<rdma::Registration>();
    registration->key = static_cast<uint32_t>(registrations_.size());
    registrations_.push_back(memory);
    return registration;
}

std::byte* StandIn::registered(const ibv_sge& piece) const {
    const std::span<std::byte> region = registrations_.at(piece.lkey);
    const uint64_t offset = piece.addr - reinterpret_cast<uintptr_t>(region.data());
    ASSERT(offset < region.size() && piece.length <= region.size() - offset);
    return &region[offset];
}

void StandIn::post_receives(ibv_recv_wr& chain) {
    for (const ibv_recv_wr* each = &chain; each != nullptr; each = each->next)
        receives_.push() = {each->wr_id, *each->sg_list};
}

size_t StandIn::poll(std::span<ibv_wc> completions) {
    const size_t count = std::min(completions.size(), completions_.size());
    for (ibv_wc& completion : completions.first(count)) {
        const Completion& next = completions_.pop();
        completion = {.wr_id = next.id,
                      .status = next.flushed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS,
                      .opcode = next.bytes > 0 ? IBV_WC_RECV : IBV_WC_SEND,
                      .byte_len = next.bytes,
                      .qp_num = next.queue_pair};
    }
    return count;
}

}  // namespace svc::bench
