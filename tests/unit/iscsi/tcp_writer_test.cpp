#include "drivers/iscsi/tcp_writer.h"

#include <sys/socket.h>

#include <catch2/catch.hpp>
#include <deque>
#include <string>

#include "core/file_descriptor.h"

namespace svc::iscsi {
namespace {

using Outcome = TcpWriter::Outcome;

struct Wire {
    Wire() {
        std::array<int, 2> ends{};
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
        ours = FileDescriptor(ends[0]);
        theirs = FileDescriptor(ends[1]);
    }

    void push(uint32_t size) {
        const auto tag = static_cast<uint32_t>(pdus.size());
        const std::string& data = segments.emplace_back(size, static_cast<char>(tag));
        OutgoingPdu& pdu = pdus.emplace_back();
        pdu.head.header = make_header(Opcode::nop_in, tag);
        pdu.bytes = std::as_bytes(std::span(data));
        pdu.sent = [](bool) {};
        writer.push(pdu);
        expected.append(reinterpret_cast<const char*>(&pdu.head.header), sizeof(Header));
        expected.append(data).append(padding_after(size), '\0');
    }

    Outcome write(size_t share_bytes) {
        const Outcome outcome = writer.write_to(ours.get(), share_bytes);
        std::array<char, 4096> buffer{};
        for (ssize_t got = 0; (got = recv(theirs.get(), buffer.data(), buffer.size(), 0)) > 0;)
            received.append(buffer.data(), got);
        return outcome;
    }

    FileDescriptor ours;
    FileDescriptor theirs;
    std::deque<std::string> segments;
    std::deque<OutgoingPdu> pdus;
    TcpWriter writer;
    std::string expected;
    std::string received;
};

TEST_CASE_METHOD(Wire, "A long queue of small PDUs arrives whole, however the socket cuts it") {
    const int socket_bytes = GENERATE(3001, 100'000);
    REQUIRE(setsockopt(ours.get(), SOL_SOCKET, SO_SNDBUF, &socket_bytes, sizeof socket_bytes) == 0);
    for (uint32_t i = 0; i < 2000; ++i) push(i % 3 == 0 ? i % 131 : 0);
    while (!writer.empty()) REQUIRE(write(1 << 20) != Outcome::failed);
    CHECK(received == expected);
}

TEST_CASE_METHOD(Wire, "A connection that has had its share waits, though its socket has room") {
    for (int i = 0; i < 4; ++i) push(1000);
    CHECK(write(2000) == Outcome::must_wait);
    CHECK(writer.sent_count() == 2);
    CHECK(write(2000) == Outcome::all_taken);
    CHECK(received == expected);
}

}  // namespace
}  // namespace svc::iscsi
