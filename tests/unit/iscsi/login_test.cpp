#include <openssl/evp.h>

#include <catch2/catch.hpp>

#include "core/error.h"
#include "drivers/iscsi/server.h"
#include "tests/unit/iscsi/rig.h"

using namespace svc;
using namespace svc::iscsi;
using namespace svc::iscsi::testing;

namespace {

constexpr uint8_t leave_security = 0x81;
const Keys discovery_login = {"InitiatorName=" + host_name, "SessionType=Discovery"};

std::string hex(const std::string& bytes) {
    std::string text = "0x";
    for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
    return text;
}

std::string unhex(const std::string& text) {
    std::string bytes;
    for (size_t at = 2; at < text.size(); at += 2)
        bytes += static_cast<char>(std::stoi(text.substr(at, 2), nullptr, 16));
    return bytes;
}

std::string digest(const char* algorithm, const std::string& input) {
    std::array<unsigned char, EVP_MAX_MD_SIZE> output{};
    size_t size = 0;
    EVP_Q_digest(nullptr, algorithm, nullptr, input.data(), input.size(), output.data(), &size);
    return {output.begin(), output.begin() + size};
}

struct ChapHost : Host {
    ChapHost(Rig& rig, Keys identity, const std::string& algorithms = "5") : Host(rig) {
        identity.emplace_back("AuthMethod=None,CHAP");
        const Pdu method = ask(login_header(leave_security), join(identity));
        REQUIRE(method.value("AuthMethod") == "CHAP");
        REQUIRE_FALSE(method.header.has(flag::transit));
        challenge = ask(login_header(leave_security), join({"CHAP_A=" + algorithms}));
    }

    std::string response(const std::string& secret, const char* algorithm = "MD5") const {
        const auto identifier = static_cast<char>(std::stoi(challenge.value("CHAP_I")));
        return digest(algorithm, identifier + secret + unhex(challenge.value("CHAP_C")));
    }

    Pdu answer(const std::string& encoded, Keys more = {}, const std::string& name = host_name) {
        more.insert(more.end(), {"CHAP_N=" + name, "CHAP_R=" + encoded});
        return ask(login_header(leave_security), join(more));
    }

    Pdu challenge;
};

}  // namespace

TEST_CASE("Each key gets the answer that its rule calls for") {
    const auto [offer, answer] = GENERATE(table<std::string, std::string>({
        {"HeaderDigest=None,CRC32C", "None"},
        {"DataDigest=MD5", "Reject"},
        {"InitialR2T=No", "No"},
        {"ImmediateData=No", "No"},
        {"ImmediateData=Perhaps", "Reject"},
        {"FirstBurstLength=16777215", "262144"},
        {"FirstBurstLength=0x1000", "4096"},
        {"FirstBurstLength=511", "Reject"},
        {"MaxBurstLength=16776192", "1048576"},
        {"MaxRecvDataSegmentLength=512", "262144"},
        {"MaxConnections=8", "1"},
        {"MaxOutstandingR2T=16", "1"},
        {"ErrorRecoveryLevel=2", "0"},
        {"DefaultTime2Wait=2", "2"},
        {"DefaultTime2Retain=20", "0"},
        {"DataPDUInOrder=No", "Yes"},
        {"RDMAExtensions=Yes", "No"},
        {"InitiatorAlias=box", "(absent)"},
        {"X-com.example.key=1", "NotUnderstood"},
    }));
    CAPTURE(offer);
    Rig rig;
    const Pdu reply = Host(rig).ask(login_header(), join(normal_login({offer})));
    CHECK(reply.header.flags == to_full_feature);
    CHECK(reply.value(offer.substr(0, offer.find('='))) == answer);
    CHECK(reply.value("TargetPortalGroupTag") == "1");
    CHECK(std::bit_cast<LoginHeader>(reply.header).session_handle.get() != 0);
}

TEST_CASE("A bad login is told why, and dropped") {
    const std::string initiator = "InitiatorName=" + host_name;
    const auto [flags, keys, status] = GENERATE_COPY(table<uint8_t, Keys, int>({
        {to_full_feature, {"InitiatorName=iqn.test:other", "TargetName=" + target_name}, 0x202},
        {to_full_feature, {initiator, "TargetName=iqn.test:other"}, 0x203},
        {to_full_feature, {initiator}, 0x207},
        {to_full_feature, {"TargetName=" + target_name}, 0x207},
        {to_full_feature, {"InitiatorName=two words"}, 0x200},
        {to_full_feature, {"InitiatorName=" + std::string(224, 'x')}, 0x200},
        {to_full_feature, normal_login({"SessionType=Other"}), 0x209},
        {to_full_feature, normal_login({"no equals sign"}), 0x200},
        {to_full_feature, normal_login(Keys(1000, "a=b")), 0x200},
        {leave_security, normal_login({"AuthMethod=CHAP"}), 0x201},
        {0x85, normal_login(), 0x200},
        {0x86, normal_login(), 0x200},
        {0x8f, normal_login(), 0x200},
        {0xc7, normal_login(), 0x200},
    }));
    CAPTURE(flags, keys.back());
    Rig rig;
    Host host(rig);
    CHECK(host.ask(login_header(flags), join(keys)).login_status() == status);
    CHECK(host.dropped());
    CHECK(rig.target.nexus_count() == 0);
}

