// A copy of the configuration in a file: one frame, with a snapshot. Failures throw Error.
#pragma once

#include "mgmt/rescue/format.h"

namespace svc::mgmt::rescue {

struct Backup {
    Tag tag;
    Records records;
};

Backup read_backup(const std::string& path);
// Durably, all or nothing, and for its owner only. It replaces no file but another backup.
void write_backup(const std::string& path, std::string_view frame);

}  // namespace svc::mgmt::rescue
