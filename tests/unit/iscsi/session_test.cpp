#include <catch2/catch.hpp>
#include <map>

#include "tests/unit/iscsi/rig.h"

using namespace svc;
using namespace svc::iscsi;
using namespace svc::iscsi::testing;

namespace {

constexpr uint8_t reads = ToyCdb::read;
constexpr uint8_t writes = ToyCdb::write;
constexpr uint64_t sick = ToyTarget::sick_lun;
constexpr uint32_t first_burst = max_first_burst_bytes(Transport::tcp);
const Keys big_bursts = {"FirstBurstLength=262144", "InitialR2T=No"};
const Keys digests = {"HeaderDigest=CRC32C", "DataDigest=CRC32C"};

bool is_good(const Pdu& pdu) { return pdu.is(Opcode::response) && pdu.header.status == 0; }

Header lun_reset() { return request_header(Opcode::task_request, 0x85); }

// A host that keeps to what it has agreed, chosen by the dice.
class RandomHost {
public:
    explicit RandomHost(Rig& rig) : rig_(rig), host_(rig, keys()) { host_.cut = dice().one_in(2) ? 0 : 3000; }

    void start(uint32_t tag, Io io) {
        if (io.operation == reads) {
            jobs_[tag] = {.io = io};
            return host_.send(command_header(tag, io));
        }
        const std::string& data = (jobs_[tag] = {.io = io, .data = rig_.noise(io.bytes)}).data;
        const uint32_t unasked = std::min(io.bytes, first_burst_);
        const uint32_t immediate = immediate_ ? static_cast<uint32_t>(dice().below(unasked + 1)) : 0;
        io.more_follows = !initial_r2t_ && immediate < unasked;
        host_.send(command_header(tag, io), data.substr(0, immediate));
        if (heal_midway && dice().one_in(4)) rig_.target.heal();
        if (io.more_follows) send_sequence(tag, no_tag, immediate, unasked);
    }

    void finish_all() {
        while (!jobs_.empty()) {
            const Pdu pdu = host_.next();
            const uint32_t tag = pdu.header.task_tag.get();
            Job& job = jobs_.at(tag);
            REQUIRE(pdu.header.data_sn.get() == job.pdus++);
            if (pdu.is(Opcode::ready_to_transfer)) {
                REQUIRE(pdu.header.count.get() <= max_burst_);
                const uint32_t offset = pdu.header.offset.get();
                send_sequence(tag, pdu.header.transfer_tag.get(), offset, offset + pdu.header.count.get());
                continue;
            }
            if (pdu.is(Opcode::data_in)) take_data(job, pdu);
            if (pdu.is(Opcode::data_in) && !pdu.header.has(flag::has_status)) continue;
            REQUIRE((pdu.header.status == 0 && pdu.header.count.get() == 0));
            REQUIRE((job.data == rig_.on_disk(job.io.offset, job.io.bytes)));
            jobs_.erase(tag);
        }
    }

    bool heal_midway = false;

private:
    struct Job {
        Io io;
        std::string data;
        uint32_t pdus = 0;
        size_t burst = 0;
    };

    test::SeededRandom& dice() { return rig_.shard.dice; }
    uint32_t length() { return 512 + static_cast<uint32_t>(dice().below(dice().one_in(2) ? 4000 : 100000)); }

    Keys keys() {
        const auto either = [](bool yes, const char* on, const char* off) { return yes ? on : off; };
        return {either(dice().one_in(2), "HeaderDigest=CRC32C", "HeaderDigest=None"),
                either(dice().one_in(2), "DataDigest=CRC32C", "DataDigest=None"),
                either(immediate_, "ImmediateData=Yes", "ImmediateData=No"),
                either(initial_r2t_, "InitialR2T=Yes", "InitialR2T=No"),
                "FirstBurstLength=" + std::to_string(first_burst_),
                "MaxBurstLength=" + std::to_string(max_burst_),
                "MaxRecvDataSegmentLength=" + std::to_string(segment_)};
    }

    void send_sequence(uint32_t tag, uint32_t transfer_tag, uint32_t offset, uint32_t end) {
        for (uint32_t number = 0, size = 0; offset < end; offset += size) {
            size = std::min(end - offset, length());
            host_.send(data_out_header(tag, transfer_tag, offset, number++, offset + size == end),
                       jobs_[tag].data.substr(offset, size));
        }
    }

