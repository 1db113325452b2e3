#include "vdisk/remote_messages.h"

#include <openssl/sha.h>

#include "core/assert.h"

namespace svc::vdisk::remote {

const char* describe(Outcome outcome) {
    switch (outcome) {
        case Outcome::ok:
        case Outcome::over: return "";
        case Outcome::elsewhere:
            return "no node of the other system that can be reached is serving the secondary";
        case Outcome::unknown_set:
            return "the other system has no such relationship or group; remove it here, and make it again";
        case Outcome::not_secondary: return "the other vdisk is open to hosts; start the copy with -primary";
        case Outcome::stopped: return "the copy is stopped on the other system; start it again";
        case Outcome::members_differ:
            return "the group has other members on the other system; repeat the command that changed it";
        case Outcome::too_small: return "the secondary is smaller than the primary; expand it";
        case Outcome::no_space:
            return "the other system has no space for the secondary or its change volume; add some there";
        case Outcome::failed:
            return "the secondary cannot be read or written; see the other system's event log";
        case Outcome::no_snapshot:
            return "the other system cannot start the secondary's change volume; see its event log, and its "
                   "etcd";
        case Outcome::unreachable: return "the other system cannot be reached; see lspartnership";
        case Outcome::too_slow:
            return "the other system did not answer a write in time; check the link, and its load";
        case Outcome::failed_here:
            return "the primary or its change volume cannot be read or written; see the event log";
        case Outcome::no_snapshot_here:
            return "the primary's change volume cannot be started; see the event log, and etcd";
    }
    PANIC("unknown outcome");
}

Digest digest_of(std::span<const std::byte> page) {
    Digest digest{};
    if (std::memcmp(page.data(), zero_span(page_bytes).pages[0], page.size()) == 0) return digest;
    std::array<unsigned char, SHA256_DIGEST_LENGTH> whole{};
    SHA256(reinterpret_cast<const unsigned char*>(page.data()), page.size(), whole.data());
    std::memcpy(digest.data(), whole.data(), digest.size());
    return digest;
}

}  // namespace svc::vdisk::remote
