// A node's `state_dir`, which is made if it is missing, and locked for as long as this object lives.
#pragma once

#include <cstdint>
#include <string>

#include "core/file_descriptor.h"

namespace svc::mgmt {

class StateDirectory {
public:
    // Throws Error, as when another node has it, or when it has lost its database.
    explicit StateDirectory(std::string path);

    std::string database() const { return path_ + "/config.db"; }
    std::string cache_dump() const { return path_ + "/cache.dump"; }
    std::string control_socket() const { return path_ + "/control.sock"; }

    // The number of changes in the database is kept beside it too. That copy may lag after a power cut, but
    // never leads, so a database that is behind it has been replaced or has lost its log.
    void note_changes(uint64_t count) const;
    // Throws Error if the database is behind.
    void check_changes(uint64_t count) const;

private:
    void lock();
    std::string count_path() const { return database() + "-count"; }

    std::string path_;
    FileDescriptor lock_;
    FileDescriptor count_file_;
};

}  // namespace svc::mgmt