    void take_data(Job& job, const Pdu& pdu) const {
        job.burst += pdu.data.size();
        REQUIRE((pdu.header.offset.get() == job.data.size() && pdu.data.size() <= segment_ &&
                 job.burst <= max_burst_));
        if (pdu.header.has(flag::final)) job.burst = 0;
        job.data += pdu.data;
    }

    Rig& rig_;
    bool immediate_ = dice().one_in(2);
    bool initial_r2t_ = dice().one_in(2);
    uint32_t first_burst_ = length();
    uint32_t max_burst_ = first_burst_ + length();
    uint32_t segment_ = length();
    Host host_;
    std::map<uint32_t, Job> jobs_;
};

}  // namespace

TEST_CASE("Data arrives whole under any agreement, however it is cut and whenever its pages come") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 60U));
    CAPTURE(seed);
    Rig rig(seed);
    test::SeededRandom& dice = rig.shard.dice;
    RandomHost host(rig);
    host.heal_midway = dice.one_in(2);
    constexpr uint32_t share = ToyTarget::disk_bytes / 6;
    for (const uint8_t operation : {writes, reads}) {
        for (uint32_t tag = 0; tag < 6; ++tag) {
            const auto bytes = static_cast<uint32_t>(1 + dice.below(dice.one_in(2) ? 5000 : share));
            const auto piece = static_cast<uint32_t>(dice.one_in(2) ? 0 : 1 + dice.below(bytes));
            host.start(tag, {operation, bytes, tag * share, piece, dice.below(2)});
        }
        rig.target.heal();
        host.finish_all();
    }
}

TEST_CASE("Pages may come in the middle of a PDU, which counts only once its digest has") {
    Rig rig;
    Host host(rig, digests);
    const std::string data = rig.noise(40001);
    std::string bytes =
        host.encode(command_header(1, {.operation = writes, .bytes = 40001, .lun = sick}), data);
    const bool damaged = GENERATE(false, true);
    if (damaged) bytes[100] ^= 1;
    const size_t cut = GENERATE_COPY(size_t{60}, size_t{20000}, bytes.size() - 1);
    host.send_bytes(bytes.substr(0, cut));
    rig.target.heal();
    rig.settle();
    CHECK(rig.target.received_bytes == 0);
    host.send_bytes(bytes.substr(cut));
    CHECK(host.dropped() == damaged);
    CHECK(rig.target.received_bytes == (damaged ? 0 : data.size()));
    if (damaged)
        CHECK(host.next().header.response == static_cast<uint8_t>(RejectReason::data_digest_error));
    else
        CHECK((rig.on_disk(0, data.size()) == data));
}

TEST_CASE("Residuals are reported both ways, in both directions") {
    const uint8_t operation = GENERATE(reads, writes);
    const auto [offered, flag, residual] = GENERATE(table<uint32_t, int, uint32_t>(
        {{0, flag::overflow, 512}, {200, flag::overflow, 312}, {512, 0, 0}, {10000, flag::underflow, 9488}}));
    Rig rig;
    Host host(rig, {});
    const Pdu reply = host.ask(command_header(1, {.operation = operation, .bytes = 512, .offered = offered}),
                               std::string(operation == writes ? offered : 0, 'x'));
    CHECK((reply.header.flags & (flag::overflow | flag::underflow)) == flag);
    CHECK(reply.header.count.get() == residual);
    CHECK(reply.data.size() + rig.target.received_bytes == std::min(offered, 512U));
}

TEST_CASE("A long CDB and the task attribute reach SCSI") {
    Rig rig;
    Host host(rig, {});
    Header header = command_header(1, {});
    header.flags |= 2;
    host.send_bytes(host.encode(header, {}, std::string("\0\x11\x01\0", 4) + "0123456789abcdef"));
    CHECK(is_good(host.next()));
    CHECK(rig.target.last_cdb[31] == 'f');
    CHECK(rig.target.last_attribute == scsi::TaskAttribute::ordered);
}

TEST_CASE("A failed write's status waits for the data that the host is still sending") {
    Rig rig;
    Host host(rig, big_bursts);
    host.send(command_header(1, {.operation = 0x7f, .bytes = 1024, .more_follows = true}));
    CHECK_FALSE(host.poll());
    SECTION("the data comes") { host.send(data_out_header(1, no_tag, 0), rig.noise(1024)); }
    SECTION("an abort comes") { host.send(abort_header(1)); }
    const Pdu status = host.next();
    CHECK(status.header.status == ToyTarget::check_condition);
    CHECK(status.data.size() == 2 + ToyTarget::sense_bytes);
    CHECK(status.data[1] == ToyTarget::sense_bytes);
}

