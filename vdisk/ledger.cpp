#include "vdisk/ledger.h"

#include "vdisk/events.h"

namespace svc::vdisk {

void Ledger::open() {
    const std::optional<Marks> stored = Marks::parse(grounds_.steward.stored_marks(vdisk_));
    is_open_ = stored.has_value();
    is_unreadable_ = !is_open_;
    marks_ = stored.value_or(Marks());
    if (is_unreadable_)
        grounds_.raise(map_unreadable, vdisk_,
                       "the state of its copies is damaged, or is from a newer svcnode; upgrade this node");
}

void Ledger::close() {
    is_open_ = is_unreadable_ = false;
    marks_ = {};
}

Task<bool> Ledger::add_flag(uint64_t subject, uint64_t flag) {
    co_return co_await decide([=](Marks& marks) {
        marks.values[subject] |= flag;
        return true;
    });
}

Task<bool> Ledger::store(Marks& next) {
    if (next.values == marks_.values) co_return true;
    std::erase_if(next.values, [this](const auto& entry) { return !subjects.contains(entry.first); });
    bool stored = false;
    Callback resume;
    co_await until_called([&](Callback then) {
        resume = then;
        grounds_.steward.store_marks(vdisk_, next.bytes(), [&stored, &resume](bool succeeded) {
            stored = succeeded;
            resume();
        });
    });
    if (!stored || !is_open_) co_return false;
    marks_ = std::move(next);
    on_decision();
    co_return true;
}

}  // namespace svc::vdisk
