// Data commands and reservations.
#include "drivers/backend/scsi_path.h"

#include <bit>

#include "drivers/backend/scsi_formats.h"

namespace svc::backend {
namespace {

constexpr size_t max_keys = 1023;
// Each reset or preemption by another node may have left one.
constexpr int attentions_without_pause = 64;

}  // namespace

void ScsiPath::prepare(Command& command) const {
    ScsiRequest& request = command.scsi;
    wire::BlockCdb cdb{wire::read_16};
    cdb.block.set(command.sector / block_sectors_);
    cdb.blocks.set(static_cast<uint32_t>(command.sectors / block_sectors_));
    request.sends_data = command.changes_disk();
    request.bytes = command.data_bytes();
    if (command.kind == Command::Kind::write) {
        cdb.opcode = wire::write_16;
        cdb.flags = has_fua_ ? wire::fua_bit : 0;
    } else if (command.kind == Command::Kind::zero) {
        cdb.opcode = wire::write_same_16;
        cdb.flags = wire::unmap_bit;
        request.bytes = block_sectors_ * sector_bytes;
        command.segments[0] = {zero_span(request.bytes).pages[0], request.bytes};
    }
    request.cdb = std::bit_cast<ScsiRequest::Cdb>(cdb);
    if (command.kind == Command::Kind::discard) {
        wire::UnmapList list{.block = cdb.block, .blocks = cdb.blocks};
        list.data_length.set(sizeof list - 2);
        list.descriptors_length.set(sizeof list - 8);
        command.parameters = std::bit_cast<decltype(command.parameters)>(list);
        request.cdb = wire::cdb(wire::unmap, 0, 0, request.bytes = sizeof list);
        command.segments[0] = {command.parameters.data(), sizeof list};
    }
    request.data = std::span(command.segments).first(command.has_data() ? command.segment_count : 1);
}

void ScsiPath::submit(Command& command) {
    if ((command.sector | command.sectors) % block_sectors_ != 0) {
        command.outcome = {Severity::failed, "the disk's block size has changed"};
        return shard_.run_queue().sched_async(command.wait, command.done);
    }
    prepare(command);
    command.scsi.done = [this, &command] { on_executed(command); };
    if (lane_.sched_wait_n(width_of(command), command.wait, [this, &command] { start(command.scsi); }))
        start(command.scsi);
}

Outcome ScsiPath::objection(const ScsiRequest& request) const {
    if (!request.sends_data) return {};
    if (!may_change()) return lease_lapsed;
    const bool unmaps = request.cdb[0] == wire::unmap || request.cdb[0] == wire::write_same_16;
    if (unmaps && is_tgt_ && attention_taken_) return {Severity::attention, "our registration may be gone"};
    return {};
}

void ScsiPath::start(ScsiRequest& request) {
    request.outcome = objection(request);
    if (request.outcome.ok()) return execute(request);
    shard_.run_queue().sched_async(request.wait, request.done);
}

uint32_t ScsiPath::width_of(const Command& command) const {
    return is_tgt_ && !command.has_data() ? lane_width : 1;
}

void ScsiPath::on_executed(Command& command) {
    ScsiRequest& request = command.scsi;
    command.outcome = request.outcome;
    attention_taken_ |= request.outcome.is(Severity::attention);
    if (command.outcome.ok() && command.has_data() && request.residual != 0)
        command.outcome = {Severity::hardware, "the disk moved only part of the data"};
    const bool stable =
        !has_write_cache_ || request.cdb[0] == wire::synchronize_cache_10 ||
        !(command.kind == Command::Kind::zero || (command.kind == Command::Kind::write && !has_fua_));
    if (stable || !command.outcome.ok()) {
        lane_.sched_signal_n(width_of(command));
        return command.done();
    }
    // If this fails the whole command is sent again, as the cache may have been lost.
    request.cdb = {wire::synchronize_cache_10};
    request.data = {};
    request.bytes = 0;
    execute(request);
}

Task<Outcome> ScsiPath::ask_once(ScsiRequest::Cdb cdb, Bytes& data, bool sends_data) {
    iovec segment{data.data(), data.size()};
    ScsiRequest request;
    request.cdb = cdb;
    request.sends_data = sends_data;
    request.bytes = static_cast<uint32_t>(data.size());
    request.data = std::span(&segment, data.empty() ? 0 : 1);
    Timer deadline(shard_);
    // Behind data it may take as long as that may, and the route notices if the path is silent.
    deadline.start(timeouts_.io * (lane_.count() < lane_width ? 3 : 1), [this] { close(); });
    co_await until_called([&](Callback resume) {
        request.done = resume;
        if (lane_.sched_wait(request.wait, [this, &request] { start(request); })) start(request);
    });
    attention_taken_ |= request.outcome.is(Severity::attention);
    lane_.sched_signal();
    if (!deadline.running()) co_return Outcome{Severity::lost, "no answer in time"};
    if (request.outcome.ok() && !sends_data)
        data.resize(data.size() - std::min(request.residual, request.bytes));
    co_return request.outcome;
}

Task<Outcome> ScsiPath::ask(ScsiRequest::Cdb cdb, Bytes& data, bool sends_data) {
    const Nanos deadline = shard_.now() + timeouts_.io;
    int attentions = 0;
    for (Nanos pause = 0;;) {
        const Outcome outcome = co_await ask_once(cdb, data, sends_data);
        if (!outcome.is_passing() || shard_.now() > deadline) co_return outcome;
        // `identify` starts with TEST UNIT READY, to be rid of the attentions that came before it.
        if (outcome.is(Severity::attention) && cdb[0] != wire::test_unit_ready) on_attention(outcome);
        co_await sleep_for(shard_, pause);
        if (!outcome.is(Severity::attention) || ++attentions > attentions_without_pause)
            pause = std::min(2 * pause + 100 * microsecond, 100 * millisecond);
    }
}

Task<Outcome> ScsiPath::ask_if_supported(ScsiRequest::Cdb cdb, Bytes& data) {
    const Outcome outcome = co_await ask(cdb, data);
    if (!outcome.is(Severity::unsupported) && !outcome.is(Severity::conflict)) co_return outcome;
    data.clear();
    co_return Outcome{};
}

Task<Outcome> ScsiPath::poke() {
    Bytes none;
    const Outcome outcome = co_await ask_once(wire::cdb(wire::test_unit_ready, 0, 0, 0), none, false);
    co_return outcome;
}

Task<Outcome> ScsiPath::flush() {
    if (!has_write_cache_) co_return Outcome{};
    Bytes none;
    const Outcome outcome = co_await ask(wire::cdb(wire::synchronize_cache_10, 0, 0, 0), none);
    co_return outcome;
}

Task<Outcome> ScsiPath::read_keys(std::vector<uint64_t>& keys) {
    Bytes data(sizeof(wire::KeysHeader) + max_keys * sizeof(Be64));
    const Outcome outcome = co_await ask(wire::cdb(wire::persistent_reserve_in, 0, 0, data.size()), data);
    if (!outcome.ok()) co_return outcome;
    const size_t end = sizeof(wire::KeysHeader) + wire::padded<wire::KeysHeader>(data).length.get();
    if (end > data.size()) co_return Outcome{Severity::failed, "the disk's list of keys is cut short"};
    for (size_t at = sizeof(wire::KeysHeader); at < end; at += sizeof(Be64))
        keys.push_back(wire::padded<Be64>(data, at).get());
    co_return outcome;
}

Task<Outcome> ScsiPath::reserve(ReserveAction action, uint64_t key, uint64_t action_key) {
    wire::ReserveList list{};
    list.key.set(key);
    list.action_key.set(action_key);
    Bytes data(sizeof list);
    std::memcpy(data.data(), &list, sizeof list);
    const ScsiRequest::Cdb cdb = wire::cdb(wire::persistent_reserve_out, static_cast<uint8_t>(action),
                                           wire::write_exclusive_all_registrants, data.size());
    Outcome outcome = co_await ask(cdb, data, true);
    // An array that is out of room for keys does have reservations, and must not be used without.
    if (outcome.is(Severity::unsupported) && outcome.asc == 0x55) outcome.severity = Severity::failed;
    // A reserved disk may refuse MODE SENSE to a port that has no key yet.
    if (outcome.ok() && action == ReserveAction::enrol && action_key != 0 && !has_fua_)
        co_await read_cache_mode();
    co_return outcome;
}

Task<Outcome> ScsiPath::activate() {
    if (!explicit_alua_ || !port_group_)
        co_return Outcome{Severity::unsupported, "the array chooses by itself"};
    Bytes data(8);  // A header, then state 0 (optimized) for our group.
    data[6] = static_cast<uint8_t>(*port_group_ >> 8);
    data[7] = static_cast<uint8_t>(*port_group_);
    const Outcome outcome =
        co_await ask(wire::cdb(wire::maintenance_out, wire::target_port_groups, 0, data.size()), data, true);
    co_return outcome;
}

}  // namespace svc::backend
