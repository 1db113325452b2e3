#include "tests/unit/scsi/switchyard_rig.h"

namespace svc::test::requests {
namespace {

TEST_CASE_METHOD(SwitchyardRig, "A login on any shard reaches the disks of every home", "[switchyard]") {
    ScsiLogin& host = login(GENERATE(0, 1, 2));
    const uint64_t lun = GENERATE(0, 1);
    const uint32_t sectors = GENERATE(1U, 8U, 2 * max_io_sectors + 3);
    CHECK(run(host, on_lun(lun, write(5, numbered(sectors)))) == "good");
    CHECK((send(host, on_lun(lun, read(5, sectors))).in == numbered(sectors)));
    CHECK(disks.at(11 - lun).requests.empty());
    CHECK(run(host, on_lun(lun, read(ScsiRig::default_sectors))) == "5/2100");
}

TEST_CASE_METHOD(SwitchyardRig, "A read crosses in three jobs, a write in five, and a local task in none",
                 "[switchyard]") {
    ScsiLogin& host = login(0);
    const auto sent = [&] {
        return mesh.courier(0, 0).sent + mesh.courier(0, 1).sent + mesh.courier(1, 0).sent;
    };
    const auto jobs_of = [&](const ScsiRequest& request) {
        const uint64_t before = sent();
        CHECK(run(host, request) == "good");
        return sent() - before;
    };
    CHECK(jobs_of(write(0, filled('x', 8))) == 0);
    CHECK(jobs_of(on_lun(1, read(0, 8))) == 3);
    CHECK(jobs_of(on_lun(1, write(0, filled('x', 8)))) == 5);
}

TEST_CASE_METHOD(SwitchyardRig, "Every home lists all LUNs, and a change is announced once", "[switchyard]") {
    ScsiLogin& host = login(2);
    map('a', 7, 12);
    map('a', 3, 13);
    const std::string list =
        hex("00000020 00000000 {:016x} {:016x} {:016x} {:016x}", 0, 1ULL << 48, 3ULL << 48, 7ULL << 48);
    const uint64_t lun = GENERATE(0, 1);
    SECTION("by the first LUN that is used") { CHECK(attentions(host, lun) == "6/3f0e"); }
    SECTION("or not at all after REPORT LUNS") { CHECK(send(host, on_lun(lun, report_luns())).in == list); }
    CHECK(attentions(host, 1 - lun).empty());
    CHECK(attentions(host, lun).empty());

    unmap('a', 0, 10);
    unmap('a', 7, 12);
    CHECK(attentions(host, 1) == "6/3f0e");
    CHECK(send(host, inquiry()).in[0] == 0x7f);
    CHECK(send(host, report_luns()).in == hex("00000010 00000000 {:016x} {:016x}", 1ULL << 48, 3ULL << 48));
    CHECK(run(host, on_lun(7, read(0))) == "5/2500");
}

TEST_CASE_METHOD(SwitchyardRig, "A host that looks for a new LUN before its gate knows it is told again",
                 "[switchyard]") {
    ScsiLogin& host = login(2);
    map_at_homes('a', 3, 13);
    CHECK(attentions(host, 0) == "6/3f0e");
    CHECK(send(host, on_lun(3, inquiry())).in[0] == 0x7f);
    map_at_gates('a', 3, 13);
    CHECK(attentions(host, 0) == "6/3f0e");
    CHECK(send(host, on_lun(3, inquiry())).in[0] == 0);
}

TEST_CASE_METHOD(SwitchyardRig, "A gate knows its hosts, and the first home lists strangers",
                 "[switchyard]") {
    scsi::Gate& gate = yard.gate(2);
    CHECK(gate.recognize(initiator('a'), "here").value().host == "secret");
    CHECK(gate.open_nexus(initiator('z'), ScsiRig::port(1), {}) == nullptr);
    for (int round = 0; round < 2; ++round) {
        for (size_t i = 0; i < 2 * scsi::max_candidates; ++i) gate.recognize(initiator('z'), "there");
        mesh.settle();
    }
    CHECK_FALSE(gate.recognize(initiator('z'), "there"));
    mesh.settle();
    const scsi::Candidate candidate = homes[0].server.candidates().at(0);
    CHECK(candidate.address == "there");
    CHECK(candidate.attempts == 2 * scsi::max_candidates + 1);
}

TEST_CASE_METHOD(SwitchyardRig, "A login is evicted by whichever shard first loses its host",
                 "[switchyard]") {
    const bool is_open_at_homes = GENERATE(false, true);
    ScsiLogin& host = is_open_at_homes ? login(2) : fresh_login(2);
    SECTION("a home") {
        homes[1].server.remove_host(1, [] {});
    }
    SECTION("its gate") { yard.gate(2).remove_host(1); }
    SECTION("all at once") {
        for (Home& home : homes) home.server.remove_host(1, [] {});
        yard.gate(2).remove_host(1);
    }
    mesh.settle();
    CHECK(host.evicted);
    CHECK(host.closed);
}

TEST_CASE_METHOD(SwitchyardRig, "A closed login is neither evicted nor given work", "[switchyard]") {
    ScsiLogin& host = login(2);
    mesh.courier(1, 2).held = true;
    const ScsiCommand& reader = send(host, on_lun(1, read(0)));
    const ScsiCommand& writer = send(host, on_lun(1, write(0, filled('x'))));
    homes[1].server.remove_host(1, [] {});
    mesh.settle();
    host.close();
    release_all();
    CHECK_FALSE(host.evicted);
    CHECK(reader.outcome == "dropped");
    CHECK(writer.outcome == "dropped");
    CHECK(writer.received_bytes == 0);
}

TEST_CASE_METHOD(SwitchyardRig, "An abort is answered once its task on another shard is retired",
                 "[switchyard]") {
    ScsiLogin& host = login(0);
    ScsiCommand& victim = send(host, on_lun(1, stalled_in_adapter(write(0, filled('x')))));
    CHECK(manage(host, Function::query_task, victim.tag, 1).result == Result::succeeded);
    CHECK(manage(host, Function::abort_task, victim.tag + 1, 1).result == Result::no_such_task);
    CHECK(manage(host, Function::abort_task, victim.tag, 9).result == Result::no_such_lun);
    const auto& request = manage(host, Function::abort_task, victim.tag, 1);
    CHECK_FALSE(request.answered);
    release_all();
    CHECK(request.result == Result::complete);
    CHECK(victim.outcome == "dropped");
    CHECK(disks.at(11).requests.empty());
}

TEST_CASE_METHOD(SwitchyardRig, "A target reset reaches every home, and a LUN reset one disk",
                 "[switchyard]") {
    ScsiLogin& host = login(2);
    ScsiLogin& other = login(0, 'b');
    const ScsiCommand& first = send(other, stalled(write(0, filled('x'))));
    const ScsiCommand& second = send(other, on_lun(1, stalled(write(0, filled('x')))));
    SECTION("target") {
        CHECK(manage(host, Function::target_warm_reset, 0, 0).answered);
        CHECK(first.outcome == "dropped");
        CHECK(attentions(other, 1) == "6/2900");
    }
    SECTION("LUN") {
        CHECK(manage(host, Function::lun_reset, 0, 1).result == Result::complete);
        CHECK(first.outcome == "pending");
        CHECK(attentions(other, 1) == "6/2903");
    }
    CHECK(second.outcome == "dropped");
}

TEST_CASE_METHOD(SwitchyardRig, "An abort finds a task at the home that its LUN has left", "[switchyard]") {
    ScsiLogin& host = login(2);
    const ScsiCommand& victim = send(host, on_lun(1, stalled(write(0, filled('x')))));
    const ScsiCommand& bystander = send(host, on_lun(1, stalled(write(0, filled('x')))));
    unmap('a', 1, 11);
    map('a', 1, 12);
    CHECK(manage(host, Function::query_task, victim.tag, 1).result == Result::succeeded);
    CHECK(manage(host, Function::abort_task, victim.tag, 1).result == Result::complete);
    CHECK(victim.outcome == "dropped");
    release_all();
    CHECK(bystander.outcome == "5/2500");
    CHECK(disks.at(11).requests.empty());
    CHECK(disks.at(12).requests.empty());
}

TEST_CASE_METHOD(SwitchyardRig, "A login's tasks wait for those of the one that it replaces",
                 "[switchyard]") {
    ScsiLogin& older = login(2);
    const ScsiCommand& stale = send(older, on_lun(1, stalled_in_adapter(write(0, filled('o')))));
    mesh.courier(0, 2).held = mesh.courier(1, 2).held = true;  // It has yet to hear of its eviction.
    ScsiLogin& newer = fresh_login(GENERATE(0, 1));
    const ScsiCommand& first = send(newer, on_lun(1, test_unit_ready()));
    const ScsiCommand& late = send(older, write(0, filled('o')));
    CHECK(first.outcome == "pending");
    CHECK(attentions(newer, 0) == "6/2900");

    SECTION("and then run in their order") {
        const ScsiCommand& fresh = send(newer, on_lun(1, write(0, filled('n'))));
        const ScsiCommand& victim = send(newer, on_lun(1, write(0, filled('v'))));
        manage(newer, Function::abort_task, victim.tag, 1);
        release_all();
        CHECK(fresh.outcome == "good");
        CHECK(victim.outcome == "dropped");
        CHECK(first_byte(11) == 'n');
    }
    SECTION("unless it is closed first") {
        const auto& request = manage(newer, Function::lun_reset, 0, 1);
        newer.close();
        mesh.settle();
        CHECK(newer.closed);
        CHECK(first.outcome == "dropped");
        CHECK(request.result == Result::rejected);
        release_all();
    }
    CHECK(older.evicted);
    CHECK(stale.outcome == "dropped");
    CHECK(late.outcome == "dropped");
    CHECK(first_byte(10) == 0);
}

TEST_CASE_METHOD(SwitchyardRig, "A login's query is answered only once every home has ended the older one",
                 "[switchyard]") {
    ScsiLogin& older = login(2);
    const ScsiCommand& stale = send(older, on_lun(1, stalled_in_adapter(write(0, filled('o')))));
    if (GENERATE(false, true)) {
        mesh.courier(0, 2).held = mesh.courier(1, 2).held = true;  // It has yet to hear of its eviction.
    } else {
        mesh.courier(2, 1).held = true;
        fresh_login(2, 'b');  // Until it arrives there, the second home takes no later login.
    }
    const auto& query = manage(fresh_login(0), Function::query_task_set, 0, 0);
    CHECK_FALSE(query.answered);
    release_all();
    CHECK(query.result == Result::complete);
    CHECK(stale.retired);
}

TEST_CASE_METHOD(SwitchyardRig, "A login that is slow to reach a home stays the older one", "[switchyard]") {
    mesh.courier(2, 1).held = true;
    ScsiLogin& older = fresh_login(2);
    older.submit(on_lun(1, test_unit_ready()));
    older.submit(on_lun(1, write(0, filled('o'))));
    ScsiLogin& newer = fresh_login(0);
    const bool is_gone_by_then = GENERATE(false, true);
    if (is_gone_by_then) newer.close();
    mesh.settle();
    release_all();
    CHECK(older.evicted);
    CHECK_FALSE(newer.evicted);
    CHECK(disks.at(11).requests.empty());
}

TEST_CASE_METHOD(SwitchyardRig, "A copy needs one home for its disks", "[switchyard]") {
    map('a', 3, 13);
    ScsiLogin& host = login(0);
    attentions(host, 3);
    const auto copy_to = [&](uint64_t disk) {
        return run(host,
                   on_lun(1, extended_copy({ScsiRig::uid_of(11), ScsiRig::uid_of(disk)}, {{0, 1, 0, 0, 1}})));
    };
    CHECK(copy_to(10) == "a/0d02");
    CHECK(disks.at(10).requests.empty());
    CHECK(copy_to(13) == "good");
}

// Two initiator ports log in again and again on any shard, while LUN 1 moves between the homes.
class ShardStorm : SwitchyardRig {
public:
    explicit ShardStorm(uint64_t seed) : SwitchyardRig(seed), dice_(seed) {
        for (auto& [serial, disk] : disks)
            disk.fault = [this, number = serial](const BlockIo& io) { return check_write(number, io); };
    }
    // The disks' checks must not outlast their records.
    ~ShardStorm() { release_all(); }

