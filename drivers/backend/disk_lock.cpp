#include "drivers/backend/disk_lock.h"

#include <fcntl.h>

#include "drivers/backend/keys.h"

namespace svc::backend {
namespace {

constexpr off_t slot_bytes = 32;
constexpr off_t slots = off_t{1} << 56;
constexpr off_t first_slot = off_t{1} << 62;
constexpr off_t end_of_slots = first_slot + slots * slot_bytes;

off_t slot_of(uint64_t system_id) { return first_slot + static_cast<off_t>(system_id % slots) * slot_bytes; }

off_t byte_of(const Sharer& sharer, Mark mark) {
    return slot_of(sharer.system_id) + static_cast<off_t>(mark) * max_nodes + sharer.node - 1;
}

struct flock range(off_t begin, off_t end) {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = begin, .l_len = end - begin};
}

bool is_locked(int descriptor, off_t begin, off_t end) {
    struct flock lock = range(begin, end);
    return begin < end && fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace

bool set_mark(int descriptor, const Sharer& sharer, Mark mark) {
    struct flock lock = range(byte_of(sharer, mark), byte_of(sharer, mark) + 1);
    return fcntl(descriptor, F_OFD_SETLK, &lock) == 0;
}

bool has_mark(int descriptor, const Sharer& sharer, Mark mark) {
    return is_locked(descriptor, byte_of(sharer, mark), byte_of(sharer, mark) + 1);
}

bool is_marked_by_any(int descriptor) { return is_locked(descriptor, first_slot, end_of_slots); }

bool is_marked_by_other_system(int descriptor, uint64_t system_id) {
    return is_locked(descriptor, first_slot, slot_of(system_id)) ||
           is_locked(descriptor, slot_of(system_id) + slot_bytes, end_of_slots);
}

}  // namespace svc::backend
