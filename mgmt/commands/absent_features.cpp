// SVC's listings of hardware and services that svcnode lacks. Its clients ask for them, and some give up at
// the first error.
#include "mgmt/commands/subjects.h"
#include "mgmt/refusal.h"

namespace svc::mgmt {
namespace {

Reply list_nothing(Job& /*job*/, const Arguments& arguments) {
    if (arguments.operand())
        throw Refusal(Code::no_such_object, "There is no object {}, as {} is always empty",
                      arguments.object(), arguments.command().name);
    return Reply::list({});
}

Reply lscloudcallhome(Job& /*job*/, const Arguments& /*arguments*/) {
    return Reply::details({Row().add("status", "disabled").add("connection", "")});
}

Reply lssra(Job& /*job*/, const Arguments& /*arguments*/) {
    return Reply::details({Row().add("status", "disabled").add("remote_support_enabled", "no")});
}

}  // namespace

Subject absent_feature_commands() {
    const std::initializer_list<std::pair<std::string_view, std::string_view>> empty_listings{
        {"lsarray", "Always empty: mdisks come from arrays outside."},
        {"lsdrive", "Always empty: disks are mdisks."},
        {"lsenclosure", "Always empty: a node is an ordinary server."},
        {"lsenclosurebattery", "Always empty: there is no enclosure."},
        {"lsenclosurecanister", "Always empty: there is no enclosure."},
        {"lsenclosurepsu", "Always empty: there is no enclosure."},
        {"lsenclosurestats", "Always empty: there is no enclosure."},
        {"lsfabric", "Always empty: hosts do not come over Fibre Channel."},
        {"lsportfc", "Always empty: hosts do not come over Fibre Channel."},
        {"lstargetportfc", "Always empty: hosts do not come over Fibre Channel."},
        {"lscloudaccount", "Always empty: there is no cloud backup."},
        {"lscloudaccountimportcandidate", "Always empty: there is no cloud backup."},
        {"lscloudaccountusage", "Always empty: there is no cloud backup."},
        {"lsvolumebackup", "Always empty: there is no cloud backup."},
        {"lsvolumegroup", "Always empty: consistency groups are the only groups of vdisks."},
        {"lsownershipgroup", "Always empty: a role holds for all objects."},
        {"lsldapserver", "Always empty: all users are local."},
        {"lsdnsserver", "Always empty: the operating system resolves names."},
        {"lssyslogserver", "Always empty: a node logs to standard error."},
        {"lsemailserver", "Always empty: a node sends no mail."},
        {"lsemailuser", "Always empty: a node sends no mail."},
    };
    Subject subject{
        "Only for SVC's clients",
        {{"lscloudcallhome",
          "Always `disabled`: a node calls nobody.",
          Role::monitor,
          {},
          {},
          lscloudcallhome},
         {"lssra", "Always `disabled`: there is no remote support.", Role::monitor, {}, {}, lssra}}};
    for (const auto& [name, help] : empty_listings)
        subject.commands.push_back({name, help, Role::monitor, {}, {"OBJECT", Need::optional}, list_nothing});
    return subject;
}

}  // namespace svc::mgmt