    void step() {
        const uint64_t port = dice_.below(newest_.size());
        if (newest_[port] == nullptr || dice_.one_in(40)) log_in(port);
        // Often one that has been replaced, and has yet to hear of it.
        Session& session = dice_.one_in(3) ? sessions_[dice_.below(sessions_.size())] : *newest_[port];
        if (session.login.is_open()) act(session);
        if (dice_.one_in(60)) move_lun();
        if (dice_.one_in(10)) mesh.courier(any_shard(), any_shard()).held = dice_.one_in(2);
        if (dice_.one_in(50)) release_all();
        for (uint64_t steps = dice_.below(8); steps > 0 && mesh.step(); --steps) check_answers();
    }

    void finish() {
        release_all();
        for (const Session& session : sessions_) {
            if (&session == newest_[session.port])
                ASSERT(!session.login.evicted);
            else
                ASSERT(session.login.closed);
        }
    }

    uint64_t writes = 0;

private:
    struct Session {
        ScsiLogin& login;
        uint8_t port;
        uint8_t number;
    };
    struct Abort {
        const ScsiLogin::Management& request;
        std::vector<const ScsiCommand*> victims;
    };

    uint32_t any_shard() { return static_cast<uint32_t>(dice_.below(shard_count)); }

    void log_in(uint64_t port) {
        const auto number = static_cast<uint8_t>(sessions_.size());
        newest_[port] = &sessions_.emplace_back(
            Session{fresh_login(any_shard(), 'a', port), static_cast<uint8_t>(port), number});
    }

