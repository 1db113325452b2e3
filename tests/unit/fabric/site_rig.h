// Systems of one node each on the rig's reactor, and a tap to put between them.
#pragma once

#include <list>
#include <set>

#include "drivers/fabric/sites.h"
#include "tests/unit/fabric/rig.h"

namespace svc::fabric::test {

// Stores its partners' ids as management does, and records what its wires do.
struct System final : Wire::Receiver {
    System(Rig& rig, uint64_t id, SitesConfig settings = {.listen = free_address()});

    void on_open(Wire& wire) override;
    void on_message(Wire& wire, std::span<const std::byte> message) override;
    void on_close(Wire& wire) override;

    // Its key is its place in the list.
    void add_partner(std::vector<SocketAddress> addresses, std::string secret = "secret");
    void apply() { sites->set_partnerships(partnerships); }
    Contact contact(uint64_t key = 0) const { return sites->contact(key); }
    Wire& dialled() const;

    SitesConfig config;
    std::optional<Sites> sites;
    std::vector<Partnership> partnerships;
    bool stores_ids = true;
    std::set<Wire*> wires;
    int opened = 0;
    std::vector<Bytes> received;
    std::function<void(Wire&)> after_message;
};

// The first `header` bytes go as the header.
void send(Wire& wire, Bytes bytes, size_t header, Wire::Topic topic = Wire::Topic::copies);

FileDescriptor connect_to(const SocketAddress& address);
// Discards what has arrived.
bool is_closed(const FileDescriptor& socket);

// A relay on the reactor, for small amounts.
class Tap final : Poller {
public:
    Tap(Rig& rig, const SocketAddress& target);

    const SocketAddress address = free_address();
    Bytes onward;  // All that callers have sent.
    Bytes back;
    bool drops = false;
    std::function<void(Bytes&)> change_onward;
    size_t calls = 0;

private:
    bool poll() override;
    bool carry(const FileDescriptor& from, const FileDescriptor& to, Bytes& record);

    SocketAddress target_;
    FileDescriptor listener_;
    std::list<std::array<FileDescriptor, 2>> ends_;
};

// `east` reaches `west` through the tap.
struct TwoSystems : Rig {
    void introduce(const std::string& west_secret = "secret");
    void until_connected();
    void until_reach(const System& system, Reach reach);
    void pass(Nanos duration);
    // Shows that the first wires still carry messages.
    void check_undisturbed();

    System east{*this, 1};
    System west{*this, 2};
    Tap tap{*this, west.config.listen};
};

}  // namespace svc::fabric::test
