#include "mgmt/audit_log.h"

#include <fcntl.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"
#include "mgmt/text.h"

namespace svc::mgmt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AuditEntry, sequence, time, user, address, command, object_id, result)

namespace {

constexpr int audit_format = 1;
constexpr off_t max_audit_file_bytes = 4 * mib;
constexpr size_t max_audited_word_bytes = 256;

std::string audited_word(std::string_view word) {
    if (word.size() > max_audited_word_bytes)
        return shell_quoted(word.substr(0, max_audited_word_bytes)) + "...";
    return shell_quoted(word);
}

std::string audited_line(const Arguments& arguments) {
    std::string line(arguments.command().name);
    for (const Option& option : arguments.command().options) {
        if (!arguments.has(option.name)) continue;
        line += fmt::format(" -{}", option.name);
        if (option.value.empty()) continue;
        line += " " + (option.is_secret() ? "####" : audited_word(arguments.text(option.name)));
    }
    return arguments.operand() ? line + " " + audited_word(arguments.object()) : line;
}

// Passes over what a power cut has torn.
void read_audit_file(const std::string& path, std::vector<AuditEntry>& entries) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        try {
            const auto json = nlohmann::json::parse(line);
            if (const int format = json.at("format"); format > audit_format)
                throw Error("{} has format {}, and this svcnode reads only up to {}; run the newer svcnode",
                            path, format, audit_format);
            entries.push_back(json.get<AuditEntry>());
        } catch (const nlohmann::json::exception&) {
            continue;
        }
    }
}

}  // namespace

AuditLog::AuditLog(const std::string& state_dir)
    : path_(state_dir + "/audit.log"),
      older_path_(path_ + ".1"),
      syncer_("save the audit log", std::chrono::hours(1), [this] { sync(); }) {
    std::vector<AuditEntry> latest;
    read_audit_file(path_, latest);
    if (latest.empty()) read_audit_file(older_path_, latest);
    if (!latest.empty()) next_sequence_ = latest.back().sequence + 1;
    open();
    syncer_.start();
}

void AuditLog::open() {
    file_.reset(::open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
    if (!file_) throw Error("cannot use {}: {}", path_, errno_text(errno));
}

void AuditLog::append(const std::string& line) {
    if (::lseek(file_.get(), 0, SEEK_END) >= max_audit_file_bytes) {
        ::fdatasync(file_.get());
        if (::rename(path_.c_str(), older_path_.c_str()) == 0) file_.reset();
    }
    if (!file_) open();
    // A torn line must not take the next one with it.
    char last = '\n';
    const bool is_torn =
        ::pread(file_.get(), &last, 1, ::lseek(file_.get(), 0, SEEK_END) - 1) == 1 && last != '\n';
    const std::string text = (is_torn ? "\n" : "") + line + "\n";
    errno = ENOSPC;
    if (::write(file_.get(), text.data(), text.size()) != static_cast<ssize_t>(text.size()))
        throw Error("cannot write {}: {}", path_, errno_text(errno));
}

void AuditLog::sync() {
    std::unique_lock lock(mutex_);
    const FileDescriptor file(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
    lock.unlock();
    if (file && ::fdatasync(file.get()) != 0) throw Error("{}", errno_text(errno));
}

void AuditLog::record(const Caller& caller, const Arguments& arguments, std::string object_id,
                      uint32_t result) {
    // Or any monitor could push the others' entries out in moments.
    if (arguments.command().role == Role::any_user && result != 0) return;
    const std::string command = audited_line(arguments);
    if (!caller.address.empty())
        log::info("{} at {} ran {}, with the result {}", caller.name, caller.address, command, result);
    const std::lock_guard lock(mutex_);
    nlohmann::json json =
        AuditEntry{next_sequence_++, wall_milliseconds() / 1000, caller.name, caller.address,
                   command,          std::move(object_id),       result};
    json["format"] = audit_format;
    const std::string line = json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    try {
        append(line);
    } catch (const Error& error) {
        log::warning("the audit log lacks {}: {}", line, error.what());
    }
    syncer_.wake();
}

std::vector<AuditEntry> AuditLog::entries() const {
    const std::lock_guard lock(mutex_);
    std::vector<AuditEntry> entries;
    read_audit_file(older_path_, entries);
    read_audit_file(path_, entries);
    return entries;
}

}  // namespace svc::mgmt
