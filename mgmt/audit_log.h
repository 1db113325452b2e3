// Who told this node to change what. It is two files of JSON lines in `state_dir`, so that it needs neither
// the database nor etcd, and can be read while the node is down. For any thread but a shard.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "core/file_descriptor.h"
#include "mgmt/command.h"
#include "mgmt/worker.h"

namespace svc::mgmt {

struct AuditEntry {
    uint64_t sequence = 0;
    int64_t time = 0;
    std::string user;
    std::string address;  // Empty for the control socket.
    std::string command;  // Without its secrets.
    std::string object_id;
    uint32_t result = 0;  // Or the code of the refusal.
};

class AuditLog {
public:
    // Throws Error.
    explicit AuditLog(const std::string& state_dir);

    // A full disk costs the entry, with a warning, as the command has happened by now.
    void record(const Caller& caller, const Arguments& arguments, std::string object_id, uint32_t result);
    // For a command that has changed nothing. A user gets only so many of these an hour, or anybody could
    // push the others' entries out in moments.
    void record_refusal(const Caller& caller, const Arguments& arguments, uint32_t result);
    // Oldest first.
    std::vector<AuditEntry> entries() const;

private:
    struct Refusals {
        std::chrono::steady_clock::time_point since = std::chrono::steady_clock::now();
        uint64_t count = 0;
    };

    uint64_t count_refusal(uint64_t user);
    void add(const Caller& caller, const std::string& command, std::string object_id, uint32_t result);
    void open();
    void append(const std::string& line);
    void sync();

    const std::string path_;
    const std::string older_path_;
    mutable std::mutex mutex_;
    FileDescriptor file_;
    uint64_t next_sequence_ = 0;
    std::map<uint64_t, Refusals> refusals_;  // By the user's serial.
    Worker syncer_;                          // So that a command does not wait for a second disk write.
};

}  // namespace svc::mgmt
