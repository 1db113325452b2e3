// This node's certificate and audit log.
#include <filesystem>

#include "mgmt/audit_log.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/files.h"
#include "mgmt/job.h"
#include "mgmt/rest/certificate.h"

namespace svc::mgmt {
namespace {

std::string pem_file(const Arguments& arguments, std::string_view option) {
    const std::string& path = arguments.text(option);
    std::error_code absent;
    // The node has another working directory than svcctl, and a pipe would hold the command for ever.
    if (!path.starts_with('/') || !std::filesystem::is_regular_file(path, absent))
        throw Error("-{} takes the full path of a file that the node can read, not \"{}\"", option, path);
    return read_small_file(path, "a certificate") + "\n";
}

std::string given_pem(const Settings& settings, const Arguments& arguments) {
    if (arguments.has("mkselfsigned"))
        return rest::make_self_signed(settings, split(arguments.text_or("subjectalternativename", ""), ", "),
                                      arguments.has("validity")
                                          ? static_cast<uint32_t>(arguments.number("validity", 1, 9000))
                                          : rest::default_certificate_days);
    if (arguments.has("pem")) return arguments.text("pem");
    return pem_file(arguments, "file") + (arguments.has("keyfile") ? pem_file(arguments, "keyfile") : "");
}

Reply chsystemcert(Job& job, const Arguments& arguments) {
    if (!arguments.has("mkselfsigned") && !arguments.has("install"))
        throw Refusal(Code::option_missing, "Give -mkselfsigned, or -install with -file or -pem");
    for (const char* option : {"install", "file", "keyfile", "pem"})
        arguments.refuse_together("mkselfsigned", option);
    for (const char* option : {"subjectalternativename", "validity"})
        arguments.refuse_together("install", option);
    for (const char* option : {"file", "keyfile"}) arguments.refuse_together("pem", option);
    try {
        job.unlocked([&] { rest::install_certificate(job.settings, given_pem(job.settings, arguments)); });
    } catch (const Refusal&) {
        throw;
    } catch (const Error& error) {
        throw Refusal(Code::invalid_value, "{}", error.what());
    }
    return {};
}

Reply lssystemcert(Job& job, const Arguments& /*arguments*/) {
    return Reply::details({rest::describe_certificate(job.settings)});
}

Reply exportsystemcert(Job& job, const Arguments& /*arguments*/) {
    return Reply::message(trimmed(rest::export_certificate(job.settings)));
}

Reply catauditlog(Job& job, const Arguments& arguments) {
    Reply reply = Reply::list({});
    if (arguments.has("first")) reply.last_rows = arguments.number("first", 1, UINT32_MAX);
    job.unlocked([&] {
        for (const AuditEntry& entry : job.audit().entries())
            reply.rows.emplace_back()
                .add("audit_seq_no", entry.sequence)
                .add("timestamp", timestamp_text(entry.time))
                .add("cluster_user", entry.user)
                .add("origin", entry.address.empty() ? "CLI" : "REST")
                .add("ssh_ip_address", entry.address)
                .add("result", entry.result)
                .add("res_obj_id", entry.object_id)
                .add("action_cmd", entry.command);
    });
    return reply;
}

}  // namespace

Subject security_commands() {
    return {
        "Certificate and audit log",
        {
            {"chsystemcert",
             "Replace this node's HTTPS certificate and key. The next connection gets the new one.",
             Role::security_admin,
             {{"mkselfsigned", "", "Make one for the host's name and the addresses of `listen.rest`."},
              {"subjectalternativename", "NAMES", "Further names or addresses for it, separated by commas."},
              {"validity", "DAYS", "How long it lasts; by default 3650."},
              {"install", "", "Take one of your own."},
              {"file", "FILE",
               "In PEM: the certificate, then its issuers', and the key without a passphrase."},
              {"keyfile", "FILE", "The key, if it is in a file of its own."},
              {"pem", "SECRET", "The text of both, in place of the files."}},
             {},
             chsystemcert,
             Effect::running_nodes},
            {"lssystemcert", "Show this node's HTTPS certificate.", Role::monitor, {}, {}, lssystemcert},
            {"exportsystemcert",
             "Print this node's HTTPS certificate in PEM, without its key, for clients to trust.",
             Role::monitor,
             {},
             {},
             exportsystemcert},
            {"catauditlog",
             "List the changes that were asked of this node, oldest first. `result` is 0, or the number of "
             "the "
             "refusal's code. It takes the options of a listing.",
             Role::monitor,
             {{"first", "N", "Only the latest N of those that match."}},
             {},
             catauditlog},
        }};
}

}  // namespace svc::mgmt
