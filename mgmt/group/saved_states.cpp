#include "mgmt/group/saved_states.h"

#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "drivers/scsi/saved_state.h"

namespace svc::group {
namespace {

using Kind = Message::Kind;

constexpr size_t max_state_bytes = 1 << 20;

const std::vector<std::byte>& state_in(const States& states, uint64_t key) {
    static const std::vector<std::byte> none;
    const auto found = states.find(key);
    return found == states.end() ? none : found->second;
}

}  // namespace

SavedStates::SavedStates(Shard& shard, Link& link, scsi::StateStore& local, States stored)
    : shard_(shard), link_(link), local_(local), current_(std::move(stored)), retry_timer_(shard) {}

void SavedStates::add(uint64_t serial, uint64_t tenure, std::vector<std::byte> initial) {
    disks_[tenure] = {serial, std::move(initial)};
    tenures_[serial] = tenure;
}

void SavedStates::remove(uint64_t tenure) {
    tenures_.erase(disks_.at(tenure).serial);
    disks_.erase(tenure);
    for (const uint64_t key : {tenure, marks_key(tenure)}) {
        if (!current_.contains(key)) continue;
        replace(key, {});
        if (to_arbiter_) unpublished_.insert(key);
    }
}

const std::vector<std::byte>& SavedStates::of(uint64_t tenure) const {
    const auto found = current_.find(tenure);
    return found == current_.end() ? disks_.at(tenure).initial : found->second;
}

void SavedStates::save(uint64_t disk_serial, std::vector<std::byte> state, CallbackOf<bool> done) {
    begin_save(tenures_.at(disk_serial), std::move(state), done);
}

const std::vector<std::byte>& SavedStates::marks_of(uint64_t serial) const {
    return state_in(current_, marks_key(tenures_.at(serial)));
}

void SavedStates::save_marks(uint64_t serial, std::vector<std::byte> marks, CallbackOf<bool> done) {
    begin_save(marks_key(tenures_.at(serial)), std::move(marks), done);
}

void SavedStates::give_up_marks(uint64_t serial) {
    disks_.at(tenures_.at(serial)).keeps_marks = false;
    confirm_later();
}

void SavedStates::begin_save(uint64_t key, std::vector<std::byte> state, CallbackOf<bool> done) {
    const auto save = saving_.insert(saving_.end(), {key, std::move(state), done});
    local_.save(save->key, save->state, [this, save](bool durable) { on_saved(save, durable); });
}

void SavedStates::on_saved(Saves::iterator save, bool durable) {
    if (!durable) {
        const CallbackOf<bool> done = save->done;
        saving_.erase(save);
        return done(false);
    }
    current_[save->key] = std::move(save->state);
    unconfirmed_.splice(unconfirmed_.end(), saving_, save);
    if (to_partner_) save->ticket = send(save->key);
    if (is_given_up(save->key)) confirm_later();
    if (!to_arbiter_) return;
    unpublished_.insert(save->key);
    on_unpublished();
}

uint64_t SavedStates::send(uint64_t key) {
    std::span<const std::byte> rest = current_.at(key);
    for (; rest.size() > Message::max_tail_bytes; rest = rest.subspan(Message::max_tail_bytes))
        Message{.kind = Kind::state_part, .tail = rest.first(Message::max_tail_bytes)}.send(link_);
    Message{.kind = Kind::state, .subject = key, .value = ++last_ticket_, .tail = rest}.send(link_);
    return last_ticket_;
}

void SavedStates::confirm_later() {
    if (!confirm_entry_.linked()) shard_.run_queue().sched_async(confirm_entry_, [this] { confirm(); });
}

bool SavedStates::is_given_up(uint64_t key) const {
    const auto disk = disks_.find(tenure_of(key));
    return key != tenure_of(key) && disk != disks_.end() && !disk->second.keeps_marks;
}

void SavedStates::confirm() {
    std::vector<std::pair<CallbackOf<bool>, bool>> ended;
    unconfirmed_.remove_if([&](const Save& save) {
        const bool kept =
            (to_partner_ ? save.ticket <= acknowledged_ : to_arbiter_) && !unpublished_.contains(save.key);
        if (!kept && !is_given_up(save.key)) return false;
        ended.emplace_back(save.done, kept);
        return true;
    });
    for (const auto& [done, kept] : ended) done(kept);
    if (shared_ && acknowledged_ >= share_ticket_) std::exchange(shared_, {})();
}

void SavedStates::go_alone(const States& published, bool authoritative, Callback done) {
    if (authoritative) {
        keep_only([&](uint64_t key) { return published.contains(key); });
        for (const auto& [key, state] : published)
            if (state != state_in(current_, key)) replace(key, state);
    }
    keep_only([this](uint64_t key) { return disks_.contains(tenure_of(key)); });
    for (const States* states : {&published, &std::as_const(current_)})
        for (const auto& entry : *states)
            if (state_in(published, entry.first) != state_in(current_, entry.first))
                unpublished_.insert(entry.first);
    to_arbiter_ = true;
    confirm_later();
    written_ = done;
    report_written();
}

States SavedStates::next_to_publish() const {
    States changes;
    for (auto next = unpublished_.begin();
         next != unpublished_.end() && changes.size() < Arbiter::max_changed_states; ++next)
        changes[*next] = state_in(current_, *next);
    return changes;
}

void SavedStates::on_published(const States& changes) {
    for (const auto& [key, state] : changes)
        if (state == state_in(current_, key)) unpublished_.erase(key);
    confirm_later();
}

void SavedStates::share(Callback done) {
    to_partner_ = true;
    shared_ = done;
    Message{.kind = Kind::states_begin}.send(link_);
    for (const auto& entry : current_) send(entry.first);
    share_ticket_ = ++last_ticket_;
    Message{.kind = Kind::states_end, .value = share_ticket_}.send(link_);
    for (Save& save : unconfirmed_) save.ticket = share_ticket_;
}

void SavedStates::on_paired() {
    to_partner_ = true;
    to_arbiter_ = false;
    unpublished_.clear();
    confirm_later();
}

void SavedStates::on_parted(bool maybe_listed) {
    to_partner_ = false;
    shared_ = {};
    arriving_.clear();
    ticket_owed_ = 0;
    if (!maybe_listed) return confirm_later();
    to_arbiter_ = false;
    unpublished_.clear();
}

bool SavedStates::on_message(const Message& message) {
    switch (message.kind) {
        case Kind::states_begin: received_.clear(); return true;
        case Kind::state_part:
        case Kind::state: return receive(message);
        case Kind::states_end:
            keep_only([this](uint64_t key) { return received_.contains(key); });
            ticket_owed_ = message.value;
            report_written();
            return true;
        case Kind::stored:
            if (message.value > last_ticket_) return false;
            acknowledged_ = message.value;
            confirm_later();
            return true;
        default: return false;
    }
}

bool SavedStates::receive(const Message& message) {
    arriving_.insert(arriving_.end(), message.tail.begin(), message.tail.end());
    if (arriving_.size() > max_state_bytes) return false;
    if (message.kind == Kind::state_part) return true;
    try {
        if (message.subject == tenure_of(message.subject)) scsi::parse_saved_state(arriving_);
    } catch (const Error& error) {
        log::error("cannot take the partner's reservations: {}", error.what());
        return false;
    }
    received_.insert(message.subject);
    ticket_owed_ = message.value;
    replace(message.subject, std::exchange(arriving_, {}));
    return true;
}

void SavedStates::replace(uint64_t key, std::vector<std::byte> state) {
    if (state.empty())
        current_.erase(key);
    else
        current_[key] = std::move(state);
    if (const auto disk = disks_.find(key); disk != disks_.end() && disk->second.in_server)
        server_->replace_saved_state(disk->second.serial, of(key));
    write(key);
}

void SavedStates::keep_only(const std::function<bool(uint64_t)>& wanted) {
    std::vector<uint64_t> unwanted;
    for (const auto& entry : current_)
        if (!wanted(entry.first)) unwanted.push_back(entry.first);
    for (const uint64_t key : unwanted) replace(key, {});
}

// The state is in force here already, so a failed write is tried until it succeeds.
void SavedStates::write(uint64_t key) {
    ++writes_;
    local_.save(key, state_in(current_, key), [this, key](bool durable) {
        --writes_;
        if (durable) return report_written();
        failed_writes_.insert(key);
        retry_timer_.start(second, [this] {
            for (const uint64_t failed : std::exchange(failed_writes_, {})) write(failed);
        });
        on_disk_failure();
    });
}

void SavedStates::report_written() {
    if (writes_ > 0 || !failed_writes_.empty()) return;
    if (ticket_owed_ != 0) Message{.kind = Kind::stored, .value = std::exchange(ticket_owed_, 0)}.send(link_);
    if (written_) std::exchange(written_, {})();
}

}  // namespace svc::group
