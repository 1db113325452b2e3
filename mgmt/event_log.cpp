#include "mgmt/event_log.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "mgmt/health/remedies.h"

namespace svc::mgmt {
namespace {

constexpr size_t max_detail_bytes = 1024;
// A message that comes again within this time is counted, not listed anew.
constexpr int64_t repeat_seconds = 60;
constexpr std::chrono::milliseconds pause_between_commits{200};

std::string description_of(const EventKind& kind, std::string detail) {
    detail.resize(std::min(detail.size(), max_detail_bytes));
    return detail.empty() ? kind.summary : fmt::format("{}: {}", kind.summary, detail);
}

}  // namespace

std::string_view type_name(EventObject::Type type) {
    constexpr std::array<std::string_view, 5> names{"node", "mdisk", "mdiskgrp", "vdisk", "host"};
    return names.at(static_cast<size_t>(type));
}

EventLog::EventLog(Store& store) : store_(store) {
    for (Event& event : load_all<Event>(store)) {
        event.expired = event.alert && !event.fixed && !remedy_for(event.id).is(Remedy::lasting);
        if (event.unfixed())
            unfixed_[{event.object.serial, event.id}] = event.serial;
        else
            settled_.insert(event.serial);
        next_sequence_ = event.serial + 1;
        events_.emplace(event.serial, std::move(event));
    }
    writer_ = std::thread([this] { store_changes(); });
}

EventLog::~EventLog() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    changed_.notify_one();
    writer_.join();
}

Event* EventLog::repeated_by(const Event& event) {
    if (const auto alert = unfixed_.find({event.object.serial, event.id}); alert != unfixed_.end())
        return &events_.at(alert->second);
    if (event.alert || events_.empty()) return nullptr;
    // Only the newest message may absorb a repeat, or "failed, returned, failed" would read as mended.
    Event& newest = events_.rbegin()->second;
    const bool same = newest.object.serial == event.object.serial && newest.description == event.description;
    return same && event.last_time - newest.first_time < repeat_seconds ? &newest : nullptr;
}

void EventLog::raise(const EventKind& kind, EventObject object, std::string detail) {
    const int64_t now = std::time(nullptr);
    Event event{.id = kind.id,
                .alert = kind.alert,
                .object_type = std::string(type_name(object.type)),
                .object = {object.serial},
                .first_time = now,
                .last_time = now,
                .description = description_of(kind, std::move(detail))};
    const std::lock_guard lock(mutex_);
    if (const auto named = objects_.find(object.serial); named != objects_.end())
        event.object = named->second;
    if (Event* earlier = repeated_by(event)) {
        earlier->last_time = now;
        earlier->description = std::move(event.description);
        ++earlier->count;
        unstored_.insert(earlier->serial);
    } else {
        log::write(kind.alert ? log::Level::warning : log::Level::info, "{} {}: {}",
                   fmt::make_format_args(event.object_type, event.object.name, event.description));
        add(std::move(event));
    }
    changed_.notify_one();
}

void EventLog::add(Event event) {
    const uint64_t sequence = event.serial = next_sequence_++;
    const Key key{event.object.serial, event.id};
    if (event.alert) {
        unfixed_[key] = sequence;
        silenced_.erase(key);
    }
    unstored_.insert(sequence);
    if (!events_.emplace(sequence, std::move(event)).first->second.alert) settle(sequence);
}

// No flood may push out an alert that nobody has dealt with.
void EventLog::settle(uint64_t sequence) {
    settled_.insert(sequence);
    while (settled_.size() > capacity) {
        const uint64_t oldest = settled_.extract(settled_.begin()).value();
        unstored_.insert(oldest);
        events_.erase(oldest);
    }
}

// The event may be gone afterwards.
void EventLog::mark_fixed(Event& event) {
    unfixed_.erase({event.object.serial, event.id});
    event.fixed = true;
    unstored_.insert(event.serial);
    settle(event.serial);
    changed_.notify_one();
}

void EventLog::end_alert(const Key& key) {
    silenced_.erase(key);
    const auto found = unfixed_.find(key);
    if (found == unfixed_.end()) return;
    Event& event = events_.at(found->second);
    log::info("{} {}: fixed: {}", event.object_type, event.object.name,
              event.description.substr(0, event.description.find(": ")));
    mark_fixed(event);
}

void EventLog::clear(const EventKind& kind, EventObject object) {
    const std::lock_guard lock(mutex_);
    end_alert({object.serial, kind.id});
}

void EventLog::resolve(const Event& alert) {
    const Key key{alert.object.serial, alert.id};
    const std::lock_guard lock(mutex_);
    if (const auto found = unfixed_.find(key); found != unfixed_.end())
        if (found->second != alert.serial || events_.at(found->second).count != alert.count) return;
    end_alert(key);
}

bool EventLog::fix(uint64_t sequence) {
    const std::lock_guard lock(mutex_);
    const auto found = events_.find(sequence);
    if (found == events_.end() || !found->second.unfixed()) return false;
    Event& event = found->second;
    if (!remedy_for(event.id).is(Remedy::dismissible)) silenced_[{event.object.serial, event.id}] = event;
    mark_fixed(event);
    return true;
}

void EventLog::name_object(const Object& object) {
    const std::lock_guard lock(mutex_);
    objects_[object.serial] = object;
}

void EventLog::forget_object(uint64_t serial) {
    const std::lock_guard lock(mutex_);
    objects_.erase(serial);
    silenced_.erase(silenced_.lower_bound({serial, 0}), silenced_.lower_bound({serial + 1, 0}));
    auto entry = unfixed_.lower_bound({serial, 0});
    while (entry != unfixed_.end() && entry->first.first == serial) mark_fixed(events_.at((entry++)->second));
}

std::vector<Event> EventLog::oldest_first() const {
    const std::lock_guard lock(mutex_);
    std::vector<Event> events;
    events.reserve(events_.size());
    for (const auto& [sequence, event] : events_) events.push_back(event);
    return events;
}

std::vector<Event> EventLog::standing(uint64_t from) const {
    std::vector<Event> alerts;
    {
        const std::lock_guard lock(mutex_);
        for (const auto& [key, sequence] : unfixed_)
            if (sequence >= from) alerts.push_back(events_.at(sequence));
        for (const auto& [key, alert] : silenced_)
            if (alert.serial >= from) alerts.push_back(alert);
    }
    std::ranges::sort(alerts, {}, &Event::serial);
    return alerts;
}

void EventLog::flush() {
    const std::lock_guard in_order(flush_mutex_);
    std::vector<Event> kept;
    std::vector<StoreChange> changes;
    {
        const std::lock_guard lock(mutex_);
        for (const uint64_t sequence : std::exchange(unstored_, {})) {
            if (const auto found = events_.find(sequence); found != events_.end())
                kept.push_back(found->second);
            else
                changes.push_back({Event::kind, sequence});
        }
    }
    for (const Event& event : kept) changes.push_back(put(event));
    try {
        store_.commit(changes);
    } catch (const Error& error) {
        log::error("{} events will not outlast a restart: {}", kept.size(), error.what());
    }
}

void EventLog::store_changes() {
    std::unique_lock lock(mutex_);
    while (true) {
        changed_.wait(lock, [this] { return stopping_ || !unstored_.empty(); });
        if (unstored_.empty()) return;
        lock.unlock();
        flush();
        lock.lock();
        changed_.wait_for(lock, pause_between_commits, [this] { return stopping_; });
    }
}

}  // namespace svc::mgmt