TEST_CASE("No status waits for data while a task request is open") {
    Rig rig;
    Host host(rig, big_bursts);
    const std::string abort = host.encode(abort_header(1));
    host.send_bytes(abort +
                    host.encode(command_header(1, {.operation = 0x7f, .bytes = 1024, .more_follows = true})));
    CHECK(host.next().header.status == ToyTarget::check_condition);
    CHECK(host.next().is(Opcode::task_response));
}

TEST_CASE("A wrong DataSN fails the command and spares the session") {
    Rig rig;
    Host host(rig, {});
    const uint32_t transfer = host.ask(command_header(1, {writes, 1024})).header.transfer_tag.get();
    host.send(data_out_header(1, transfer, 0, 0, false), rig.noise(512));
    CHECK(host.ask(data_out_header(1, transfer, 512, 0), rig.noise(512)).header.status != 0);
    CHECK(rig.target.received_bytes == 0);
    CHECK(host.answers_ping());
}

TEST_CASE("A malformed PDU costs its own connection only") {
    Rig rig;
    Host bystander(rig, {}, 2);
    Host host(rig, {"HeaderDigest=CRC32C", "FirstBurstLength=4096"});
    const uint32_t transfer = host.ask(command_header(1, {writes, 1024})).header.transfer_tag.get();
    SECTION("immediate data beyond the command") { host.send(command_header(2, {writes, 4}), rig.noise(8)); }
    SECTION("beyond the first burst") { host.send(command_header(2, {writes, 8192}), rig.noise(8192)); }
    SECTION("with a read") { host.send(command_header(2, {reads, 8}), rig.noise(8)); }
    SECTION("too long a PDU") { host.send(request_header(Opcode::nop_out), rig.noise(262148)); }
    SECTION("data at the wrong offset") { host.send(data_out_header(1, transfer, 512), rig.noise(512)); }
    SECTION("too much data") { host.send(data_out_header(1, transfer, 0), rig.noise(1028)); }
    SECTION("too little") { host.send(data_out_header(1, transfer, 0), rig.noise(512)); }
    SECTION("a second login") { host.send(login_header(), join(normal_login())); }
    SECTION("a target's PDU") { host.send(request_header(Opcode::response)); }
    SECTION("an overlong additional header") {
        host.send_bytes(host.encode(command_header(2, {}), {}, std::string("\0\x09\x01\0", 4)));
    }
    SECTION("a skipped CmdSN") {
        ++host.command_sn;
        host.send(command_header(2, {}));
    }
    SECTION("a wrong header digest") {
        std::string bytes = host.encode(command_header(2, {}));
        bytes[17] ^= 1;
        host.send_bytes(bytes);
    }
    CHECK(host.dropped());
    CHECK(rig.target.nexus_count() == 1);
    CHECK(rig.target.received_bytes == 0);
    CHECK(bystander.answers_ping());
}

TEST_CASE("Commands beyond the window are ignored, and it opens again without a status") {
    Rig rig;
    Host host(rig, {});
    Host other(rig, {}, 2);
    for (uint32_t tag = 0; tag < 2 * command_window; ++tag) host.send(command_header(tag, {.lun = sick}));
    CHECK(rig.target.task_count() == command_window);
    host.command_sn -= command_window;
    CHECK(host.answers_ping());
    CHECK(host.window() == 0);

    CHECK(other.ask(lun_reset()).header.response == 0);
    CHECK(host.next().is(Opcode::nop_in));
    CHECK(host.window() > 0);
    CHECK(is_good(host.ask(command_header(1, {}))));
    CHECK(host.window() == command_window);
}

TEST_CASE("Immediate commands are rejected once there is no room for them") {
    Rig rig;
    Host host(rig, {});
    Header header = command_header(1, {.lun = sick});
    header.code |= flag::immediate;
    for (uint32_t i = command_window; i < command_capacity; ++i) host.send(header);
    CHECK(host.ask(header).header.response ==
          static_cast<uint8_t>(RejectReason::too_many_immediate_commands));
    for (uint32_t tag = 0; tag < command_window; ++tag) host.send(command_header(tag, {.lun = sick}));
    CHECK(rig.target.task_count() == command_capacity);
}

