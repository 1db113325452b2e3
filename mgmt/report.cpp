#include "mgmt/report.h"

#include "cache/volume.h"

namespace svc::mgmt {

// Hosts' requests get their turn between batches.
void Reporter::for_each_vdisk(uint64_t only,
                              const std::function<void(uint64_t, const Reconciler::Held&)>& visit) const {
    constexpr size_t batch = 256;
    for (std::optional<uint64_t> from = only; from;) {
        with_.reactor.call([&] {
            const auto& vdisks = reconciler_.vdisks();
            const auto end = only != 0 ? vdisks.upper_bound(only) : vdisks.end();
            auto next = vdisks.lower_bound(*from);
            for (size_t count = 0; count < batch && next != end; ++count, ++next)
                visit(next->first, next->second);
            from = next != end ? std::optional(next->first) : std::nullopt;
        });
    }
}

void Reporter::add_facts(Report& report, uint64_t only) const {
    for_each_vdisk(only, [&](uint64_t serial, const Reconciler::Held& held) {
        if (!with_.storage.has_vdisk(serial)) return;
        const cache::Volume& volume = with_.storage.volume(serial);
        const uint32_t owner = with_.custodian.owner_of(serial);
        report.vdisks.push_back({serial, owner, owner != 0 && !held.retired && volume.online(),
                                 volume.has_write_cache(),
                                 volume.dirty_pages() + with_.custodian.copies_of(serial), volume.read_hits(),
                                 volume.read_misses()});
    });
}

void Reporter::add_reservations(Report& report, uint64_t only) const {
    for_each_vdisk(only, [&](uint64_t serial, const Reconciler::Held& held) {
        if (held.retired) return;
        scsi::ReservationView view = with_.front_end.scsi().reservations(serial);
        if (only != 0 || !view.registrants.empty())
            report.reservations.push_back({serial, with_.custodian.owner_of(serial), std::move(view)});
    });
}

std::string Reporter::drain(uint64_t serial) const {
    Status result = Status::ok;
    with_.reactor.call_and_wait([&](Callback done) {
        with_.storage.drain(serial, [&result, done](Status status) {
            result = status;
            done();
        });
    });
    return result == Status::ok ? "" : std::string(describe(result));
}

std::string Reporter::clear_reservations(uint64_t serial) const {
    bool stored = false;
    with_.reactor.call_and_wait([&](Callback done) {
        const auto held = reconciler_.vdisks().find(serial);
        if (held == reconciler_.vdisks().end() || held->second.retired) return done();
        with_.front_end.scsi().clear_reservations(serial, [&stored, done](bool result) {
            stored = result;
            done();
        });
    });
    return stored ? "" : "The change could not be stored, so the reservations stand; see the node's log";
}

Report Reporter::answer(const Question& question) const {
    Report report{node_};
    const scsi::Server& scsi = with_.front_end.scsi();
    switch (question.topic) {
        case Question::Topic::drain: report.failure = drain(question.subject); [[fallthrough]];
        case Question::Topic::vdisks: add_facts(report, question.subject); break;
        case Question::Topic::reservations: add_reservations(report, question.subject); break;
        case Question::Topic::clear_reservations:
            report.failure = clear_reservations(question.subject);
            break;
        case Question::Topic::logins:
            with_.reactor.call([&] {
                for (const scsi::Login& login : scsi.logins())
                    // The server also has the logins that the partner forwards.
                    if (scsi::node_of_port(login.port.relative_id) == node_)
                        report.logins.push_back({login.initiator.protocol, login.initiator.name});
            });
            break;
        case Question::Topic::candidates:
            with_.reactor.call([&] { report.candidates = scsi.candidates(); });
            for (scsi::Candidate& each : report.candidates)
                each.last_seen = SystemClock().now() - each.last_seen;
            break;
        case Question::Topic::mdisk:
            with_.reactor.call(
                [&] { report.online = with_.storage.backend().device(question.subject).online(); });
            break;
        case Question::Topic::standing:
        case Question::Topic::stop: break;  // The node's own business.
    }
    return report;
}

}  // namespace svc::mgmt
