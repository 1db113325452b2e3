#include "mgmt/report.h"

#include "cache/cache.h"
#include "cache/volume.h"
#include "mgmt/replication.h"
#include "mgmt/shards.h"

namespace svc::mgmt {
namespace {

bool is_plain(const vdisk::Catalog& catalog, uint64_t serial) {
    const vdisk::Plan& plan = catalog.plan(serial);
    return plan.is_simple() && !plan.copies.front().placement.thin && catalog.flashes_onto(serial).empty();
}

}  // namespace

// Hosts' requests get their turn between batches.
void Reporter::for_each_vdisk(uint64_t only,
                              const std::function<void(Home&, uint64_t, const Home::Held&)>& visit) const {
    constexpr size_t batch = 256;
    for (Home& home : homes_) {
        for (std::optional<uint64_t> from = only; from;) {
            home.reactor.call([&] {
                const auto end = only != 0 ? home.vdisks.upper_bound(only) : home.vdisks.end();
                auto next = home.vdisks.lower_bound(*from);
                for (size_t count = 0; count < batch && next != end; ++count, ++next)
                    visit(home, next->first, next->second);
                from = next != end ? std::optional(next->first) : std::nullopt;
            });
        }
    }
}

// The first, if none has it.
Home& Reporter::home_with(uint64_t serial) const {
    Home* found = &homes_.front();
    for_each_vdisk(serial, [&found](Home& home, uint64_t, const Home::Held&) { found = &home; });
    return *found;
}

void Reporter::add_facts(Report& report, const Question& question) const {
    for_each_vdisk(question.subject, [&](Home& home, uint64_t serial, const Home::Held& held) {
        if (serial < question.from || !home.volumes.has(serial)) return;
        const cache::Volume& volume = home.volumes.at(serial);
        const uint32_t owner = home.custodian->owner_of(serial);
        report.vdisks.push_back({serial, owner, owner != 0 && !held.retired && volume.online(),
                                 volume.has_write_cache(),
                                 volume.dirty_pages() + home.custodian->copies_of(serial), volume.read_hits(),
                                 volume.read_misses()});
    });
    std::ranges::sort(report.vdisks, {}, &VdiskFacts::serial);
    report.vdisks.resize(std::min(report.vdisks.size(), vdisks_a_report));
    call_for_each(homes_.front().reactor, report.vdisks, [&](VdiskFacts& facts) {
        const vdisk::Estate& estate = storage_.estate();
        if (facts.owner != node_ || !estate.has(facts.serial) || is_plain(estate.catalog(), facts.serial))
            return;
        facts.layers = estate.facts(facts.serial);
        replication_.add_facts(facts);
    });
}

void Reporter::add_reservations(Report& report, uint64_t only) const {
    for_each_vdisk(only, [&](Home& home, uint64_t serial, const Home::Held& held) {
        if (held.retired) return;
        scsi::ReservationView view = home.scsi->reservations(serial);
        if (only != 0 || !view.registrants.empty())
            report.reservations.push_back({serial, home.custodian->owner_of(serial), std::move(view)});
    });
}

std::string Reporter::drain(uint64_t serial) const {
    Status result = Status::ok;
    Home& home = home_with(serial);
    home.reactor.call_and_wait([&](Callback done) {
        home.volumes.drain(serial, [&result, done](Status status) {
            result = status;
            done();
        });
    });
    return result == Status::ok ? "" : std::string(describe(result));
}

std::string Reporter::clear_reservations(uint64_t serial) const {
    bool stored = false;
    Home& home = home_with(serial);
    home.reactor.call_and_wait([&](Callback done) {
        const auto held = home.vdisks.find(serial);
        if (held == home.vdisks.end() || held->second.retired) return done();
        home.scsi->clear_reservations(serial, [&stored, done](bool result) {
            stored = result;
            done();
        });
    });
    return stored ? "" : "The change could not be stored, so the reservations stand; see the node's log";
}

Report Reporter::answer(const Question& question) const {
    Report report{node_};
    Reactor& reactor = homes_.front().reactor;
    const scsi::Server& scsi = *homes_.front().scsi;
    switch (question.topic) {
        case Question::Topic::drain: report.failure = drain(question.subject); [[fallthrough]];
        case Question::Topic::vdisks: add_facts(report, question); break;
        case Question::Topic::reservations: add_reservations(report, question.subject); break;
        case Question::Topic::clear_reservations:
            report.failure = clear_reservations(question.subject);
            break;
        case Question::Topic::logins:
            reactor.call([&] {
                for (const scsi::Login& login : scsi.logins())
                    // The server also has the logins that the partner forwards.
                    if (scsi::node_of_port(login.port.relative_id) == node_)
                        report.logins.push_back({login.initiator.protocol, login.initiator.name});
            });
            break;
        case Question::Topic::candidates:
            reactor.call([&] { report.candidates = scsi.candidates(); });
            for (scsi::Candidate& each : report.candidates)
                each.last_seen = SystemClock().now() - each.last_seen;
            break;
        case Question::Topic::mdisk:
            reactor.call([&] { report.online = storage_.backend().device(question.subject).online(); });
            break;
        case Question::Topic::cache:
            for (Home& home : homes_)
                home.reactor.call([&] {
                    const cache::Cache& cache = home.volumes.cache();
                    report.cache.pages += cache.total_pages();
                    report.cache.free_pages += cache.free_pages();
                    report.cache.dirty_pages += cache.dirty_pages();
                });
            break;
        default: break;  // The node's own business.
    }
    return report;
}

}  // namespace svc::mgmt
