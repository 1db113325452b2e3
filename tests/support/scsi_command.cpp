#include "tests/support/scsi_command.h"

#include <cstring>
#include <utility>

namespace svc::test {

namespace {

std::string describe(uint8_t status, std::string_view sense) {
    ASSERT(sense.size() <= 96 && sense.empty() == (status != 0x02));
    switch (status) {
        case 0x00: return "good";
        case 0x08: return "busy";
        case 0x18: return "conflict";
        case 0x28: return "full";
        default: break;
    }
    ASSERT(number_at(sense, 7, 1) == sense.size() - 8);
    const bool fixed = (sense[0] & 0x7f) == 0x70;
    return fmt::format("{:x}/{:04x}", number_at(sense, fixed ? 2 : 1, 1),
                       number_at(sense, fixed ? 12 : 2, 2));
}

}  // namespace

std::string from_hex(std::string_view digits) {
    std::string packed(digits);
    std::erase(packed, ' ');
    ASSERT(packed.size() % 2 == 0);
    std::string bytes;
    for (size_t i = 0; i < packed.size(); i += 2)
        bytes += static_cast<char>(std::stoi(packed.substr(i, 2), nullptr, 16));
    return bytes;
}

uint64_t number_at(std::string_view bytes, size_t offset, size_t size) {
    uint64_t number = 0;
    for (size_t i = 0; i < size; ++i) number = number << 8 | static_cast<uint8_t>(bytes.at(offset + i));
    return number;
}

ScsiCommand::ScsiCommand(RunQueue& run_queue, scsi::Nexus& nexus, uint64_t number, ScsiRequest request)
    : run_queue_(run_queue), nexus_(nexus), request_(std::move(request)) {
    ASSERT(request_.cdb.size() <= cdb.size());
    tag = number;
    lun = request_.lun << 48;
    std::memcpy(cdb.data(), request_.cdb.data(), request_.cdb.size());
    attribute = request_.attribute;
    in_bytes = request_.in_bytes;
    out_bytes = static_cast<uint32_t>(request_.out.size());
}

void ScsiCommand::unstall() {
    request_.stalls_after = UINT32_MAX;
    if (done_ || (outcome != "pending" && !retired)) schedule();
}

void ScsiCommand::receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    ASSERT(data.size <= out_bytes - received_bytes);
    receiving_ = true;
    begin_transfer(offset, data, done);
}

void ScsiCommand::send(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    receiving_ = false;
    begin_transfer(offset, data, done);
}

void ScsiCommand::begin_transfer(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    ASSERT(outcome == "pending" && !cancelled_ && !done_ && data.size > 0);
    ASSERT(offset == received_bytes + in.size());
    data_ = data;
    done_ = done;
    schedule();
}

void ScsiCommand::respond(const scsi::Response& response) {
    ASSERT(outcome == "pending" && !cancelled_ && !done_);
    ASSERT(response.data.size == 0 || response.data_offset == in.size());
    sense.assign(reinterpret_cast<const char*>(response.sense.data()), response.sense.size());
    outcome = describe(response.status, sense);
    wanted_in_bytes = response.wanted_in_bytes;
    wanted_out_bytes = response.wanted_out_bytes;
    data_ = response.data;
    schedule();
}

void ScsiCommand::cancel_transfer() {
    ASSERT(outcome == "pending");
    cancelled_ = true;
    if (done_) schedule();
}

void ScsiCommand::drop() {
    ASSERT(outcome == "pending" && !done_);
    outcome = "dropped";
    data_ = {};
    schedule();
}

void ScsiCommand::schedule() {
    if (!turn_.linked()) run_queue_.sched_async(turn_, [this] { advance(); });
}

// Pages are touched as late as a transport may, so that a sanitizer sees any that went back too soon.
void ScsiCommand::advance() {
    const bool called_off = cancelled_ && !request_.uncancellable;
    if (transfers_ >= request_.stalls_after && outcome != "dropped" && !called_off) return;
    if (outcome != "pending") {
        deliver();
        retired = true;
        return nexus_.retire(*this);
    }
    const bool moves = !called_off && !fails_transfers;
    if (moves && receiving_) {
        data_.copy_from(reinterpret_cast<const std::byte*>(&request_.out[received_bytes]));
        received_bytes += data_.size;
    } else if (moves) {
        deliver();
    }
    ++transfers_;
    std::exchange(done_, {})(moves);
}

void ScsiCommand::deliver() {
    const size_t offset = in.size();
    ASSERT(data_.size <= in_bytes - offset);
    in.resize(offset + data_.size);
    data_.copy_to(reinterpret_cast<std::byte*>(&in[offset]));
}

}  // namespace svc::test