TEST_CASE("Pings, aborts and other writes get past writes that wait for pages") {
    Rig rig;
    Host host(rig, big_bursts);
    const uint32_t transfer = host.ask(command_header(1000, {writes, 512})).header.transfer_tag.get();
    const std::string data = rig.noise(first_burst);
    for (uint32_t tag = 0; tag < command_window - 1; ++tag)
        host.send(
            command_header(tag, {.operation = writes, .bytes = first_burst, .offset = 4096, .lun = sick}),
            data);
    CHECK(host.answers_ping());
    CHECK(is_good(host.ask(data_out_header(1000, transfer, 0), rig.noise(512))));
    CHECK(host.ask(abort_header(5)).header.response == 0);

    // The shared part of the pool is all but full, and another host still has its own.
    Host other(rig, big_bursts, 2);
    for (uint32_t tag = 0; tag < 4; ++tag)
        other.send(
            command_header(tag, {.operation = writes, .bytes = first_burst, .offset = 4096, .lun = sick}),
            data);
    Host third(rig, big_bursts, 3);
    third.send(command_header(0, {.operation = writes, .bytes = first_burst, .offset = 4096, .lun = sick}),
               data);
    CHECK(is_good(other.ask(command_header(9, {writes, first_burst, 4096}), data)));

    rig.target.heal();
    for (uint32_t i = 0; i < command_window - 2; ++i) REQUIRE(is_good(host.next()));
    std::vector<int> statuses;
    while (const auto pdu = other.poll()) statuses.push_back(pdu->header.status);
    CHECK(statuses == std::vector{0, 0, 0x28, 0x28});
    CHECK(is_good(third.next()));
    CHECK((rig.on_disk(4096, first_burst) == data));
}

TEST_CASE("After an abort is answered, its victim moves no data and sends no status") {
    Rig rig;
    Host host(rig, {});
    Host other(rig, {}, 2);
    const uint32_t transfer = host.ask(command_header(1, {writes, 8192})).header.transfer_tag.get();
    const std::string late = host.encode(data_out_header(1, transfer, 0), std::string(8192, 'x'));
    SECTION("between PDUs, and its tag is used again") {
        CHECK(host.ask(abort_header(1)).header.response == 0);
        CHECK(host.ask(command_header(1, {writes, 8192})).is(Opcode::ready_to_transfer));
        host.send_bytes(late);
    }
    SECTION("by another host, in the middle of a PDU") {
        host.send_bytes(late.substr(0, 100));
        CHECK(other.ask(lun_reset()).header.response == 0);
        host.send_bytes(late.substr(100));
    }
    CHECK(host.answers_ping());
    CHECK(rig.on_disk(100, 8000) == std::string(8000, '\0'));
    CHECK(host.ask(abort_header(2)).header.response == 1);
}

TEST_CASE("A command that an abort has overtaken never runs, whether or not it is sent") {
    Rig rig;
    Host host(rig, {});
    auto request = std::bit_cast<TaskRequestHeader>(GENERATE(abort_header(2), lun_reset()));
    const std::string spared = host.encode(command_header(1, {.lun = 2}));
    request.victim_sn.set(host.command_sn);
    const std::string victim = host.encode(command_header(2, {writes, 4}), "late");
    const Pdu answer = host.ask(std::bit_cast<Header>(request));
    CHECK((answer.is(Opcode::task_response) && answer.header.response == 0));

    host.send_bytes(spared);
    CHECK(host.next().header.task_tag.get() == 1);
    if (GENERATE(true, false)) host.send_bytes(victim);
    CHECK(host.ask(command_header(3, {})).header.task_tag.get() == 3);
    CHECK(rig.target.received_bytes == 0);
}

TEST_CASE("A reset with a senseless CmdSN aborts nothing that is yet to come") {
    Rig rig;
    Host host(rig, {});
    host.command_sn += 100000;
    host.ask(lun_reset());
    host.command_sn -= 100000;
    CHECK(is_good(host.ask(command_header(1, {}))));
}

TEST_CASE("An aborted read stops at the end of a PDU") {
    Rig rig;
    Host host(rig, {});
    host.send(command_header(
        1, {.operation = reads, .bytes = ToyTarget::disk_bytes, .piece_bytes = ToyTarget::disk_bytes - 1}));
    Pdu pdu = host.ask(abort_header(1));
    uint32_t count = 0;
    for (; pdu.is(Opcode::data_in); pdu = host.next()) count += pdu.header.has(flag::has_status) ? 1000 : 1;
    CHECK(count < ToyTarget::disk_bytes / default_segment_bytes);
    CHECK(pdu.is(Opcode::task_response));
    CHECK(host.answers_ping());
}