TEST_CASE("Login text may be cut anywhere, up to a limit, and names have no case") {
    Rig rig;
    Host host(rig);
    const std::string text = join({"InitiatorName=IQN.Test:Host", "TargetName=IQN.TEST:NODE"});
    CHECK(host.ask(login_header(0x44), text.substr(0, 20)).data.empty());
    SECTION("whole") {
        CHECK(host.ask(login_header(), text.substr(20)).login_status() == 0);
        CHECK(host.window() == command_window);
    }
    SECTION("endless") {
        CHECK(host.ask(login_header(0x44), std::string(8192, 'x')).login_status() == 0);
        CHECK(host.ask(login_header(0x44), std::string(8192, 'x')).login_status() == 0x200);
    }
}

TEST_CASE("A host with a secret gets nowhere without CHAP, in discovery too") {
    Rig rig;
    rig.target.hosts[host_name].host = "host's secret";
    Keys identity = GENERATE(normal_login(), discovery_login);
    const auto refused = [](const Pdu& reply) { return reply.login_status() == 0x201; };
    CHECK(refused(Host(rig).ask(login_header(), join(identity))));
    CHECK(refused(Host(rig).ask(login_header(0x83), join(identity))));
    CHECK(refused(Host(rig).ask(login_header(leave_security), join(identity) + join({"AuthMethod=None"}))));
    CHECK(refused(ChapHost(rig, identity, "1,2").challenge));
    CHECK(refused(ChapHost(rig, identity).answer("")));
    CHECK(refused(ChapHost(rig, identity).ask(login_header(0x83))));
    CHECK(ChapHost(rig, identity).ask(login_header()).login_status() == 0x200);

    ChapHost host(rig, identity);
    SECTION("wrong secret") { CHECK(refused(host.answer(hex(host.response("guess"))))); }
    SECTION("part of a response") {
        CHECK(refused(host.answer(hex(host.response("host's secret").substr(0, 15)))));
    }
    SECTION("another's name") {
        CHECK(refused(host.answer(hex(host.response("host's secret")), {}, "root")));
    }
    SECTION("a response from an earlier login") {
        CHECK(refused(ChapHost(rig, identity).answer(hex(host.response("host's secret")))));
    }
    SECTION("right") {
        CHECK(host.answer(hex(host.response("host's secret"))).header.flags == leave_security);
        CHECK(host.ask(login_header()).header.flags == to_full_feature);
        CHECK(host.answers_ping());
    }
}

TEST_CASE("CHAP uses the first algorithm of the host's that we know, and takes base64") {
    const auto [offer, algorithm] = GENERATE(table<std::string, const char*>(
        {{"9,5", "MD5"}, {"6,5", "SHA1"}, {"7", "SHA256"}, {"8,7,6,5", "SHA3-256"}}));
    Rig rig;
    rig.target.hosts[host_name].host = "secret";
    ChapHost host(rig, normal_login(), offer);
    const std::string response = host.response("secret", algorithm);
    std::array<unsigned char, 64> base64{};
    const int size = EVP_EncodeBlock(base64.data(), reinterpret_cast<const unsigned char*>(response.data()),
                                     static_cast<int>(response.size()));
    CHECK(host.answer("0b" + std::string(base64.begin(), base64.begin() + size)).login_status() == 0);
}

TEST_CASE("We prove ourselves only to a host that has done so, and never with its own secret") {
    Rig rig;
    scsi::ChapSecrets& secrets = rig.target.hosts[host_name] = {"host's", "target's"};
    const auto attempt = [&](const std::string& secret, bool reflect = false) {
        ChapHost host(rig, normal_login());
        const std::string challenge = reflect ? host.challenge.value("CHAP_C") : "0x123";
        return host.answer(hex(host.response(secret)), {"CHAP_I=65", "CHAP_C=" + challenge});
    };
    const Pdu proof = attempt("host's");
    CHECK(proof.value("CHAP_N") == target_name);
    CHECK(proof.value("CHAP_R") == hex(digest("MD5", "Atarget's\x01\x23")));
    CHECK(attempt("guess").data.empty());
    CHECK(attempt("host's", true).login_status() == 0x201);
    secrets.target = GENERATE("", "host's");
    CHECK(attempt("host's").login_status() == 0x201);
}

