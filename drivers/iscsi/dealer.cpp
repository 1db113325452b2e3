#include "drivers/iscsi/dealer.h"

#include <algorithm>
#include <utility>

namespace svc::iscsi {

void Dealer::spread(Mesh& mesh, std::vector<SessionTable*> tables) {
    ASSERT(tables.size() == mesh.shards());
    crew_.use(mesh);
    tables_ = std::move(tables);
    for (uint32_t shard = 0; shard < tables_.size(); ++shard) tables_[shard]->shard_number = shard;
}

uint32_t Dealer::deal() {
    uint32_t strangers = 0;
    for (const SessionTable* table : tables_) strangers += table->stranger_count();
    if (strangers >= max_strangers) dismiss_stranger();
    const uint32_t shard =
        least_loaded(crew_.size(), [this](uint32_t each) { return tables_[each]->connection_count(); });
    tables_[shard]->expect();
    return shard;
}

std::optional<uint32_t> Dealer::dismiss_stranger() {
    const auto crowded = std::ranges::max_element(tables_, {}, &SessionTable::stranger_count);
    if ((*crowded)->stranger_count() == 0) return std::nullopt;
    const auto shard = static_cast<uint32_t>(crowded - tables_.begin());
    crew_.run(shard, [table = *crowded] { table->dismiss_stranger(); });
    return shard;
}

void Dealer::close_all(Callback closed) {
    crew_.run_everywhere([this](uint32_t shard, Callback ended) { tables_[shard]->close_all(ended); },
                         closed);
}

}  // namespace svc::iscsi
