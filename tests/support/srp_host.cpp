#include "tests/support/srp_host.h"

#include <algorithm>

namespace svc::test {
namespace {

constexpr size_t immediate_offset = 68;

uint32_t data_key(uint64_t tag) { return static_cast<uint32_t>(2 * tag); }
uint32_t table_key(uint64_t tag) { return data_key(tag) + 1; }

void append_descriptor(Bytes& bytes, uint64_t address, uint32_t key, uint64_t length) {
    const size_t at = bytes.size();
    put_number(bytes, at, 8, address);
    put_number(bytes, at + 8, 4, key);
    put_number(bytes, at + 12, 4, length);
}

}  // namespace

void put_number(Bytes& bytes, size_t offset, size_t size, uint64_t value) {
    if (bytes.size() < offset + size) bytes.resize(offset + size);
    for (size_t i = size; i-- > 0; value >>= 8) bytes[offset + i] = static_cast<std::byte>(value);
}

uint64_t get_number(std::span<const std::byte> bytes, size_t offset, size_t size) {
    ASSERT(offset + size <= bytes.size());
    uint64_t value = 0;
    for (const std::byte byte : bytes.subspan(offset, size)) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
}

Bytes SrpHost::login_request(uint64_t id, const SrpLogin& login) {
    struct Layout {
        size_t size, tag, request_bytes, formats, flags, immediate, initiator, target;
    };
    const Layout at =
        login.native ? Layout{92, 8, 16, 24, 26, 28, 32, 48} : Layout{56, 0, 12, 8, 10, 48, 16, 32};
    Bytes request(at.size);
    put_number(request, at.tag, 8, 0x1122334455667788);
    put_number(request, at.request_bytes, 4, login.request_bytes);
    put_number(request, at.formats, 2, login.formats);
    put_number(request, at.flags, 1, login.flags);
    put_number(request, at.immediate, 2, immediate_offset);
    put_number(request, at.initiator + 8, 8, id);
    put_number(request, at.target, 8, login.port());
    put_number(request, at.target + 8, 8, login.ioc_guid);
    return request;
}

SrpHost::Channel& SrpHost::log_in(const SrpLogin& login) {
    Channel& channel = channels.emplace_back(*this);
    fabric_.connect(channel, login.port(), login_request(id_, login));
    return channel;
}

Bytes SrpHost::build(Channel& channel, const SrpIo& io) {
    Pending& entry = pending[++last_tag] = {.channel = &channel, .io = io, .data = Bytes(io.bytes)};
    if (io.writes) fill_pattern(entry.data, last_tag);
    Bytes command(48);
    put_number(command, 0, 1, 0x02);
    put_number(command, 8, 8, last_tag);
    put_number(command, 20, 8, io.lun);
    Script script{.holds = io.holds, .sense_bytes = io.sense_bytes};
    script.wanted_bytes.set(io.wanted_bytes.value_or(io.bytes));
    std::ranges::copy(bytes_of(script), &command[32]);
    if (io.bytes == 0) return command;

    put_number(command, 5, 1, (static_cast<uint64_t>(io.descriptor) + 1) << (io.writes ? 4 : 0));
    switch (io.descriptor) {
        case SrpIo::Descriptor::direct: append_descriptor(command, 0, data_key(last_tag), io.bytes); break;
        case SrpIo::Descriptor::indirect: describe_indirect(command, entry); break;
        case SrpIo::Descriptor::immediate:
            put_number(command, 48, 4, io.bytes);
            command.resize(immediate_offset + io.bytes);
            std::ranges::copy(entry.data, &command[immediate_offset]);
    }
    return command;
}

// Cut anywhere, so entries are of odd sizes and some are empty.
void SrpHost::describe_indirect(Bytes& command, Pending& entry) {
    const SrpIo& io = entry.io;
    std::vector<uint64_t> cuts{0, io.bytes};
    while (cuts.size() <= io.entries) cuts.push_back(dice_.below(io.bytes));
    std::ranges::sort(cuts);
    for (size_t i = 0; i < io.entries; ++i)
        append_descriptor(entry.table, cuts[i], data_key(last_tag), cuts[i + 1] - cuts[i]);
    put_number(command, io.writes ? 6 : 7, 1, io.inline_entries);
    append_descriptor(command, 0, table_key(last_tag), entry.table.size());
    put_number(command, 64, 4, io.bytes);
    const auto included = std::span(entry.table).first(size_t{16} * io.inline_entries);
    command.insert(command.end(), included.begin(), included.end());
}

void SrpHost::send(Channel& channel, const Bytes& request) {
    --channel.balance;
    channel.send(request);
}

uint64_t SrpHost::submit(Channel& channel, const SrpIo& io) {
    send(channel, build(channel, io));
    return last_tag;
}

uint64_t SrpHost::manage(Channel& channel, uint8_t function, uint64_t victim, uint64_t lun) {
    Pending request{.channel = &channel, .manages = true};
    for (const auto& [tag, entry] : pending) {
        const bool named =
            function == abort_task ? tag == victim : function == abort_task_set || function == lun_reset;
        if (named && !entry.manages && entry.io.lun == lun) request.victims.push_back(tag);
    }
    pending[++last_tag] = request;
    Bytes unit(48);
    put_number(unit, 0, 1, 0x01);
    put_number(unit, 8, 8, last_tag);
    put_number(unit, 20, 8, lun);
    put_number(unit, 30, 1, function);
    put_number(unit, 32, 8, victim);
    send(channel, unit);
    return last_tag;
}

void SrpHost::on_response(std::span<const std::byte> response) {
    const uint64_t tag = get_number(response, 8, 8);
    const auto answered = pending.extract(tag);
    if (!answered) {
        ++stray_responses;
        return;
    }
    responses[tag].assign(response.begin(), response.end());
    const Pending& entry = answered.mapped();
    for (const uint64_t victim : entry.victims) pending.erase(victim);
    if (entry.manages || entry.io.writes || get_number(response, 19, 1) != 0) return;
    const uint32_t bytes = std::min(entry.io.bytes, entry.io.wanted_bytes.value_or(entry.io.bytes));
    ++(has_pattern(std::span(entry.data).first(bytes), tag) ? reads_verified : corrupt_reads);
}

std::span<std::byte> SrpHost::Channel::memory(uint32_t key) {
    const auto found = host_.pending.find(key / 2);
    if (found == host_.pending.end()) return {};
    return key == data_key(found->first) ? found->second.data : found->second.table;
}

void SrpHost::Channel::on_message(std::span<const std::byte> message, std::optional<uint32_t>) {
    const uint64_t type = get_number(message, 0, 1);
    if (type == 0x80) return;  // A logout, which Linux only logs.
    balance += static_cast<int64_t>(get_number(message, 4, 4));
    if (type == 0xc1) return host_.on_response(message);
    ASSERT(type == 0x81);
    ++credit_requests;
    Bytes response(message.begin(), message.end());
    put_number(response, 0, 1, 0x41);
    FakePeer::send(response);
}

}  // namespace svc::test