TEST_CASE("Requests that we do not serve are refused, and the session goes on") {
    Rig rig;
    Host host(rig, {});
    CHECK(host.ask(request_header(Opcode::task_request, 0x88)).header.response == 4);
    CHECK(host.ask(request_header(Opcode::task_request, 0xff)).header.response == 5);
    CHECK(host.ask(request_header(Opcode::logout_request, 0x82)).header.response == 2);
    CHECK(host.ask(request_header(Opcode::logout_request, 0x81)).header.response == 1);
    const Pdu snack = host.ask(request_header(Opcode{0x10}));
    CHECK((snack.is(Opcode::reject) && snack.data.size() == sizeof(Header)));
    CHECK(host.answers_ping());
}

TEST_CASE("A session ends with its tasks, whatever ends it") {
    Rig rig;
    Host host(rig, big_bursts);
    host.send(command_header(1, {.operation = writes, .bytes = 512, .lun = sick}), rig.noise(512));
    host.send(command_header(2, {.operation = 0x7f, .bytes = 512, .more_follows = true}));
    host.ask(command_header(3, {writes, 512}));
    SECTION("logout, which is answered once they have ended") {
        rig.target.hold_closes(true);
        CHECK(host.ask(request_header(Opcode::logout_request)).header.task_tag.get() == 2);
        CHECK_FALSE(host.poll());
        rig.target.hold_closes(false);
        CHECK(host.next().is(Opcode::logout_response));
    }
    SECTION("a cold reset") {
        host.ask(request_header(Opcode::task_request, 0x87));
        CHECK(host.next().is(Opcode::task_response));
    }
    SECTION("eviction") { rig.target.evict_all(); }
    SECTION("the node stops") { rig.stop(); }
    SECTION("the host hangs up") { host.hang_up(); }
    CHECK(host.dropped());
    CHECK(rig.target.nexus_count() == 0);
}

TEST_CASE("A quiet host is pinged, and stays for as long as it answers") {
    Rig rig;
    Host host(rig, {});
    for (int round = 0; round < 3; ++round) {
        rig.pass_seconds(silence_seconds);
        Header answer = request_header(Opcode::nop_out, flag::final, host.next().header.transfer_tag.get());
        REQUIRE(answer.transfer_tag.get() != no_tag);
        answer.task_tag.set(no_tag);
        host.send(answer);
    }
    rig.pass_seconds(silence_seconds + 1);
    CHECK(host.dropped());
}

TEST_CASE("A host that withholds a write's data is dropped, however lively it is") {
    Rig rig;
    Host host(rig, {});
    host.ask(command_header(1, {writes, 512}));
    for (uint32_t waited = 0; waited <= data_out_seconds; ++waited) {
        REQUIRE(host.answers_ping());
        rig.pass_seconds(1);
    }
    CHECK(host.dropped());
}

TEST_CASE("A host that sends its writes slowly, one after another, is not dropped") {
    Rig rig;
    Host host(rig, {});
    std::array<uint32_t, 3> transfers{};
    for (uint32_t tag = 0; tag < transfers.size(); ++tag)
        transfers[tag] = host.ask(command_header(tag, {writes, 4})).header.transfer_tag.get();
    for (uint32_t tag = 0; tag < transfers.size(); ++tag) {
        rig.pass_seconds(ping_after_seconds - 1);
        CHECK(is_good(host.ask(data_out_header(tag, transfers[tag], 0), "slow")));
    }
}

TEST_CASE("A host that stops reading is dropped, which frees a reset that waits for its reads") {
    Rig rig;
    Host host(rig, {});
    Host other(rig, {}, 2);
    for (uint32_t tag = 0; tag < 4; ++tag) host.send(command_header(tag, {reads, ToyTarget::disk_bytes}));
    other.send(lun_reset());
    rig.pass_seconds(stall_seconds / 2);
    CHECK(other.answers_ping());
    SECTION("in time") { rig.pass_seconds(stall_seconds / 2 + 1); }
    SECTION("at once, if it piles up replies") {
        for (int i = 0; i < 40; ++i) host.send(request_header(Opcode::nop_out), rig.noise(8192));
    }
    CHECK(rig.target.nexus_count() == 1);
    CHECK(other.next().is(Opcode::task_response));
}
