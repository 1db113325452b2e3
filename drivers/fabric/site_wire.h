// One connection with another system, from either end: its greeting, its messages and its keepalives.
#pragma once

#include "core/state_machine.h"
#include "drivers/fabric/site_greeting.h"

namespace svc::fabric {

// What all of a node's wires share.
struct Site {
    Reactor& reactor;
    SitesConfig config;
    TlsContext tls{};
    std::vector<Partnership> partnerships{};
    std::array<Wire::Receiver*, 2> receivers{};  // By topic.
};

struct SiteWireTable {
    SVC_MACHINE("site_wire", (securing, proving, refusing, open, ended), (secured, refuse, welcome, end))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {securing, secured, proving},
            {securing, refuse, refusing},
            {securing, end, ended},
            {proving, refuse, refusing},
            {proving, welcome, open},
            {proving, end, ended},
            {refusing, end, ended},
            {open, end, ended},
        });
    }
};

class SiteWire final : public Wire, private TlsStream::Owner {
public:
    // For connecting and the whole greeting, which are three round trips.
    static constexpr Nanos patience = 3 * second;

    class Owner {
    public:
        // It has opened, or the partner has described itself anew.
        virtual void on_news(SiteWire& wire) = 0;
        // From the run queue, after the receivers have heard. The owner destroys it.
        virtual void on_ended(SiteWire& wire) = 0;

    protected:
        ~Owner() = default;
    };

    // `dialled_for` is empty for a caller's socket. Throws Error.
    SiteWire(Site& site, Owner& owner, FileDescriptor socket, std::optional<Partnership> dialled_for);

    uint64_t partner() const override { return partnership_.partner; }
    bool is_dialled() const override { return dialled_; }
    void send(Topic topic, std::span<const std::byte> header, PageSpan data) override;
    void close() override { end("this node closed the connection"); }

    bool has_opened() const { return has_opened_; }
    // As it was when the wire was dialled or let in.
    const Partnership& partnership() const { return partnership_; }
    // Its detail is only the cause. A caller's tells why it was refused.
    const Contact& contact() const { return contact_; }
    void describe_self();

private:
    using State = SiteWireTable::State;
    using Event = SiteWireTable::Event;

    void on_secure() override;
    void on_frame(uint8_t kind, std::span<const std::byte> bytes) override;
    void on_other_version(uint32_t version) override;
    void on_broken(std::string reason) override { end(std::move(reason)); }

    Challenge challenge() const { return {stream_.binding(), site_.config.version}; }
    void read_hello(std::span<const std::byte> bytes);
    void read_answer(std::span<const std::byte> bytes);
    void read_identity(std::span<const std::byte> bytes);
    void begin();
    void tick();
    void refuse(Reach reach, std::string cause);
    void end(std::string cause);

    Site& site_;
    Shard& shard_;
    Owner& owner_;
    const bool dialled_;
    Partnership partnership_;
    TlsStream stream_;
    StateMachine<SiteWireTable> machine_;
    Contact contact_;
    bool has_opened_ = false;
    int silent_ticks_ = 0;
    Timer timer_;  // The end of our patience, or the next tick.
    WaitEntry ending_;
};

// Whether a wire that was made for one may go on under the other.
bool have_same_terms(const Partnership& one, const Partnership& other);

}  // namespace svc::fabric
