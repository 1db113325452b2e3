// The real sessions and TCP mover between a toy SCSI layer and hosts that write PDUs by hand. Hosts are on
// socket pairs, which deliver at once, and the clock moves only when told to.
#pragma once

#include <sys/socket.h>

#include <bit>
#include <cstring>
#include <initializer_list>
#include <string>
#include <vector>

#include "core/crc32c.h"
#include "drivers/iscsi/dealer.h"
#include "drivers/iscsi/session.h"
#include "drivers/iscsi/tcp_mover.h"
#include "tests/support/test_shard.h"
#include "tests/support/toy_target.h"

namespace svc::iscsi::testing {

using test::ToyCdb;
using test::ToyTarget;
using Keys = std::vector<std::string>;

inline const std::string host_name = "iqn.test:host";
inline const std::string target_name = "iqn.test:node";
inline constexpr uint8_t to_full_feature = 0x87;  // Login flags.

inline std::span<const std::byte> bytes_in(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string string_of(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::string join(const Keys& keys) {
    std::string text;
    for (const std::string& key : keys) text += key + '\0';
    return text;
}

inline Keys normal_login(Keys more = {}) {
    more.insert(more.begin(), {"InitiatorName=" + host_name, "TargetName=" + target_name});
    return more;
}

inline Header login_header(uint8_t flags = to_full_feature, uint64_t isid = 1) {
    auto login = std::bit_cast<LoginHeader>(make_header(Opcode::login_request, 0, flags));
    login.code |= flag::immediate;
    login.isid.set(isid);
    return std::bit_cast<Header>(login);
}

struct Io {
    uint8_t operation = ToyCdb::nothing;
    uint32_t bytes = 0;
    uint32_t offset = 0;
    uint32_t piece_bytes = 0;
    uint64_t lun = 0;
    bool more_follows = false;
    std::optional<uint32_t> offered;  // If not `bytes`.
};

inline Header command_header(uint32_t tag, const Io& io) {
    Header header = make_header(Opcode::command, tag, io.more_follows ? 0 : flag::final);
    header.flags |= io.operation == ToyCdb::read ? flag::read : flag::write;
    header.lun.set(io.lun);
    ToyCdb cdb{.operation = io.operation};
    cdb.offset.set(io.offset);
    cdb.bytes.set(io.bytes);
    cdb.piece_bytes.set(io.piece_bytes);
    auto fields = std::bit_cast<CommandHeader>(header);
    fields.transfer_length.set(io.offered.value_or(io.bytes));
    fields.cdb = std::bit_cast<decltype(fields.cdb)>(cdb);
    return std::bit_cast<Header>(fields);
}

inline Header data_out_header(uint32_t tag, uint32_t transfer_tag, uint32_t offset, uint32_t number = 0,
                              bool last = true) {
    Header header = make_header(Opcode::data_out, tag, last ? flag::final : 0);
    header.transfer_tag.set(transfer_tag);
    header.offset.set(offset);
    header.data_sn.set(number);
    return header;
}

// An immediate request. `transfer_tag` is also where a task request names its victim.
inline Header request_header(Opcode opcode, uint8_t flags = flag::final, uint32_t transfer_tag = no_tag) {
    Header header = make_header(opcode, 0x7777, flags);
    header.code |= flag::immediate;
    header.transfer_tag.set(transfer_tag);
    return header;
}

inline Header abort_header(uint32_t victim) { return request_header(Opcode::task_request, 0x81, victim); }

struct Pdu {
    Header header{};
    std::string data;

    bool is(Opcode opcode) const { return header.opcode() == opcode; }
    uint16_t login_status() const { return std::bit_cast<LoginHeader>(header).status.get(); }
    std::string value(std::string_view key) const {
        return std::string(TextKeys::parse(data).value().find(key).value_or("(absent)"));
    }
};

class Rig {
public:
    explicit Rig(uint64_t seed = 1) : shard(seed) {
        target.hosts[host_name] = {};
        tcp.portals = {address};
    }
    ~Rig() { stop(); }

    void settle() {
        while (reactor.turn()) {
        }
    }

    void pass_seconds(uint32_t seconds) {
        for (settle(); seconds > 0; --seconds) {
            shard.fake_clock.time += second;
            settle();
        }
    }

    // Nothing may be left behind, however the test went.
    void stop() {
        bool stopped = false;
        target.hold_closes(false);
        sessions.close_all([&stopped] { stopped = true; });
        settle();
        ASSERT(stopped && sessions.staging().free_pages() == staging_pages);
    }

    FileDescriptor connect() {
        std::array<int, 2> ends{};
        ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
        dealer.deal();
        sessions.admit(std::make_unique<TcpMover>(reactor, FileDescriptor(ends[0]), buffer_.bytes()),
                       {tcp, address, address});
        return FileDescriptor(ends[1]);
    }

    std::string on_disk(uint32_t offset, size_t size) const {
        return string_of(target.disk.bytes().subspan(offset, size));
    }

    std::string noise(size_t size) {
        std::string bytes(size, '\0');
        shard.dice.fill(std::as_writable_bytes(std::span(bytes)));
        return bytes;
    }

    const SocketAddress address = SocketAddress::parse("192.0.2.1:3260");
    test::TestShard shard;
    Reactor reactor{shard};
    ToyTarget target{shard};
    PortalGroup tcp{Transport::tcp, target_name, 1};
    Roll roll;
    SessionTable sessions{shard, target, roll};
    Dealer dealer{sessions};

private:
    PageBuffer buffer_{16};
};

class Host {
public:
    explicit Host(Rig& rig) : rig_(rig), socket_(rig.connect()) {}
    Host(Rig& rig, const Keys& more, uint64_t isid = 1) : Host(rig) {
        const Pdu reply = ask(login_header(to_full_feature, isid), join(normal_login(more)));
        ASSERT(reply.login_status() == 0);
        header_digest = reply.value("HeaderDigest") == "CRC32C";
        data_digest = reply.value("DataDigest") == "CRC32C";
    }

    // Gives a request the next CmdSN.
    std::string encode(Header header, std::string data = {}, const std::string& extra_headers = {}) {
        header.extra_header_words = static_cast<uint8_t>(extra_headers.size() / 4);
        header.data_length.set(static_cast<uint32_t>(data.size()));
        if (header.opcode() != Opcode::data_out)
            header.sn.set(header.immediate() ? command_sn : command_sn++);
        data.append(padding_after(header.data_length.get()), '\0');
        return sealed(string_of(bytes_of(header)) + extra_headers, header_digest) + sealed(data, data_digest);
    }

    void send_bytes(std::string_view bytes) {
        while (!bytes.empty()) {
            const size_t size = cut ? 1 + rig_.shard.dice.below(std::min(cut, bytes.size())) : bytes.size();
            const ssize_t sent = ::send(socket_.get(), bytes.data(), size, MSG_NOSIGNAL);
            if (sent < 0) return;
            bytes.remove_prefix(sent);
            rig_.settle();
        }
    }

    void send(const Header& header, const std::string& data = {}) { send_bytes(encode(header, data)); }

    std::optional<Pdu> poll() {
        read_all();
        const auto header = read_struct<Header>(bytes_in(input_));
        if (!header) return std::nullopt;
        const uint32_t size = header->data_length.get();
        const std::string head = sealed(string_of(bytes_of(*header)), header_digest);
        if (input_.size() < head.size() + size) return std::nullopt;
        const std::string body = sealed(input_.substr(head.size(), size + padding_after(size)), data_digest);
        ASSERT(input_.starts_with(head + body));
        input_.erase(0, head.size() + body.size());
        check_numbers(*header);
        return Pdu{*header, body.substr(0, size)};
    }

    // Throws if nothing has come.
    Pdu next() { return poll().value(); }
    Pdu ask(const Header& header, const std::string& data = {}) {
        send(header, data);
        return next();
    }

    bool answers_ping() {
        send(request_header(Opcode::nop_out), "ping");
        const auto reply = poll();
        return reply && reply->data == "ping";
    }

    bool dropped() {
        read_all();
        return ended_;
    }

    void hang_up() { socket_.reset(); }
    uint32_t window() const { return max_command_sn + 1 - command_sn; }

    uint32_t command_sn = 0xfffffff0;  // So that every test crosses the wrap.
    uint32_t max_command_sn = command_sn;
    bool header_digest = false;
    bool data_digest = false;
    size_t cut = 0;  // If set, the stream arrives in pieces of at most this size.

private:
    static std::string sealed(const std::string& bytes, bool with_digest) {
        Le32 digest{};
        digest.set(crc32c(bytes_in(bytes)));
        return with_digest && !bytes.empty() ? bytes + string_of(bytes_of(digest)) : bytes;
    }

    void read_all() {
        static std::array<char, 65536> buffer;
        for (ssize_t got = 1; got > 0;) {
            rig_.settle();
            got = recv(socket_.get(), buffer.data(), buffer.size(), 0);
            input_.append(buffer.data(), std::max<ssize_t>(got, 0));
            ended_ |= got == 0 || (got < 0 && errno != EAGAIN);
        }
    }

    void check_numbers(const Header& header) {
        const bool numbered = header.opcode() == Opcode::data_in ? header.has(flag::has_status)
                              : header.opcode() == Opcode::nop_in
                                  ? header.task_tag.get() != no_tag
                                  : header.opcode() != Opcode::ready_to_transfer;
        if (numbered) ASSERT(header.sn.get() == status_sn_++);
        ASSERT(distance(max_command_sn, header.max_command_sn.get()) >= 0);
        max_command_sn = header.max_command_sn.get();
    }

    Rig& rig_;
    FileDescriptor socket_;
    std::string input_;
    uint32_t status_sn_ = 0;
    bool ended_ = false;
};

}  // namespace svc::iscsi::testing
