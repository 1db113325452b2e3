// A node's `state_dir`, which is made if it is missing, and locked for as long as this object lives.
#pragma once

#include <string>

#include "core/file_descriptor.h"

namespace svc::mgmt {

class StateDirectory {
public:
    // Throws Error, as when another node has it.
    explicit StateDirectory(std::string path);

    std::string database() const { return path_ + "/config.db"; }
    std::string cache_dump() const { return path_ + "/cache.dump"; }
    std::string control_socket() const { return path_ + "/control.sock"; }

private:
    std::string path_;
    FileDescriptor lock_;
};

}  // namespace svc::mgmt
