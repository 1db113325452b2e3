#include "drivers/iscsi/command.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "drivers/iscsi/session.h"

namespace svc::iscsi {
namespace {

constexpr uint8_t task_set_full = 0x28;

scsi::TaskAttribute attribute_of(const Header& header) {
    switch (header.flags & 0x07) {
        case 2: return scsi::TaskAttribute::ordered;
        case 3: return scsi::TaskAttribute::head_of_queue;
        case 4: return scsi::TaskAttribute::aca;
        default: return scsi::TaskAttribute::simple;
    }
}

}  // namespace

Command::Command(Session& session) : session_(session), staged_(session.staging()) {}

const char* Command::begin(const Header& header, std::span<const std::byte> extra_headers) {
    const auto fields = std::bit_cast<CommandHeader>(header);
    tag = header.task_tag.get();
    lun = header.lun.get();
    attribute = attribute_of(header);
    cdb = {};
    std::ranges::copy(fields.cdb, cdb.begin());
    // A disk has no bidirectional command, so one that claims to be gets no room for data in.
    out_bytes = header.has(flag::write) ? fields.transfer_length.get() : 0;
    in_bytes = header.has(flag::read) && !header.has(flag::write) ? fields.transfer_length.get() : 0;
    if (const char* fault = read_extra_headers(extra_headers)) return fault;

    const Parameters& agreed = session_.parameters();
    const uint32_t immediate = header.data_length.get();
    const uint32_t first_burst = std::min(out_bytes, agreed.first_burst_bytes);
    if (immediate > (agreed.immediate_data ? first_burst : 0))
        return "it sent more immediate data than was agreed";
    const bool more = !header.has(flag::final) && !agreed.initial_r2t && immediate < first_burst;
    progress_ = {.sequence_end = more ? first_burst : immediate, .in_pdu = immediate > 0};
    if (more) session_.await_data(*this);
    return nullptr;
}

const char* Command::read_extra_headers(std::span<const std::byte> bytes) {
    constexpr size_t cdb_in_header = sizeof(CommandHeader::cdb);
    while (const auto extra = read_struct<ExtraHeader>(bytes)) {
        const uint32_t size = std::max<uint32_t>(extra->length.get(), 1) - 1;
        bytes = bytes.subspan(sizeof(ExtraHeader));
        if (size + padding_after(size) > bytes.size()) return "an additional header overruns its PDU";
        if (extra->type == ExtraHeader::extended_cdb)
            std::memcpy(&cdb[cdb_in_header], bytes.data(),
                        std::min<size_t>(size, cdb.size() - cdb_in_header));
        bytes = bytes.subspan(size + padding_after(size));
    }
    return nullptr;
}

const char* Command::begin_data_out(const Header& header) {
    const uint32_t due = progress_.sequence_end - progress_.arrived;
    const uint32_t size = header.data_length.get();
    if (header.offset.get() != progress_.arrived || size > due)
        return "it sent data out of order, or more than was due";
    if (header.has(flag::final) && size < due && progress_.transfer_tag != no_tag)
        return "it sent less data than was asked for";
    // The standard takes a wrong number for a lost PDU, which fails the command and not the session.
    if (header.data_sn.get() != progress_.expected_data_sn++) progress_.data_lost = true;
    progress_.in_pdu = true;
    progress_.last_pdu = header.has(flag::final) || size == due;
    if (size > 0) progress_.seconds_waited = 0;
    return nullptr;
}

void Command::take_data(std::span<const std::byte> bytes) {
    const auto size = static_cast<uint32_t>(bytes.size());
    const uint32_t direct = std::min(size, room().size);
    if (direct > 0) {
        progress_.room.subspan(0, direct).copy_from(bytes.data());
        placed(direct);
    }
    if (direct < size && !progress_.data_lost &&
        !staged_.append(bytes.subspan(direct), progress_.sequence_end - progress_.arrived))
        progress_.data_lost = progress_.staging_full = true;
    progress_.arrived += size - direct;
}

void Command::placed(uint32_t bytes) {
    progress_.room.remove_prefix(bytes);
    progress_.arrived += bytes;
}

void Command::end_pdu() {
    progress_.in_pdu = false;
    if (std::exchange(progress_.last_pdu, false)) unlink();
    advance();
}

void Command::release_status() {
    if (!progress_.holding_status) return;
    session_.forget_data(*this);
    progress_.in_pdu = false;
    advance();
}

// Takes whichever step has become possible. It may call SCSI, so SCSI's calls use `advance_soon`.
void Command::advance() {
    if (progress_.holding_status && !data_due()) {
        progress_.holding_status = false;
        conclude();
    }
    if (!done_ || progress_.moving || progress_.in_pdu) return;
    if (progress_.room.size == 0) {
        finish_transfer(true);
    } else if (progress_.data_lost) {
        progress_.turned_away = progress_.staging_full;
        finish_transfer(false);
    } else if (!data_due()) {
        progress_.moving = true;
        solicit(progress_.room_end - progress_.room.size, progress_.room);
    }
}

void Command::advance_soon() {
    if (!wait_.linked()) session_.shard().run_queue().sched_async(wait_, [this] { advance(); });
}

void Command::finish_transfer(bool succeeded) {
    progress_.room = {};
    std::exchange(done_, {})(succeeded);
}

void Command::receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    done_ = done;
    progress_.room = data;
    progress_.room_end = offset + data.size;
    progress_.room.remove_prefix(staged_.move_to(data));
    if (!progress_.in_pdu) advance_soon();
}

