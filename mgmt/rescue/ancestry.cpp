#include "mgmt/rescue/ancestry.h"

#include "mgmt/text.h"

namespace svc::mgmt::rescue {
namespace {

constexpr std::string_view run_kind = "run";
// Stands for all runs from before the database recorded any.
constexpr uint64_t unrecorded_runs = 0;

}  // namespace

Ancestry::Ancestry(Store& store, uint64_t run, uint64_t changes) {
    std::map<uint64_t, std::string> records = store.load_by_key(run_kind);
    records.try_emplace(unrecorded_runs);
    std::vector<StoreChange> news{{run_kind, run, "null"}};
    for (const auto& [earlier, record] : records) {
        const std::optional<uint64_t> end = parse_number(record);
        ends_[earlier] = end.value_or(changes);
        if (!end) news.push_back({run_kind, earlier, std::to_string(changes)});
    }
    store.commit(news);
}

bool Ancestry::includes(const Tag& frame) const {
    const auto known = ends_.find(frame.run);
    return frame.position.changes <= (known != ends_.end() ? known->second : ends_.at(unrecorded_runs));
}

}  // namespace svc::mgmt::rescue
