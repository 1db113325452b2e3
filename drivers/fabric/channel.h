// Moves batches over the one endpoint that carries a pairing. Its buffers serve each such endpoint in turn.
//
// Sends ask for no completion, which costs the tcp provider two system calls each: a buffer is free once the
// partner says that it has consumed the batch.
#pragma once

#include <optional>

#include "core/mapping.h"
#include "core/reactor.h"
#include "drivers/fabric/outbox.h"
#include "drivers/fabric/provider.h"

namespace svc::fabric {

class Channel final : private Poller {
public:
    static constexpr uint32_t room_bytes = 1 << 20;

    class Owner {
    public:
        // It may close the channel.
        virtual void on_message(Link::Topic topic, std::span<const std::byte> message) = 0;
        // It must close the channel. This may come from inside `send`.
        virtual void on_broken(std::string_view reason, bool damaged) = 0;

    protected:
        ~Owner() = default;
    };

    // Throws Error.
    Channel(Reactor& reactor, Provider& provider, Owner& owner);
    ~Channel() override { close(); }

    // Makes an endpoint with its receives posted, to connect or accept. Throws Error, and then needs `close`.
    fid_ep& open(fi_info& route);
    // Nothing is read or sent before this.
    void start();
    // Delivers what has already arrived.
    void drain();
    void close();
    bool uses(const fid* endpoint) const { return endpoint_ && &endpoint_->fid == endpoint; }

    WaitChannel& room() { return room_; }
    void send(Link::Topic topic, std::span<const std::byte> header, PageSpan data);

private:
    struct Unconsumed {
        Outbox* outbox = nullptr;  // None for an empty batch.
        std::byte* buffer = nullptr;
    };

    bool started() const { return linked(); }
    std::span<std::byte> buffers(uint32_t first, uint32_t count) const;

    void catch_tagged_frames();
    bool poll() override;
    void prepare_to_sleep() override;
    void on_ready();
    // The size of the last batch, or 0 if there was none.
    size_t receive();
    void consume(std::span<std::byte> batch);
    bool take_header(std::span<const std::byte> batch);
    ssize_t post_receive(std::byte* buffer);

    void flush_at_end_of_turn();
    void flush(bool only_one);
    bool post_front(Outbox& outbox, uint32_t window);
    bool post(Outbox* outbox, std::span<std::byte> batch);
    void fail(ssize_t error);

    Reactor& reactor_;
    Provider& provider_;
    Owner& owner_;
    WaitChannel room_;
    Mapping memory_;
    Owned<fid_mr> registration_;
    Outbox leases_;
    Outbox bulk_;

    Owned<fid_cq> queue_;
    Owned<fid_ep> shared_receives_;  // Only with tcp.
    Owned<fid_ep> endpoint_;
    std::optional<Watch> watch_;
    WaitEntry flush_;
    bool ready_ = false;  // The queue may have something.
    uint32_t turns_unread_ = 0;

    // Counts of batches.
    uint64_t sent_ = 0;
    uint64_t sent_and_consumed_ = 0;
    uint64_t consumed_ = 0;
    uint64_t consumed_and_told_ = 0;
    std::array<Unconsumed, posted_receives> unconsumed_;  // By sequence, as a ring.
};

}  // namespace svc::fabric
