// Finding paths, and matching them to mdisks.
#include "drivers/backend/registry.h"

#include "core/error.h"
#include "drivers/backend/fingerprint.h"

#include "drivers/backend/events.h"

namespace svc::backend {
namespace {

// How long a scan waits while no path makes headway. At start, vdisks would be offline without their mdisks.
constexpr Nanos first_scan_patience = 3 * second;
constexpr Nanos scan_patience = second;
constexpr Nanos sick_path_patience = 250 * millisecond;
// Spread over this many, idle checks stay a small part of one core however many paths there are.
constexpr Nanos idle_time_per_route = 20 * millisecond;

}  // namespace

Registry::Registry(Shard& home, uint64_t system_id, uint64_t node_id, const Timeouts& limits,
                   std::vector<std::unique_ptr<PathSource>> sources, Lease* shared_under)
    : RouteHost(home, limits, Keys(system_id, node_id, shared_under != nullptr), shared_under),
      system_id_(system_id),
      pools_(home.run_queue()),
      scan_timer_(home),
      news_timer_(home) {
    for (auto& source : sources) sources_.push_back({std::move(source)});
}

Mdisk& Registry::mdisk(uint64_t serial) const {
    const auto found = mdisks_.find(serial);
    if (found == mdisks_.end()) throw Error("the back end has no mdisk with serial {}", serial);
    return *found->second;
}

Mdisk& Registry::add(const MdiskRecord& record) {
    ASSERT(record.serial != 0 && !mdisks_.contains(record.serial));
    if (mdisks_.size() >= max_mdisks)
        throw Error("a system has at most {} mdisks; list fewer disks in [backend] paths", max_mdisks);
    RouteHost& host = *this;
    Mdisk& added = *(mdisks_[record.serial] = std::make_unique<Mdisk>(host, pools_, record));
    set_record(added, record);
    highest_serial_ = std::max(highest_serial_, record.serial);
    apply_fences(added.multipath);
    std::vector<std::string> names;
    for (auto entry = unclaimed_.lower_bound({record.identity, ""});
         entry != unclaimed_.end() && entry->first == record.identity; entry = unclaimed_.erase(entry))
        names.push_back(entry->second);
    for (const std::string& name : names)
        if (const auto route = routes_.find(name); route != routes_.end()) route->second->offer_home();
    if (!added.multipath.has_active_route()) look_again_soon();
    return added;
}

// Other nodes may know a file by another name, so in a cluster it goes by its fingerprint too.
std::vector<std::string> Registry::names_of(const MdiskRecord& record) const {
    std::string fingerprint = fingerprint_of(record);
    if (shared() && names_one_file(fingerprint)) return {record.identity, std::move(fingerprint)};
    return {record.identity};
}

std::vector<Mdisk*> Registry::candidates_for(const Route& route) const {
    std::vector<Mdisk*> found;
    for (const std::string& name :
         names_of({.identity = route.info().identity, .fingerprint = route.info().fingerprint})) {
        // The surer match goes first.
        const auto [first, last] = by_identity_.equal_range(name);
        auto place = found.begin();
        for (auto entry = first; entry != last; ++entry) place = found.insert(place, entry->second) + 1;
    }
    return found;
}

void Registry::set_record(Mdisk& mdisk, const MdiskRecord& record) {
    for (const std::string& name : names_of(mdisk.record)) {
        const auto [first, last] = by_identity_.equal_range(name);
        const auto entry = std::find_if(first, last, [&](const auto& each) { return each.second == &mdisk; });
        if (entry != last) by_identity_.erase(entry);
    }
    mdisk.record = record;
    on_availability_changed();
    mdisk.multipath.trusts_by_name = nullptr;
    if (record.serial == 0) return;
    for (const std::string& name : names_of(record)) by_identity_.emplace(name, &mdisk);
    if (record.mode == MdiskMode::image)
        mdisk.multipath.trusts_by_name = [this, &mdisk](const Route& route) {
            return may_be_image(route, mdisk);
        };
}

void Registry::remove(uint64_t serial) {
    Mdisk& removed = mdisk(serial);
    removed.multipath.set_owned(false, false);
    set_record(removed, {});
    while (!removed.multipath.routes().empty()) {
        Route& route = *removed.multipath.routes().back();
        route.leave_home();
        route.recheck();
    }
    removed_mdisks_.push_back(std::move(mdisks_.extract(serial).mapped()));
}

Nanos Registry::check_interval() const {
    const Nanos interval = std::max(timeouts.probe, idle_time_per_route * static_cast<Nanos>(routes_.size()));
    // In step, so that an idle node wakes once for many.
    return interval - shard.now() % (timeouts.probe / 2);
}

Mdisk* Registry::labelled_as(const Route& route) const {
    const Label& label = route.label();
    if (label.state != Label::State::valid || label.system_id != system_id_) return nullptr;
    const auto found = mdisks_.find(label.serial);
    if (found == mdisks_.end()) return nullptr;
    const MdiskRecord& record = found->second->record;
    const bool same = record.mode == MdiskMode::managed && record.sectors == label.sectors &&
                      record.extent_bytes == label.extent_bytes;
    return same ? found->second.get() : nullptr;
}

bool Registry::has_fingerprint(const Route& route, const std::string& fingerprint) const {
    const std::string& own = route.info().fingerprint;
    return shared() ? agree_across_machines(own, fingerprint) : own == fingerprint;
}

// Why a disk that has the right label, or an image's identity, is not that mdisk. Empty if it is.
std::string Registry::objection(const Route& route, const Mdisk& mdisk) const {
    const DiskInfo& info = route.info();
    const MdiskRecord& record = mdisk.record;
    if (info.sectors < record.sectors)
        return fmt::format("{} has shrunk from {} to {} bytes; restore it", route.name(),
                           record.sectors * sector_bytes, info.sectors * sector_bytes);
    if (route.is_twin_of(record.serial)) return route.name() + " leads to another disk with the same WWID";
    if (record.mode != MdiskMode::managed) {
        const std::string imported = fingerprint_of(record);
        if (imported.empty() || has_fingerprint(route, imported)) return {};
        return route.name() + " is not the disk that was imported; bring that back, or import this one anew";
    }
    bool copy = !has_fingerprint(route, record.fingerprint);
    if (record.fingerprint.empty() && info.identity != record.identity) {
        // There is no telling them apart, so the disk that is still in the old place is the one.
        const auto old = routes_.find(record.identity);
        copy |= old != routes_.end() &&
                (old->second->shown() == Route::State::closed || labelled_as(*old->second) == &mdisk);
    }
    if (!copy) return {};
    return fmt::format(
        "{} has its label but is a copy, which may be out of date; bring the original back or, if the copy "
        "is "
        "current, run chmdisk -acceptcopy",
        route.name());
}

// An image has no label. Its fingerprint lists the paths by which it was imported, and while one of those is
// configured, a disk elsewhere needs more than the same WWID.
bool Registry::may_be_image(const Route& route, const Mdisk& mdisk) const {
    const std::string& names = mdisk.record.fingerprint;
    bool rival = false;
    for (size_t at = 0, end = 0; (end = names.find('\n', at)) != std::string::npos; at = end + 1) {
        const auto listed = routes_.find(names.substr(at, end - at));
        if (listed == routes_.end()) continue;
        if (listed->second.get() == &route) return true;
        const std::string& identity = listed->second->info().identity;
        rival |= identity.empty() || identity == mdisk.record.identity;
    }
    return !rival;
}

Verdict Registry::match(const Route& route) {
    unclaimed_.erase({route.info().identity, route.name()});
    if (route.info().is_vdisk) return {nullptr, "it is our own vdisk, or that of another svcnode"};
    if (&route == handover_.route) return {&mdisk(handover_.serial).multipath};
    Mdisk* labelled = labelled_as(route);
    if (!labelled) return match_by_identity(route);
    const std::string objected = objection(route, *labelled);
    if (objected.empty()) return seat(route, *labelled);
    if (!labelled->multipath.has_active_route()) labelled->multipath.absence = objected;
    const Verdict verdict = match_by_identity(route);
    return verdict.mdisk ? verdict : Verdict{nullptr, objected};
}

Verdict Registry::match_by_identity(const Route& route) {
    std::string refusal = "it leads to another disk now";
    Mdisk* unmanaged = nullptr;
    for (Mdisk* each : candidates_for(route)) {
        Mdisk& candidate = *each;
        if (candidate.record.serial == handover_.serial) return {nullptr, "its mdisk is changing hands"};
        if (candidate.record.mode == MdiskMode::unmanaged) {
            if (!unmanaged) unmanaged = &candidate;
            continue;
        }
        // A standby port cannot be read, so it is listed on trust, and checked when it becomes active.
        if (!route.info().usable()) return seat(route, candidate);
        if (candidate.record.mode == MdiskMode::image) {
            refusal = objection(route, candidate);
            if (refusal.empty()) return seat(route, candidate);
        } else if (labelled_as(route)) {
            continue;
        } else if (route.label().state == Label::State::newer) {
            refusal = route.name() + " has a label in a newer format; run the newer svcnode";
        } else {
            refusal = route.name() +
                      " does not have the mdisk's label: it is another disk, or the label is overwritten or "
                      "unreadable";
        }
        if (!candidate.multipath.has_active_route()) candidate.multipath.absence = refusal;
    }
    if (unmanaged) return seat(route, *unmanaged);
    unclaimed_.emplace(route.info().identity, route.name());
    return {nullptr, refusal};
}

Verdict Registry::seat(const Route& route, Mdisk& mdisk) {
    if (mdisk.record.serial == handover_.serial) return {nullptr, "its mdisk is changing hands"};
    if (route.home() == &mdisk.multipath) return {&mdisk.multipath};
    const std::vector<Route*> others = mdisk.multipath.routes();
    const bool full = others.size() >= (route.info().scsi ? max_paths : 1);
    if (!full) return {&mdisk.multipath};
    const auto spare = std::ranges::find_if(others, [](Route* other) {
        return other->idle() && (other->down() || other->in(Route::State::excluded));
    });
    if (spare == others.end())
        return {nullptr, route.info().scsi ? fmt::format("an mdisk has at most {} paths", max_paths)
                                           : "its mdisk is in use as " + others.front()->name()};
    (*spare)->leave_home();
    return {&mdisk.multipath};
}

Detached Registry::list(Source& source) {
    source.listing = true;
    const std::vector<FoundPath> found = co_await source.paths->list();
    source.listing = false;
    if (stopping_) co_return;
    source.names.clear();
    std::vector<Route*> fresh;
    for (const FoundPath& path : found) {
        source.names.insert(path.name);
        std::shared_ptr<Route>& route = routes_[path.name];
        if (route) continue;
        route = std::make_shared<Route>(static_cast<RouteHost&>(*this), path.name, path.make());
        fresh.push_back(route.get());
    }
    for (Route* route : fresh) route->start();
}

void Registry::retire(std::string name) {
    const std::shared_ptr<Route> route = routes_.extract(name).mapped();
    route->retire();
    retired_routes_.push_back(route);
}

// A path that has vanished stays in its mdisk's list, as failed, until someone asks for a scan.
void Registry::drop_vanished_routes(bool even_of_mdisks) {
    std::vector<std::string> vanished;
    for (const auto& entry : routes_) {
        const Route& route = *entry.second;
        const auto lists = [&](const Source& source) { return source.names.contains(route.name()); };
        const bool missed = route.home() && (!even_of_mdisks || !route.idle());
        if (route.down() && !missed && std::ranges::none_of(sources_, lists))
            vanished.push_back(route.name());
    }
    for (const std::string& name : vanished) retire(name);
    std::erase_if(retired_routes_, [](const auto& route) { return route.expired(); });
    std::erase_if(removed_mdisks_, [](const auto& removed) { return removed->idle(); });
}

// Such a path is in no mdisk's list, so a cable that was cut before the start would go unnoticed.
void Registry::report_unopened_paths() {
    const Route* first = nullptr;
    size_t count = 0;
    for (const auto& [name, route] : routes_)
        if (!route->home() && route->down() && count++ == 0) first = route.get();
    if (std::exchange(unopened_paths_, count) == count) return;
    if (first == nullptr) return shard.events().clear(events::path_unopened, {});
    shard.events().raise(events::path_unopened, {},
                         fmt::format("{}: {}{}", first->name(), first->last_error(),
                                     count > 1 ? fmt::format("; and {} more", count - 1) : ""));
}

void Registry::look_for_absent_mdisks() {
    report_unopened_paths();
    const auto lacks_paths = [](const auto& entry) {
        const Multipath& multipath = entry.second->multipath;
        return !multipath.has_active_route() || std::ranges::any_of(multipath.routes(), &Route::down);
    };
    if (std::ranges::any_of(mdisks_, lacks_paths)) {
        drop_vanished_routes(false);
        for (Source& source : sources_)
            if (!source.listing) list(source);
    }
    const Nanos interval = std::max(timeouts.probe, 2 * millisecond * static_cast<Nanos>(routes_.size()));
    scan_timer_.start(interval, [this] { look_for_absent_mdisks(); });
}

// Waits for as long as the number of paths that have not come to rest keeps falling.
Task<> Registry::settle(Nanos patience) {
    const Nanos start = shard.now();
    const auto unsettled = [&] {
        const bool sick_too = shard.now() - start < sick_path_patience;
        return std::ranges::count_if(sources_, &Source::listing) +
               std::ranges::count_if(mdisks_,
                                     [](const auto& entry) { return entry.second->multipath.fencing(); }) +
               std::ranges::count_if(routes_, [&](const auto& entry) {
                   return !entry.second->settled() && (sick_too || !entry.second->down());
               });
    };
    Nanos deadline = start + patience;
    Nanos pause = 500 * microsecond;
    ptrdiff_t fewest = PTRDIFF_MAX;
    size_t known = routes_.size();
    for (auto left = unsettled(); left > 0 && !stopping_ && shard.now() < deadline; left = unsettled()) {
        const bool more_found = std::exchange(known, routes_.size()) < routes_.size();
        if (more_found || left < fewest) {
            fewest = left;
            deadline = std::min(shard.now() + patience, start + 20 * patience);
        }
        co_await sleep_for(shard, pause);
        pause = std::min(2 * pause, 16 * millisecond);
    }
}

Task<> Registry::scan(Nanos patience) {
    // A listing that is under way may have missed what has just appeared.
    co_await poll_until(shard, sick_path_patience,
                        [this] { return std::ranges::none_of(sources_, &Source::listing); });
    if (stopping_) co_return;
    const auto is_excluded = [](const Route* route) { return route->shown() == Route::State::excluded; };
    for (const auto& [name, route] : routes_) {
        // If another node has released the disk, some of its paths may not have noticed.
        if (!route->in(Route::State::active) || !route->home()->owned() ||
            (shared() && std::ranges::any_of(route->home()->routes(), is_excluded)))
            route->recheck();
    }
    for (Source& source : sources_)
        if (!source.listing) list(source);
    scanned_ = true;
    co_await settle(patience);
}

Task<std::vector<MdiskRecord>> Registry::rescan() {
    if (stopping_) throw Error("the node is stopping");
    const bool first = !scanned_;
    ++scans_;
    co_await scan(first ? first_scan_patience : scan_patience);
    --scans_;
    if (stopping_) throw Error("the node is stopping");
    drop_vanished_routes(true);
    for (const auto& [serial, each] : mdisks_) each->multipath.report_if_offline();
    if (first) scan_timer_.start(timeouts.probe, [this] { look_for_absent_mdisks(); });
    co_return new_disks();
}

std::vector<MdiskRecord> Registry::new_disks() const {
    std::vector<MdiskRecord> found;
    std::set<std::string> seen;
    for (const auto& [name, route] : routes_) {
        const DiskInfo& info = route->info();
        if (route->shown() != Route::State::excluded || !info.usable() || info.is_vdisk) continue;
        if (!unclaimed_.contains({info.identity, name})) continue;
        // What may be all that is left of an absent mdisk is not offered for another use.
        const Mdisk* labelled = labelled_as(*route);
        if (labelled && !labelled->online()) continue;
        if (shared() && is_news_to_come(*route)) continue;
        if (seen.insert(info.identity).second)
            found.push_back({.identity = info.identity,
                             .fingerprint = shared() ? info.fingerprint : "",
                             .sectors = info.sectors});
    }
    return found;
}

Task<bool> Registry::stop() {
    stopping_ = true;
    scan_timer_.cancel();
    news_timer_.cancel();
    // What is in flight may still end well.
    const auto all_idle = [this] {
        const auto idle = [](const auto& each) { return each->idle(); };
        return std::ranges::all_of(removed_mdisks_, idle) &&
               std::ranges::all_of(mdisks_, [&](const auto& entry) { return idle(entry.second); });
    };
    co_await poll_until(shard, scan_patience, all_idle);
    for (const auto& [serial, each] : mdisks_) each->multipath.shut_down();
    while (!routes_.empty()) retire(routes_.begin()->first);
    const auto quiet = [&] {
        return all_idle() && scans_ == 0 && std::ranges::none_of(sources_, &Source::listing) &&
               std::ranges::all_of(retired_routes_, &std::weak_ptr<Route>::expired);
    };
    const bool stopped = co_await poll_until(shard, timeouts.io, quiet);
    co_return stopped;
}

}  // namespace svc::backend