    void act(Session& session) {
        const uint64_t lun = dice_.below(2);
        if (dice_.one_in(80)) return session.login.close();
        if (dice_.one_in(10)) return abort(session.login, lun);
        std::string stamp = filled(0);
        stamp[0] = static_cast<char>(session.port);
        stamp[1] = static_cast<char>(session.number);
        stamp[2] = static_cast<char>(lun);
        ScsiRequest request = on_lun(lun, dice_.one_in(3) ? read(0) : write(0, stamp));
        if (dice_.one_in(8)) request = dice_.one_in(2) ? stalled(request) : stalled_in_adapter(request);
        session.login.submit(std::move(request));
    }

    void abort(ScsiLogin& login, uint64_t lun) {
        constexpr std::array functions{Function::abort_task, Function::abort_task_set, Function::lun_reset,
                                       Function::nexus_reset, Function::target_warm_reset};
        const Function function = functions[dice_.below(functions.size())];
        const uint64_t tag = login.commands.size() - dice_.below(4);
        std::vector<const ScsiCommand*> victims;
        for (const ScsiCommand& command : login.commands) {
            const bool addressed = function > Function::lun_reset || command.lun == lun << 48;
            if (addressed && (function != Function::abort_task || command.tag == tag))
                victims.push_back(&command);
        }
        aborts_.push_back({login.manage(function, tag, lun), victims});
    }

