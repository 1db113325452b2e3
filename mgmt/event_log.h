// Keeps the latest events for `lseventlog`, and copies each to the node's log. For any thread; its own
// thread stores them, so raising one never waits for a disk.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>

#include "core/event.h"
#include "mgmt/records.h"
#include "mgmt/store.h"

namespace svc::mgmt {

class EventLog final : public EventSink {
public:
    // Unfixed alerts come on top. There is at most one for each object and kind.
    static constexpr size_t capacity = 8192;

    // The alerts of an earlier run expire, but for those of lost data: what is still wrong is raised again.
    explicit EventLog(Store& store);
    ~EventLog() override;

    void raise(const EventKind& kind, EventObject object, std::string detail) override;
    void clear(const EventKind& kind, EventObject object) override;

    // Says what users call an object. The node itself has serial 0.
    void name_object(const Object& object);
    // Its alerts count as fixed.
    void forget_object(uint64_t serial);

    std::vector<Event> oldest_first() const;
    // The alerts whose cause is not known to be gone, from that sequence number on: the unfixed ones, and
    // those that were marked fixed though only mending can end them.
    std::vector<Event> standing(uint64_t from = 0) const;
    // Clears one of those, unless it has been raised again since.
    void resolve(const Event& alert);
    // False unless that is an unfixed alert.
    bool fix(uint64_t sequence);
    // Stores all that was raised so far. It blocks, so no shard calls it.
    void flush();

private:
    using Key = std::pair<uint64_t, uint32_t>;  // The object's serial and the kind's id.

    Event* repeated_by(const Event& event);
    void add(Event event);
    void mark_fixed(Event& event);
    void settle(uint64_t sequence);
    void end_alert(const Key& key);
    void store_changes();

    Store& store_;
    std::mutex flush_mutex_;  // Keeps commits in order. Taken before `mutex_`.
    mutable std::mutex mutex_;
    std::condition_variable changed_;
    std::map<uint64_t, Event> events_;  // By sequence number.
    std::map<Key, uint64_t> unfixed_;
    std::map<Key, Event> silenced_;  // Marked fixed, while their cause holds.
    std::set<uint64_t> settled_;     // The sequence numbers of all but the unfixed alerts.
    std::unordered_map<uint64_t, Object> objects_;
    std::set<uint64_t> unstored_;
    uint64_t next_sequence_ = 1;
    bool stopping_ = false;
    std::thread writer_;
};

std::string_view type_name(EventObject::Type type);

}  // namespace svc::mgmt
