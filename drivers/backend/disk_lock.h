// How the nodes of a cluster share a file or block device while others are kept out. Each node locks bytes
// far beyond the disk's end, in a slot that belongs to its system. These locks go with the open file, and so
// one on a descriptor that is written through outlasts a killed process's last write. For worker threads.
#pragma once

#include <cstdint>

namespace svc::backend {

// A node's place in a cluster.
struct Sharer {
    uint64_t system_id = 0;
    uint32_t node = 0;
};

enum class Mark : uint8_t {
    writing,    // On the descriptor that it writes through.
    alive,      // On one that no request ever holds, so it ends with the process.
    exclusive,  // It has the device open with O_EXCL, on behalf of all.
};

// False, with errno set, if it cannot be had.
bool set_mark(int descriptor, const Sharer& sharer, Mark mark);
// These see only what is held through other open files.
bool has_mark(int descriptor, const Sharer& sharer, Mark mark);
bool is_marked_by_any(int descriptor);
bool is_marked_by_other_system(int descriptor, uint64_t system_id);

}  // namespace svc::backend
