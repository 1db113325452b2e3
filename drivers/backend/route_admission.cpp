// The checks that a route passes before it carries data. Any step may be overtaken, by a failure or by a
// change of the mdisk, so each is followed by a look at `overtaken`.
#include "core/page_buffer.h"
#include "drivers/backend/multipath.h"
#include "drivers/backend/route.h"

namespace svc::backend {

Task<Outcome> Route::examine() {
    DiskInfo info;
    Outcome outcome = co_await path_->identify(info);
    if (!outcome.ok()) co_return outcome;
    Label label;
    if (info.usable() && !info.is_vdisk && info.sectors >= page_sectors) {
        info_.scsi = info.scsi;
        info_.keeps_port = info.keeps_port;
        info_.answers_aborted = info.answers_aborted;
        PageBuffer buffer(1);
        outcome = co_await read(0, buffer.span(0, page_bytes));
        // Another host's reservation may forbid reading, and an image may have a bad sector here. Such a
        // disk has no label.
        if (outcome.ok())
            label = Label::parse(buffer.bytes());
        else if (!outcome.is(Severity::conflict) && !outcome.is(Severity::medium))
            co_return outcome;
    }
    info_ = std::move(info);
    if (label.serial != label_.serial) label_since_ = host_.shard.now();
    label_ = label;
    co_return Outcome{};
}

Task<Outcome> Route::admit() {
    doubted_ = false;
    twin_of_ = 0;
    Outcome outcome = co_await examine();
    if (in(State::active)) enter(Event::doubt);  // `offer_home` let it in, on what was known before.
    // A second round finds a twin its own mdisk.
    for (int round = 0; round < 2 && outcome.ok() && !overtaken(); ++round) {
        const Verdict verdict = host_.match(*this);
        if (!verdict.mdisk) co_return refuse(verdict.refusal);
        if (claimed_ && verdict.mdisk != home_) co_return refuse("it leads to another disk now");
        join(*verdict.mdisk);
        doubted_ = false;
        if (!info_.usable()) {
            enter(Event::park);
            co_return outcome;
        }
        if (claimed_ && !home_->owned()) {
            outcome = co_await withdraw();
            break;
        }
        if (home_->owned()) outcome = co_await take_disk();
        if (overtaken() || outcome.is(Severity::lost)) break;
        if (outcome.ok()) {
            enter(Event::admit);
            break;
        }
        if (round > 0 || twin_of_ == 0) co_return refuse(outcome.text());
        outcome = {};
    }
    co_return outcome;
}

void Route::offer_home() {
    if (shown_ != State::excluded || !connected()) return;
    const Verdict verdict = host_.match(*this);
    if (!verdict.mdisk) return;
    recheck();
    // An unmanaged disk needs no more than has just been seen, so it is online at once.
    if (claimed_ || verdict.mdisk->owned() || !info_.usable()) return;
    join(*verdict.mdisk);
    enter(Event::admit);
}

Outcome Route::refuse(const std::string& reason) {
    last_error_ = reason;
    // Only a new login sheds a lock or a key.
    if (claimed_)
        restart();
    else
        enter(Event::refuse);
    return {};
}

Task<Outcome> Route::take_disk() {
    Outcome outcome = co_await prove_same_disk();
    if (!outcome.ok() || overtaken()) co_return outcome;
    if (!claimed_) outcome = co_await path_->claim();
    if (!outcome.ok() || !connected()) co_return outcome;
    claimed_ = true;
    if (!info_.has_reservations || overtaken()) co_return outcome;
    outcome = co_await enrol();
    if (outcome.is(Severity::unsupported)) co_return Outcome{};
    // Again, for another path may have been admitted meanwhile.
    if (outcome.ok() && !overtaken()) outcome = co_await prove_same_disk();
    if (outcome.ok() && !overtaken()) registered_ = true;
    co_return outcome;
}

// Two arrays can report one WWID, and hold one label if one is a copy. But only the real disk knows the keys
// that our other paths have registered.
Task<Outcome> Route::prove_same_disk() {
    if (!home_->needs_proof(*this)) co_return Outcome{};
    std::vector<uint64_t> keys;
    Outcome outcome;
    if (info_.has_reservations) outcome = co_await path_->read_keys(keys);
    if (!outcome.ok() || overtaken()) co_return outcome;
    bool same = home_->is_proof(*this, keys);
    if (!same && host_.shared()) outcome = co_await compare_with_witness(std::move(keys), same);
    if (same || !outcome.ok() || overtaken()) co_return outcome;
    twin_of_ = home_->serial();
    co_return Outcome{Severity::failed, "it leads to another disk with the same WWID"};
}

// Another node may have taken the witness's key, unknown to it. Then both paths see that node's key, unless
// the keys change again between the two looks.
Task<Outcome> Route::compare_with_witness(std::vector<uint64_t> keys, bool& same) {
    std::vector<uint64_t> ours = keys;
    std::erase_if(ours, [this](uint64_t key) { return !home_->is_system_key(key); });
    if (ours.empty()) co_return Outcome{};
    const std::shared_ptr<Route> witness = home_->witness(*this)->shared_from_this();
    std::vector<uint64_t> seen;
    Outcome outcome = co_await witness->path().read_keys(seen);
    if (outcome.is(Severity::lost)) {
        witness->fail(outcome);
        doubted_ = true;
    }
    same = outcome.ok() && std::ranges::find_first_of(ours, seen) != ours.end();
    if (same || overtaken()) co_return Outcome{};
    std::vector<uint64_t> again;
    outcome = co_await path_->read_keys(again);
    doubted_ |= again != keys;
    co_return outcome;
}

// Another node has released the mdisk. It cleared every key, but this login may have registered since.
Task<Outcome> Route::withdraw() {
    Outcome outcome;
    if (key_ != 0) outcome = co_await reserve(ReserveAction::enrol, 0, 0);
    if (outcome.is(Severity::lost)) co_return outcome;
    restart();
    co_return Outcome{};
}

Task<Outcome> Route::enrol() {
    if (key_ == 0) key_ = home_->new_key();
    const uint64_t key = key_;
    Outcome outcome = co_await reserve(ReserveAction::enrol, 0, key);
    if (!outcome.ok()) co_return outcome;
    outcome = co_await reserve(ReserveAction::reserve, key, 0);
    if (outcome.ok() || outcome.is(Severity::lost)) co_return outcome;
    std::vector<uint64_t> keys;
    const Outcome listed = co_await path_->read_keys(keys);
    if (listed.ok() && std::ranges::find(keys, key) == keys.end()) {
        doubted_ = true;  // A fence from another path or node took the key between the two commands.
        co_return Outcome{};
    }
    co_await reserve(ReserveAction::enrol, 0, 0);
    if (outcome.is(Severity::conflict))
        outcome = {Severity::failed,
                   "another host has reserved the disk; release it there, or with sg_persist"};
    co_return outcome;
}

}  // namespace svc::backend
