#include "vdisk/session.h"

namespace svc::vdisk {

using remote::Kind;
using remote::Outcome;

std::vector<Range> Session::Watch::undisturbed(Range part) const {
    std::vector<Range> sorted = written;
    std::ranges::sort(sorted, {}, &Range::begin);
    std::vector<Range> left;
    for (const Range& newer : sorted) {
        if (const Range before{part.begin, std::min(part.end, newer.begin)}; !before.empty())
            left.push_back(before);
        part.begin = std::max(part.begin, newer.end);
    }
    if (!part.empty()) left.push_back(part);
    return left;
}

Session::Session(Exchange& exchange, Wire& wire, uint64_t set, Callback on_end)
    : exchange_(exchange),
      wire_(&wire),
      set_(set),
      id_(exchange.new_ticket()),
      on_end_(on_end),
      timer_(exchange.shard),
      copy_timer_(exchange.shard) {}

void Session::end(Outcome outcome) {
    if (is_over()) return;
    if (outcome != Outcome::unreachable) transmit({.kind = Kind::end}, 0);
    wire_ = nullptr;
    outcome_ = outcome;
    timer_.cancel();
    for (List<Call>* calls : {&writes_, &calls_})
        for (Call& call : *calls) finish(call);
    on_end_();
}

void Session::finish(Call& call) {
    call.unlink();
    unanswered_bytes_ -= call.bytes;
    if (call.is_copy) {
        --copy_calls_;
        time_copies();
    }
    if (call.waiter) exchange_.shard.run_queue().sched_async(call.entry, call.waiter);
}

void Session::transmit(const Request& request, uint64_t id) {
    remote::Header header{};
    header.kind.set(static_cast<uint32_t>(request.kind));
    header.member.set(request.member);
    header.set.set(set_);
    header.session.set(id_);
    header.request.set(id);
    header.sector.set(request.range.begin);
    header.sectors.set(request.range.size());
    header.value.set(request.value);
    wire_->send(Wire::Topic::copies, bytes_of(header), request.data);
}

void Session::time_copies() {
    copy_timer_.cancel();
    if (copy_calls_ > 0) copy_timer_.start(copy_patience, [this] { end(Outcome::too_slow); });
}

void Session::send(Call& call, const Request& request) {
    begin(call, request);
    call.is_copy = !is_over();
    if (call.is_copy && ++copy_calls_ == 1) time_copies();
}

void Session::begin(Call& call, const Request& request) {
    if (unanswered_bytes_ + request.data.size > remote::max_unanswered_bytes) end(Outcome::too_slow);
    if (is_over()) return;
    call.id = ++last_call_;
    call.bytes = request.data.size;
    unanswered_bytes_ += call.bytes;
    calls_.push_back(call);
    transmit(request, call.id);
}

void Session::forward(Call& call, uint32_t member, const BlockIo& io) {
    Request request{Kind::flush, member};
    if (io.operation != Operation::flush) {
        const Kind kind = io.operation == Operation::write   ? Kind::write
                          : io.operation == Operation::unmap ? Kind::unmap
                                                             : Kind::write_atomic;
        request = {kind, member, {io.sector, io.end()}, io.fua ? 1U : 0U, io.data_of(io.sector, io.sectors)};
        for (Watch& watch : watches_)
            if (watch.member == member && watch.range.begin < io.end() && io.sector < watch.range.end)
                watch.written.push_back(request.range);
    }
    begin(call, request);
    if (is_over()) return;
    call.unlink();
    call.deadline = exchange_.shard.now() + write_patience;
    writes_.push_back(call);
    if (!timer_.running()) check_deadline();
}

void Session::check_deadline() {
    if (writes_.empty()) return;
    const Nanos left = writes_.front().deadline - exchange_.shard.now();
    if (left <= 0) return end(Outcome::too_slow);
    timer_.start(left, [this] { check_deadline(); });
}

// A node that may have been deposed may have read what is no longer so.
Task<bool> Session::ask(Request request, std::vector<std::byte>* reply) {
    while (!is_over() && !exchange_.has_lease()) co_await sleep_for(exchange_.shard, 20 * millisecond);
    Call call;
    begin(call, request);
    co_await call.answer();
    if (reply != nullptr) *reply = std::move(call.reply);
    co_return !is_over();
}

void Session::on_message(const remote::Header& header, std::span<const std::byte> data) {
    const uint64_t value = header.value.get();
    const Outcome outcome =
        value < static_cast<uint64_t>(Outcome::unreachable) ? static_cast<Outcome>(value) : Outcome::failed;
    if (outcome != Outcome::ok) return end(outcome);
    for (List<Call>* calls : {&writes_, &calls_}) {
        for (Call& call : *calls) {
            if (call.id > header.request.get()) break;
            if (call.id != header.request.get()) continue;
            call.reply.assign(data.begin(), data.end());
            return finish(call);
        }
    }
    end(Outcome::failed);
}

}  // namespace svc::vdisk