void Command::solicited(uint32_t transfer_tag, uint32_t bytes) {
    progress_.moving = false;
    if (progress_.data_lost) return advance();
    progress_.transfer_tag = transfer_tag;
    progress_.sequence_end = progress_.arrived + bytes;
    progress_.expected_data_sn = progress_.seconds_waited = 0;
    session_.await_data(*this);
}

void Command::send(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    done_ = done;
    progress_.moving = true;
    deliver(offset, data);
}

void Command::transferred(bool succeeded) {
    progress_.moving = false;
    finish_transfer(succeeded);
}

void Command::discard_data() {
    progress_.data_lost = true;
    staged_.clear();
}

void Command::cancel_transfer() {
    discard_data();
    session_.forget_data(*this);
    progress_.in_pdu = false;
    if (progress_.moving) {
        hurry();
    } else if (done_) {
        wait_cancel(wait_);
        session_.shard().run_queue().sched_async(wait_, [this] { finish_transfer(false); });
    }
}

void Command::respond(const scsi::Response& response) {
    response_ = progress_.turned_away ? scsi::Response{.status = task_set_full} : response;
    discard_data();
    session_.count_answer();
    // The host may not be given a status while it is still sending.
    if (!data_due() || !session_.listening()) return conclude();
    progress_.holding_status = true;
    // On several cores this may have crossed its own abort, after which the host need send no more.
    if (session_.has_task_request()) release_status();
}

void Command::drop() {
    discard_data();
    session_.forget_data(*this);
    session_.count_answer();
    wait_cancel(wait_);
    session_.shard().run_queue().sched_async(wait_, [this] { retire(); });
}

void Command::retire() {
    session_.forget_data(*this);
    wait_cancel(wait_);
    session_.retire(*this);
}

Header Command::status_header(Opcode opcode) const {
    Header header = make_header(opcode, static_cast<uint32_t>(tag));
    header.status = response_.status;
    header.data_sn.set(progress_.pdus_sent);
    const uint32_t offered = in_bytes + out_bytes;
    uint32_t wanted = std::max(response_.wanted_in_bytes, response_.wanted_out_bytes);
    if (offered > 0) wanted = out_bytes > 0 ? response_.wanted_out_bytes : response_.wanted_in_bytes;
    if (wanted != offered) header.flags |= wanted > offered ? flag::overflow : flag::underflow;
    header.count.set(std::max(wanted, offered) - std::min(wanted, offered));
    return header;
}

uint32_t Command::write_sense_segment(std::span<std::byte, max_sense_segment_bytes> segment) const {
    if (response_.sense.empty()) return 0;
    ASSERT(sizeof(Be16) + response_.sense.size() <= segment.size());
    Be16 length{};
    length.set(static_cast<uint16_t>(response_.sense.size()));
    std::ranges::copy(response_.sense, std::ranges::copy(bytes_of(length), segment.begin()).out);
    return sizeof length + length.get();
}

}  // namespace svc::iscsi
