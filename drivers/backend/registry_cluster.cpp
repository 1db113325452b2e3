// What a node does about the others that share its mdisks: it fences them, and follows what they have
// changed.
#include <tuple>

#include "drivers/backend/fingerprint.h"
#include "drivers/backend/registry.h"

namespace svc::backend {
namespace {

// In probe intervals. A label that names no mdisk for this long is taken to be left over from a forgotten
// one.
constexpr int news_patience = 15;

}  // namespace

void Registry::fence(uint64_t node_id) {
    const NodeSet node = NodeSet().set(keys.node_number(node_id));
    fenced_ |= node;
    for (const auto& [serial, each] : mdisks_) each->multipath.fence_nodes(node);
}

void Registry::fence(uint64_t node_id, const std::vector<uint64_t>& mdisks) {
    const NodeSet node = NodeSet().set(keys.node_number(node_id));
    for (const uint64_t serial : mdisks) {
        const auto found = mdisks_.find(serial);
        if (found != mdisks_.end() && found->second->multipath.owned())
            found->second->multipath.fence_nodes(node);
        else
            early_fences_[serial] |= node;
    }
}

void Registry::apply_fences(Multipath& multipath) {
    if (!multipath.owned()) return;
    const auto early = early_fences_.extract(multipath.serial());
    multipath.fence_nodes(early ? fenced_ | early.mapped() : fenced_);
}

bool Registry::settled(uint64_t mdisk) const {
    const auto found = mdisks_.find(mdisk);
    return found == mdisks_.end() || found->second->multipath.settled();
}

std::vector<uint64_t> Registry::unsettled() const {
    std::vector<uint64_t> serials;
    for (const auto& [serial, each] : mdisks_)
        if (!each->multipath.settled()) serials.push_back(serial);
    for (const auto& entry : early_fences_) serials.push_back(entry.first);
    return serials;
}

void Registry::update(const MdiskRecord& record) {
    const auto essence = [](const MdiskRecord& of) {
        return std::tie(of.identity, of.fingerprint, of.mode, of.sectors, of.extent_bytes);
    };
    Mdisk& changed = mdisk(record.serial);
    if (essence(changed.record) == essence(record)) return;
    MdiskRecord next = record;
    next.tuning = changed.record.tuning;
    set_record(changed, next);
    Multipath& multipath = changed.multipath;
    const bool owned = record.mode != MdiskMode::unmanaged;
    if (owned != multipath.owned()) multipath.set_owned(owned, false);
    multipath.absence.clear();
    for (Route* route : multipath.routes()) route->recheck();
    apply_fences(multipath);
    look_again_soon();
}

// Once for a whole batch of records.
void Registry::look_again_soon() {
    if (shared() && scanned_ && !stopping_ && !news_timer_.running())
        news_timer_.start(0, [this] { look_again(); });
}

// Its disk may be one that this node has not listed yet, or has turned away, or has taken for another.
void Registry::look_again() {
    const bool some_missing = std::ranges::any_of(mdisks_, [](const auto& entry) {
        return entry.second->multipath.owned() && entry.second->multipath.routes().empty();
    });
    for (const auto& [name, route] : routes_) {
        const bool adrift = route->shown() == Route::State::excluded || (route->down() && !route->home());
        const bool misplaced = some_missing && route->home() && !route->home()->owned();
        if (adrift || misplaced) route->recheck();
    }
    for (Source& source : sources_)
        if (!source.listing) list(source);
}

// True if another node seems to have labelled or released this disk, and this one has not been told yet.
bool Registry::is_news_to_come(const Route& route) const {
    const Label& label = route.label();
    if (label.state == Label::State::valid && label.system_id == system_id_) {
        const auto named = mdisks_.find(label.serial);
        if (named == mdisks_.end())
            return label.serial > highest_serial_ &&
                   shard.now() - route.label_since() < news_patience * timeouts.probe;
        return !named->second->multipath.owned() && !named->second->online();
    }
    return std::ranges::any_of(candidates_for(route), [&](const Mdisk* known) {
        return known->record.mode == MdiskMode::managed && !known->multipath.has_active_route() &&
               has_fingerprint(route, known->record.fingerprint);
    });
}

}  // namespace svc::backend
