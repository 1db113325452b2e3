#include "mgmt/audit_log.h"

#include <fcntl.h>

#include <array>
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
constexpr size_t max_audited_line_bytes = 1024;
constexpr uint64_t max_refusals_an_hour = 100;

std::string audit_text(const nlohmann::json& json) {
    return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string line_with_cut_words(const Arguments& arguments, size_t word_bytes) {
    const auto audited_word = [word_bytes](std::string_view word) {
        return shell_quoted(word.substr(0, word_bytes)) + (word.size() > word_bytes ? "..." : "");
    };
    std::string line(arguments.command().name);
    for (const Option& option : arguments.command().options) {
        if (!arguments.has(option.name)) continue;
        line += fmt::format(" -{}", option.name);
        if (option.value.empty()) continue;
        line += " " + (option.is_secret() ? "####" : audited_word(arguments.text(option.name)));
    }
    return arguments.operand() ? line + " " + audited_word(arguments.object()) : line;
}

// Quoting and JSON can make a word six times as long. Cutting the line's end would let options hide the
// object.
std::string audited_line(const Arguments& arguments) {
    for (size_t word_bytes = max_audited_word_bytes;; word_bytes /= 2) {
        std::string line = line_with_cut_words(arguments, word_bytes);
        if (word_bytes == 0 || audit_text(line).size() <= max_audited_line_bytes) return line;
    }
}

std::vector<std::string> audit_lines(std::ifstream file) {
    std::vector<std::string> lines;
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    return lines;
}

// Nothing if a power cut has torn it.
std::optional<AuditEntry> parse_audit_line(const std::string& line) {
    try {
        const auto json = nlohmann::json::parse(line);
        if (const int format = json.at("format"); format > audit_format)
            throw Error(
                "audit.log in state_dir has format {}, and this svcnode reads only up to {}; run the newer "
                "svcnode, or move audit.log* away",
                format, audit_format);
        return json.get<AuditEntry>();
    } catch (const nlohmann::json::exception&) {
        return std::nullopt;
    }
}

// Hosts wait for the start, so this parses no more than it must.
std::optional<uint64_t> next_sequence_after(const std::string& path) {
    const std::vector<std::string> lines = audit_lines(std::ifstream(path));
    for (auto line = lines.rbegin(); line != lines.rend(); ++line)
        if (const auto entry = parse_audit_line(*line)) return entry->sequence + 1;
    return std::nullopt;
}

}  // namespace

AuditLog::AuditLog(const std::string& state_dir)
    : path_(state_dir + "/audit.log"),
      older_path_(path_ + ".1"),
      syncer_("save the audit log", std::chrono::hours(1), [this] { sync(); }) {
    const std::optional<uint64_t> next = next_sequence_after(path_);
    next_sequence_ = next ? *next : next_sequence_after(older_path_).value_or(0);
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
    add(caller, audited_line(arguments), std::move(object_id), result);
}

uint64_t AuditLog::count_refusal(uint64_t user) {
    const std::lock_guard lock(mutex_);
    const auto hour_ago = std::chrono::steady_clock::now() - std::chrono::hours(1);
    std::erase_if(refusals_, [hour_ago](const auto& each) { return each.second.since < hour_ago; });
    return ++refusals_[user].count;
}

void AuditLog::record_refusal(const Caller& caller, const Arguments& arguments, uint32_t result) {
    const uint64_t count = caller.user != 0 ? count_refusal(caller.user) : 0;
    if (count > max_refusals_an_hour) return;
    const char* note =
        count == max_refusals_an_hour ? " # more refusals are left out, for up to an hour" : "";
    add(caller, audited_line(arguments) + note, "", result);
}

void AuditLog::add(const Caller& caller, const std::string& command, std::string object_id, uint32_t result) {
    if (!caller.address.empty())
        log::info("{} at {} ran {}, with the result {}", caller.name, caller.address, command, result);
    const std::lock_guard lock(mutex_);
    nlohmann::json json =
        AuditEntry{next_sequence_++, wall_milliseconds() / 1000, caller.name, caller.address,
                   command,          std::move(object_id),       result};
    json["format"] = audit_format;
    const std::string line = audit_text(json);
    try {
        append(line);
    } catch (const Error& error) {
        log::warning("the audit log lacks {}: {}", line, error.what());
    }
    syncer_.wake();
}

std::vector<AuditEntry> AuditLog::entries() const {
    std::unique_lock lock(mutex_);
    std::array files{std::ifstream(older_path_), std::ifstream(path_)};
    lock.unlock();  // Once they are open, a rotation cannot mix them up.
    std::vector<AuditEntry> entries;
    for (std::ifstream& file : files)
        for (const std::string& line : audit_lines(std::move(file)))
            if (auto entry = parse_audit_line(line)) entries.push_back(std::move(*entry));
    return entries;
}

}  // namespace svc::mgmt
