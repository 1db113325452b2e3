// Questions and reports as they go between nodes.
#include "core/error.h"
#include "mgmt/archive.h"
#include "mgmt/report.h"

namespace svc::mgmt {
namespace archive {

void describe(Archive& field, scsi::HostPort& port);
void describe(Archive& field, Reading& reading);
void describe(Archive& field, Sample& sample);
void describe(Archive& field, Event& event);

void describe(Archive& field, Question& question) {
    field("topic", question.topic)("subject", question.subject).optional("from", question.from);
    field.optional("metered", question.metered);
}

// These four are terse so that thousands fit in one answer.
void describe(Archive& field, vdisk::CopyFacts& copy) {
    field.row(copy.id, copy.online, copy.in_sync, copy.progress, copy.used_sectors);
}

void describe(Archive& field, vdisk::FlashFacts& flash) {
    field.row(flash.serial, flash.ready, flash.progress, flash.clean_progress, flash.difference);
}

void describe(Archive& field, vdisk::ReplicaFacts& replica) {
    field.row(replica.partner, replica.is_synchronized, replica.is_level, replica.is_receiving,
              replica.progress, replica.freeze_time, replica.sent_bytes, replica.trouble);
}

void describe(Archive& field, VdiskFacts& facts) {
    field("s", facts.serial)("o", facts.owner)("u", facts.online)("c", facts.has_write_cache);
    field.sparse("d", facts.dirty_pages).sparse("h", facts.read_hits).sparse("m", facts.read_misses);
    field.sparse("l", facts.layers.copies).sparse("f", facts.layers.flashes);
    field.sparse("p", facts.layers.move_progress).sparse("v", facts.revision);
    if (facts.revision != 0) field("r", facts.replica);
}

void describe(Archive& field, scsi::Registrant& registrant) {
    scsi::InitiatorPort& port = registrant.initiator;
    field("protocol", port.protocol)("name", port.name)("isid", port.isid);
    field("port", registrant.relative_port)("key", registrant.key)("holder", registrant.holder);
}

void describe(Archive& field, VdiskReservations& each) {
    field("serial", each.serial)("owner", each.owner)("type", each.view.type);
    field("registrants", each.view.registrants);
}

void describe(Archive& field, scsi::Candidate& candidate) {
    field("port", candidate.port)("address", candidate.address);
    field("attempts", candidate.attempts)("age", candidate.last_seen);
}

void describe(Archive& field, Report& report) {
    field("node", report.node)("vdisks", report.vdisks)("reservations", report.reservations);
    field("logins", report.logins)("candidates", report.candidates)("failure", report.failure);
    field("online", report.online);
    field.optional("readings", report.readings)
        .optional("taken", report.taken)
        .optional("samples", report.samples);
    field.sparse("alerts", report.alerts).sparse("next_alert", report.next_alert);
    field.sparse("pathless_mdisks", report.pathless_mdisks);
}

}  // namespace archive

template <class T>
std::string encode(const T& message) {
    return archive::to_text(message);
}

template <class T>
T decode(const std::string& text) {
    try {
        return archive::from_text<T>(text);
    } catch (const archive::Json::exception&) {
        throw Error("another node's message cannot be read; run the same svcnode on all nodes");
    }
}

template std::string encode<Question>(const Question&);
template std::string encode<Report>(const Report&);
template Question decode<Question>(const std::string&);
template Report decode<Report>(const std::string&);

}  // namespace svc::mgmt
