// A file or block device of this machine: opening it, locking it and reading its shape. All of this can
// block, so it is for worker threads.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "core/file_descriptor.h"
#include "drivers/backend/disk_lock.h"
#include "drivers/backend/path.h"

namespace svc::backend {

struct Claim {
    FileDescriptor writable;
    FileDescriptor sign_of_life;  // In a cluster.
};

struct LocalDisk {
    // True for a whole disk of the kernel's SCSI layer.
    static bool is_scsi(dev_t device);

    // For reading, and with no lock.
    Outcome open(const std::string& path_name);
    // A descriptor for writing that no mount can have at once, and no other node but those of the sharer's
    // cluster. A killed process keeps its own until its last write has ended, so this waits a little.
    Outcome claim(const std::optional<Sharer>& sharer, Claim& claim) const;
    // True if that node's process has ended, and the kernel still has requests of its.
    bool is_written_by_dead(const Sharer& other) const;
    // Its size now. Fails if the name has come to mean something else.
    Outcome measure(uint64_t& sectors) const;
    // An attribute of a block device in sysfs, or nothing.
    std::string attribute(const std::string& relative) const;
    // If we are allowed to.
    void set_attribute(const std::string& relative, const std::string& value) const;

    std::string name;
    FileDescriptor descriptor;
    bool block_device = false;
    bool direct = false;
    bool in_memory = false;
    bool needs_sync = true;  // Whether a finished write may still be in a volatile cache.
    bool sparse = true;      // Whether space may be given back.
    dev_t device = 0;
    ino_t inode = 0;
    DiskInfo info;
    std::vector<std::string> links;
    std::string scsi_address;  // H:C:T:L, if it is a SCSI disk.
};

}  // namespace svc::backend
