#include "mgmt/rescue/scribe.h"

#include "core/error.h"
#include "core/log.h"
#include "mgmt/configuration.h"
#include "mgmt/text.h"

namespace svc::mgmt::rescue {

const std::vector<std::string_view>& copied_kinds() {
    static const std::vector<std::string_view> kinds = [] {
        std::vector<std::string_view> all(Configuration::kinds.begin(), Configuration::kinds.end());
        all.insert(all.end(), {LocalFacts::kind, marks_kind});
        return all;
    }();
    return kinds;
}

Scribe::Scribe(Store& store, bool clustered, std::function<void(Instalment)> deliver)
    : store_(store),
      clustered_(clustered),
      deliver_(std::move(deliver)),
      worker_("copy the configuration", std::chrono::hours(1),
              [this] { take_notes(snapshot_wanted_.exchange(false)); }) {
    // From the clock, so that it goes on rising in the next run.
    milestone_.position.tick = static_cast<uint64_t>(wall_milliseconds()) * 1000;
    for (const std::string_view kind : copied_kinds())
        for (auto& [key, record] : store.load_by_key(kind)) enter({kind, key, std::move(record)});
}

void Scribe::note(std::vector<StoreChange> changes) {
    {
        const std::lock_guard lock(notes_mutex_);
        std::ranges::move(changes, std::back_inserter(notes_));
        ++last_ticket_;
    }
    worker_.wake();
}

void Scribe::want_snapshot() {
    snapshot_wanted_ = true;
    worker_.wake();
}

// False if it changes nothing.
bool Scribe::enter(const StoreChange& change) {
    if (std::ranges::count(copied_kinds(), change.kind) == 0) return false;
    const Records::key_type name(change.kind, change.key);
    if (!change.record) return records_.erase(name) > 0;
    if (change.kind == System::kind)
        milestone_.position.changes = parse_record<System>(*change.record).changes;
    return std::exchange(records_[name], *change.record) != *change.record;
}

Instalment Scribe::take_notes(bool with_snapshot) {
    const std::lock_guard records_lock(records_mutex_);
    std::vector<StoreChange> notes;
    {
        const std::lock_guard lock(notes_mutex_);
        notes.swap(notes_);
        milestone_.ticket = last_ticket_;
    }
    Instalment instalment;
    std::vector<StoreChange> marks;
    const auto take = [&](const StoreChange& change) {
        if (!enter(change)) return;
        encode_change(instalment.changes, change);
        if (change.kind == marks_kind) marks.push_back(change);
    };
    for (const StoreChange& change : notes) take(change);
    for (const StoreChange& change : notes)
        if (change.kind == Retiree::kind && !change.record) take({marks_kind, change.key});
    // The next run writes its lane before it has claimed any vdisk, and must not drop their marks from it.
    try {
        if (clustered_ && !marks.empty()) store_.commit(marks);
    } catch (const Error& error) {
        log::warning("cannot keep the marks that are copied to the mdisks: {}", error.what());
    }
    if (!instalment.changes.empty()) ++milestone_.position.tick;
    instalment.milestone = milestone_;
    if (with_snapshot) instalment.snapshot = std::make_shared<const std::string>(pack(records_));
    deliver_(instalment);
    return instalment;
}

}  // namespace svc::mgmt::rescue
