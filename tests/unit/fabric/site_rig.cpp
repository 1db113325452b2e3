#include "tests/unit/fabric/site_rig.h"

#include <netinet/tcp.h>

namespace svc::fabric::test {

System::System(Rig& rig, uint64_t id, SitesConfig settings) : config(std::move(settings)) {
    config.self = {id, "system" + std::to_string(id), {config.listen}};
    config.on_contact = [this](uint64_t key, const Contact& contact) {
        if (!stores_ids || !contact.partner || partnerships.at(key).partner != 0) return;
        partnerships[key].partner = contact.partner->id;
        apply();
    };
    sites.emplace(rig.reactor, config);
    sites->set_receiver(Wire::Topic::copies, *this);
}

void System::on_open(Wire& wire) {
    REQUIRE(wires.insert(&wire).second);
    ++opened;
}

void System::on_message(Wire& wire, std::span<const std::byte> message) {
    if (!wires.contains(&wire)) FAIL("a message arrived on a wire that is not open");
    received.emplace_back(message.data(), message.data() + message.size());
    if (after_message) after_message(wire);
}

void System::on_close(Wire& wire) { REQUIRE(wires.erase(&wire) == 1); }

void System::add_partner(std::vector<SocketAddress> addresses, std::string secret) {
    partnerships.push_back({partnerships.size(), std::move(secret), std::move(addresses)});
    apply();
}

Wire& System::dialled() const {
    const auto found = std::ranges::find_if(wires, &Wire::is_dialled);
    REQUIRE(found != wires.end());
    return **found;
}

void send(Wire& wire, Bytes bytes, size_t header, Wire::Topic topic) {
    std::vector<std::byte*> pages;
    for (size_t at = header; at < bytes.size(); at += page_bytes) pages.push_back(&bytes[at]);
    wire.send(topic, std::span(bytes).first(header),
              {pages.data(), 0, static_cast<uint32_t>(bytes.size() - header)});
}

FileDescriptor connect_to(const SocketAddress& address) {
    FileDescriptor caller(socket(address.family(), SOCK_STREAM, 0));
    if (connect(caller.get(), address.get(), address.size()) != 0) caller.reset();
    return caller;
}

bool is_closed(const FileDescriptor& socket) {
    std::array<std::byte, 4096> ignored;
    const ssize_t size = recv(socket.get(), ignored.data(), ignored.size(), MSG_DONTWAIT);
    return size == 0 || (size < 0 && errno != EAGAIN);
}

Tap::Tap(Rig& rig, const SocketAddress& target)
    : target_(target), listener_(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK, 0)) {
    REQUIRE(bind(listener_.get(), address.get(), address.size()) == 0);
    REQUIRE(listen(listener_.get(), 8) == 0);
    rig.reactor.add_poller(*this);
}

bool Tap::poll() {
    const size_t before = calls + onward.size() + back.size();
    if (FileDescriptor caller{accept(listener_.get(), nullptr, nullptr)}) {
        const int on = 1;
        for (const FileDescriptor& end :
             ends_.emplace_back(std::array{std::move(caller), connect_to(target_)}))
            setsockopt(end.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        ++calls;
    }
    ends_.remove_if(
        [&](const auto& ends) { return !carry(ends[0], ends[1], onward) || !carry(ends[1], ends[0], back); });
    return calls + onward.size() + back.size() != before;
}

bool Tap::carry(const FileDescriptor& from, const FileDescriptor& to, Bytes& record) {
    std::array<std::byte, 32 << 10> buffer;
    const ssize_t size = recv(from.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (drops) return true;
    if (size <= 0) return size < 0 && errno == EAGAIN;
    Bytes bytes(buffer.data(), buffer.data() + size);
    if (&record == &onward && change_onward) change_onward(bytes);
    record.insert(record.end(), bytes.begin(), bytes.end());
    return ::send(to.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

void TwoSystems::introduce(const std::string& west_secret) {
    east.add_partner({tap.address});
    west.add_partner({east.config.listen}, west_secret);
}

void TwoSystems::until_connected() {
    until_in_time([&] { return east.wires.size() == 2 && west.wires.size() == 2; });
}

void TwoSystems::until_reach(const System& system, Reach reach) {
    until_in_time([&] { return system.contact().reach == reach; });
}

void TwoSystems::pass(Nanos duration) {
    const Nanos end = shard.now() + duration;
    until([&] {
        if (!reactor.turn(0)) shard.fake_clock.time += 50 * millisecond;
        return shard.now() >= end;
    });
}

void TwoSystems::check_undisturbed() {
    for (System* system : {&east, &west}) {
        system->received.clear();
        send(system->dialled(), pattern(10, 1), 10);
    }
    until([&] { return east.received.size() == 1 && west.received.size() == 1; });
    CHECK(east.opened + west.opened == 4);
}

}  // namespace svc::fabric::test