TEST_CASE("Discovery lists every portal, in as many PDUs as it takes") {
    Rig rig;
    rig.tcp.portals = {SocketAddress::parse("0.0.0.0:860"), SocketAddress::parse("[::]:861")};
    Keys expected = {"TargetName=" + target_name, "TargetAddress=192.0.2.1:860,1"};
    for (int port = 1; port <= 40; ++port) {
        rig.tcp.portals.push_back(SocketAddress::parse(fmt::format("[2001:db8::1]:{}", port)));
        expected.push_back(fmt::format("TargetAddress=[2001:db8::1]:{},1", port));
    }
    Host host(rig, {"SessionType=Discovery", "MaxRecvDataSegmentLength=512"});
    Pdu reply = host.ask(request_header(Opcode::text_request, flag::continued), "SendTar");
    std::string text;
    for (std::string rest = join({"gets=All"}); !reply.header.has(flag::final); rest.clear()) {
        reply = host.ask(request_header(Opcode::text_request, flag::final, reply.header.transfer_tag.get()),
                         rest);
        REQUIRE(reply.is(Opcode::text_response));
        CHECK(reply.data.size() <= 512);
        CHECK(reply.header.has(flag::continued) != reply.header.has(flag::final));
        text += reply.data;
    }
    CHECK(text == join(expected));
    CHECK(host.ask(request_header(Opcode::text_request, flag::final, 1)).is(Opcode::reject));
    CHECK(host.ask(command_header(1, {})).is(Opcode::reject));
    CHECK(host.ask(abort_header(1)).is(Opcode::reject));
    CHECK(rig.target.nexus_count() == 0);
}

TEST_CASE("An unknown initiator discovers nothing") {
    Rig rig;
    rig.target.hosts.clear();
    Host host(rig, {"SessionType=Discovery"});
    const Pdu reply = host.ask(request_header(Opcode::text_request), join({"SendTargets=All"}));
    CHECK(reply.header.flags == flag::final);
    CHECK(reply.data.empty());
}

TEST_CASE("A login from the same port is answered only once the older nexus has closed") {
    Rig rig;
    Host old(rig, {});
    Host other_port(rig, {}, 2);
    old.send(command_header(1, {.lun = ToyTarget::sick_lun}));
    rig.target.hold_closes(true);
    Host overtaken(rig);
    Host newest(rig);
    overtaken.send(login_header(), join(normal_login()));
    newest.send(login_header(), join(normal_login()));
    CHECK(old.dropped());
    CHECK(overtaken.dropped());
    CHECK_FALSE(newest.poll());
    SECTION("it closes") {
        rig.target.hold_closes(false);
        CHECK(newest.next().login_status() == 0);
        CHECK(rig.target.nexus_count() == 2);
    }
    SECTION("a crowd connects meanwhile") {
        for (std::list<Host> crowd; crowd.size() <= max_strangers;) crowd.emplace_back(rig);
        rig.target.hold_closes(false);
        CHECK(newest.next().login_status() == 0);
    }
    SECTION("the host is removed meanwhile") {
        rig.target.hosts.clear();
        rig.target.hold_closes(false);
        CHECK(newest.next().login_status() == 0x202);
    }
    SECTION("it never closes") {
        rig.pass_seconds(login_seconds + 1);
        CHECK(newest.dropped());
    }
    CHECK_FALSE(other_port.dropped());
}

TEST_CASE("One initiator cannot have every session, but can always replace one of its own") {
    Rig rig;
    std::list<Host> hosts;
    for (uint64_t isid = 0; isid < max_sessions_per_initiator; ++isid) hosts.emplace_back(rig, Keys(), isid);
    CHECK(Host(rig).ask(login_header(to_full_feature, 1000), join(normal_login())).login_status() == 0x302);
    CHECK(Host(rig, {}, 0).answers_ping());
}

TEST_CASE("Connections that do not log in make way for those that do, and expire") {
    Rig rig;
    Host member(rig, {});
    Host slow(rig);
    std::list<Host> idle;
    for (uint32_t i = 0; i < max_strangers + 10; ++i) {
        idle.emplace_back(rig);
        if (i % 100 == 0) slow.ask(login_header(0x44), std::string(1, '\0'));
    }
    CHECK(std::ranges::count_if(idle, &Host::dropped) == 11);
    CHECK(Host(rig, {}, 2).answers_ping());
    CHECK(member.answers_ping());
    rig.pass_seconds(login_seconds);
    CHECK(slow.ask(login_header(0x44)).login_status() == 0);
    rig.pass_seconds(1);
    CHECK(slow.dropped());
    CHECK(std::ranges::all_of(idle, &Host::dropped));
}

TEST_CASE("The server names its ports, and says why it cannot listen") {
    Rig rig;
    Server server(rig.reactor, rig.target, "IQN.Test:Node", 7);
    CHECK(server.ports().empty());
    const SocketAddress address = server.listen_tcp(SocketAddress::parse("127.0.0.1:1").with_port(0));
    CHECK_THROWS_WITH(server.listen_tcp(address),
                      Catch::Contains(address.text()) && Catch::Contains("choose another"));
    REQUIRE(server.ports().size() == 1);
    CHECK(server.ports()[0].name == "iqn.test:node,t,0x0001");
    CHECK(server.ports()[0].relative_id == 7);
}