    void move_lun() {
        unmap('a', 1, moving_disk_);
        moving_disk_ = moving_disk_ == 11 ? 12 : 11;
        map('a', 1, moving_disk_);
    }

    void check_answers() {
        aborts_.remove_if([](const Abort& abort) {
            if (!abort.request.answered) return false;
            for (const ScsiCommand* victim : abort.victims) ASSERT(victim->retired);
            return true;
        });
    }

    Status check_write(uint64_t disk, const BlockIo& io) {
        if (io.operation != Operation::write) return Status::ok;
        ++writes;
        const std::span<const std::byte> stamp = io.data.first_run();
        std::byte& last_session = last_writer_[{disk, stamp[0]}];
        ASSERT(stamp[1] >= last_session && (stamp[2] == std::byte{0}) == (disk == 10));
        last_session = stamp[1];
        return Status::ok;
    }

    SeededRandom dice_;
    std::deque<Session> sessions_;
    std::array<Session*, 2> newest_{};
    std::list<Abort> aborts_;
    uint64_t moving_disk_ = 11;
    std::map<std::pair<uint64_t, std::byte>, std::byte> last_writer_;  // By disk and port.
};

TEST_CASE("No write of a replaced login follows one of the newer, and every task ends, in any order of jobs",
          "[switchyard][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 60U));
    CAPTURE(seed);
    ShardStorm storm(seed);
    for (int step = 0; step < 500 || storm.writes < 10; ++step) storm.step();
    storm.finish();
}

}  // namespace
}  // namespace svc::test::requests
