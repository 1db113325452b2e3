#include "tests/sim/array_path.h"

#include "tests/sim/stamp.h"

namespace svc::sim {

using backend::Command;
using backend::Outcome;
using backend::ReserveAction;
using backend::Severity;

namespace {

constexpr Outcome lost{Severity::lost, "the login has ended"};
constexpr Outcome conflict{Severity::conflict, "RESERVATION CONFLICT"};
constexpr uint8_t was_reset = 0x29;
constexpr uint8_t was_preempted = 0x2a;
constexpr uint8_t was_cleared = 0x2f;
constexpr uint64_t discarded = 0xdcdc'dcdc'dcdc'dcdc;

const Counter late_write("rare paths", "a write landed after its sender gave it up or died");
const Counter fenced_write("rare paths", "a reservation refused a write");
const Counter aborted_write("rare paths", "a fence aborted a write that the disk held");

Outcome take_attention(Login& login) {
    if (login.attention == 0) return {};
    return {Severity::attention, "UNIT ATTENTION", 0, 6, std::exchange(login.attention, 0)};
}

template <class Visit>
void for_each_sector_of(const Command& command, Visit visit) {
    for (const iovec& segment : std::span(command.segments).first(command.segment_count))
        for (size_t at = 0; at < segment.iov_len; at += sector_bytes)
            visit(static_cast<std::byte*>(segment.iov_base) + at);
}

}  // namespace

struct ArrayPath::Transfer {
    Command& command;  // Only while its answer is expected.
    uint64_t number;
    Login& login;
    Command::Kind kind;
    uint64_t sector;
    uint64_t sectors;
    size_t configuration;  // The sender's.
    Nanos sent;
    std::vector<uint64_t> words;
};

void ArrayPath::cross(Action arrive, bool in_order) {
    Nanos due = now() + between(0, array_.plan.array_delay / 2);
    if (in_order) due = last_arrival_ = std::max(due, last_arrival_);
    after(due - now(), [this, arrive = std::move(arrive)] {
        if (cable_.state == Cable::State::up) arrive();
        if (cable_.state == Cable::State::stalled) cable_.stuck.push_back(arrive);
    });
}

uint64_t ArrayPath::expect(Answered answered) {
    expected_[++sent_] = std::move(answered);
    return sent_;
}

void ArrayPath::answer(uint64_t number, const Outcome& outcome, Action first) {
    cross(
        [this, number, outcome, first = std::move(first)] {
            process_.post([this, number, outcome, first] {
                if (first && expected_.contains(number)) first();
                end(number, outcome);
            });
        },
        false);
}

void ArrayPath::end(uint64_t number, const Outcome& outcome) {
    if (const auto entry = expected_.extract(number)) entry.mapped()(outcome);
}

void ArrayPath::report_lost(Login& login) {
    if (login.closed_by_node) return;
    process_.post([this, &login] {
        if (login_ == &login) on_lost(lost);
    });
}

void ArrayPath::close() {
    if (login_ != nullptr) std::exchange(login_, nullptr)->closed_by_node = true;
    while (!expected_.empty()) end(expected_.begin()->first, lost);
}

Task<Outcome> ArrayPath::ask_once(AtDisk at_disk, bool in_order) {
    process_.step();
    if (login_ == nullptr) co_return lost;
    Outcome outcome;
    WaitEntry entry;
    Callback resume;
    const uint64_t number = expect([&](const Outcome& answered) {
        outcome = answered;
        process_.shard.run_queue().sched_async(entry, resume);
    });
    cross([this, number, login = login_,
           at_disk] { answer(number, login->ended_by_array || login->replaced ? lost : at_disk(*login)); },
          in_order);
    Timer deadline(process_.shard);
    deadline.start(array_.plan.timeouts.io, [this, number] { end(number, lost); });
    co_await until_called([&resume](Callback then) { resume = then; });
    co_return outcome;
}

// As ScsiPath does, it asks again after an attention.
Task<Outcome> ArrayPath::ask(AtDisk at_disk) {
    const AtDisk checked = [at_disk](Login& login) {
        return login.attention != 0 ? take_attention(login) : at_disk(login);
    };
    while (true) {
        const Outcome outcome = co_await ask_once(checked);
        if (!outcome.is(Severity::attention)) co_return outcome;
        on_attention(outcome);
    }
}

Task<Outcome> ArrayPath::open() {
    const uint64_t port = array_.plan.keeps_ports ? 2 * process_.node + cable_.number : disk_.logins.size();
    login_ = &disk_.logins.emplace_back(Login{.path = this, .port = port, .ended_by_array = disk_.absent});
    return ask_once([this](Login& login) {
        for (auto older = disk_.logins.begin(); &*older != &login; ++older)
            older->replaced |= older->port == login.port;
        return Outcome{};
    });
}

Task<Outcome> ArrayPath::identify(backend::DiskInfo& info) {
    const bool scsi = array_.plan.disks != Plan::Disks::files;
    info = {.identity = disk_.wwid,
            .fingerprint = disk_.wwid,
            .scsi = scsi,
            .has_reservations = scsi,
            .sectors = disk_sectors,
            .limits = disk_.limits,
            .keeps_port = array_.plan.keeps_ports};
    return ask_once([](Login& login) {
        login.attention = 0;
        return Outcome{};
    });
}

Task<Outcome> ArrayPath::check() { return ask_once(take_attention); }

// A file's lock is free once the writes of a process that has died have ended.
Task<Outcome> ArrayPath::outlast(uint32_t /*node*/) {
    if (array_.plan.disks == Plan::Disks::files)
        co_await sleep_for(process_.shard, 2 * array_.plan.array_delay);
    co_return Outcome{};
}

Task<Outcome> ArrayPath::flush() {
    return ask([this](Login& login) {
        if (disk_.reserved && !disk_.keys.contains(login.port)) return conflict;
        disk_.medium.flush();
        return Outcome{};
    });
}

Task<Outcome> ArrayPath::read_keys(std::vector<uint64_t>& keys) {
    const auto found = std::make_shared<std::vector<uint64_t>>();
    const AtDisk list = [this, found](Login&) {
        for (const auto& [login, key] : disk_.keys) found->push_back(key);
        return Outcome{};
    };
    const Outcome outcome = co_await ask(list);
    if (outcome.ok()) keys = *found;
    co_return outcome;
}

Task<Outcome> ArrayPath::reserve(ReserveAction action, uint64_t key, uint64_t action_key) {
    return ask([=, this](Login& login) {
        const Outcome outcome = change_reservation(login, action, key, action_key);
        say("{}: node {}, port {}, reserve action {} by {:x} on {:x}: {}", disk_.wwid, process_.node,
            login.port, static_cast<int>(action), key, action_key, outcome.what);
        return outcome;
    });
}

Outcome ArrayPath::change_reservation(Login& login, ReserveAction action, uint64_t key, uint64_t action_key) {
    if (action == ReserveAction::enrol) {
        disk_.keys[login.port] = action_key;
        if (action_key == 0) disk_.keys.erase(login.port);
        disk_.reserved &= !disk_.keys.empty();
        return {};
    }
    const bool aborts = action == ReserveAction::preempt_and_abort;
    if (aborts && array_.plan.disks != Plan::Disks::scsi)
        return {Severity::unsupported, "INVALID FIELD IN CDB"};
    if (!disk_.keys.contains(login.port) || disk_.keys[login.port] != key) return conflict;
    if (action == ReserveAction::reserve) {
        disk_.reserved = true;
        return {};
    }
    ASSERT(action != ReserveAction::clear);
    bool found = action_key == 0;
    for (const auto& [port, registered] : std::map(disk_.keys)) {
        if (action_key == 0 ? port == login.port : registered != action_key) continue;
        found = true;
        if (port != login.port) disk_.keys.erase(port);
        for (Login& victim : disk_.logins) {
            if (victim.port != port) continue;
            if (port != login.port) victim.attention = aborts ? was_cleared : was_preempted;
            victim.aborts += aborts ? 1 : 0;
        }
    }
    return found ? Outcome{} : conflict;
}

Task<Outcome> ArrayPath::reset() {
    return ask_once(
        [this](Login&) {
            say("{}: node {} resets it", disk_.wwid, process_.node);
            for (Login& login : disk_.logins) {
                ++login.aborts;
                login.attention = was_reset;
            }
            return Outcome{};
        },
        false);
}

Task<Outcome> ArrayPath::abort_own() {
    return ask_once(
        [this](Login& login) {
            say("{}: node {} aborts the commands of port {}", disk_.wwid, process_.node, login.port);
            ++login.aborts;
            return Outcome{};
        },
        false);
}

void ArrayPath::submit(Command& command) {
    process_.step();
    const uint64_t number = expect([this, &command](const Outcome& outcome) {
        command.outcome = outcome;
        process_.shard.run_queue().sched_async(command.wait, command.done);
    });
    if (login_ == nullptr) return end(number, lost);
    const auto transfer =
        std::make_shared<Transfer>(Transfer{command, number, *login_, command.kind, command.sector,
                                            command.sectors, process_.configuration, now()});
    if (command.kind == Command::Kind::write) {
        transfer->words.reserve(command.sectors);
        for_each_sector_of(command,
                           [&](const std::byte* data) { transfer->words.push_back(Medium::encode(data)); });
    }
    if (command.changes_disk() && cable_.state == Cable::State::stalled) array_.on_write_held(process_.node);
    cross([this, transfer] { arrive(transfer); }, true);
}

void ArrayPath::arrive(const std::shared_ptr<Transfer>& transfer) {
    Login& login = transfer->login;
    const bool writes = transfer->kind != Command::Kind::read;
    if (login.ended_by_array || login.replaced) return answer(transfer->number, lost);
    if (login.attention != 0) return answer(transfer->number, take_attention(login));
    if (writes && disk_.reserved && !disk_.keys.contains(login.port)) {
        fenced_write();
        return answer(transfer->number, conflict);
    }
    Nanos delay = between(0, array_.plan.array_delay + array_.extra_delay);
    if (writes && one_in(array_.lag_odds)) {
        delay = spread(array_.plan.lease / 2, 8 * array_.plan.lease);
        array_.on_write_held(process_.node);
    }
    after(delay, [this, transfer, writes, aborts = login.aborts] {
        if (transfer->login.aborts == aborts && !transfer->login.ended_by_array) return execute(transfer);
        if (writes) aborted_write();
    });
}

void ArrayPath::execute(const std::shared_ptr<Transfer>& transfer) {
    const bool writes = transfer->kind != Command::Kind::read;
    if (one_in(array_.error_odds)) {
        const Severity severity =
            one_of({Severity::busy, Severity::queue_full, Severity::hardware, Severity::medium});
        if (writes && severity >= Severity::hardware && one_in(2)) land(*transfer, one_in(2));
        say("{}: fails node {}'s command at {}", disk_.wwid, process_.node, transfer->sector);
        return answer(transfer->number, {severity, "an injected error"});
    }
    if (writes) {
        land(*transfer, true);
        return answer(transfer->number, {});
    }
    transfer->words.resize(transfer->sectors);
    for (uint64_t i = 0; i < transfer->sectors; ++i)
        transfer->words[i] = disk_.medium.read(transfer->sector + i);
    answer(transfer->number, {}, [transfer] {
        auto word = transfer->words.begin();
        for_each_sector_of(transfer->command, [&](std::byte* data) { Medium::decode(*word++, data); });
    });
}

void ArrayPath::land(const Transfer& transfer, bool whole) {
    const bool orphan = transfer.login.closed_by_node || !process_.alive();
    const bool stable = !orphan || array_.plan.disks == Plan::Disks::files || one_in(2);
    say("{}: node {} {} {}+{}, from {:x}{}{}", disk_.wwid, process_.node,
        transfer.words.empty() ? "clears" : "writes", transfer.sector, transfer.sectors,
        transfer.words.empty() ? 0 : transfer.words[0], orphan ? ", late" : "", stable ? "" : ", not stably");
    if (orphan) late_write();
    disk_.sectors_written += transfer.sectors;
    if (!stable) array_.on_unstable_write();
    const uint64_t filler = transfer.kind == Command::Kind::zero ? 0 : discarded;
    uint64_t holder = 0;
    for (uint64_t i = 0; i < transfer.sectors; ++i) {
        if (i == 0 || (transfer.sector + i) % vdisk::map_chunk_sectors == 0) {
            holder = array_.deeds.holder_for_write(disk_.serial, transfer.sector + i, transfer.configuration);
            if (holder != 0) array_.oracle.check_writer(holder, disk_.wwid, process_, transfer.sent);
        }
        if (!whole && one_in(2)) continue;
        const uint64_t word = transfer.words.empty() ? filler : transfer.words[i];
        if (Stamp::of(word))
            array_.oracle.check_overwrite(holder, disk_.medium.read(transfer.sector + i), word);
        disk_.medium.write(transfer.sector + i, word, stable);
    }
}

}  // namespace svc::sim
