// What a primary and a secondary say to each other. The primary opens a session for a set of replicas and
// asks; the secondary answers each request with a `reply`. Either may `end` it. A change here needs a new
// `Wire::protocol_version`.
#pragma once

#include <array>

#include "core/endian.h"
#include "core/page_span.h"

namespace svc::vdisk::remote {

enum class Kind : uint32_t {
    open,     // The data is the set's `Member`s, by whose places later requests name them.
    changes,  // The reply has the next `Span`s, from `sector` on, that the secondary may have alone; or none.
    freeze,   // Keep a consistent image, as an update is about to begin.
    digest,   // The reply has a `Digest` for each page of the range, or none if all are zeros.
    write,    // `value` is 1 for FUA.
    write_atomic,
    unmap,
    flush,
    commit,  // The update is whole. `value` is its freeze time.
    begin_round,
    drain,
    end_round,  // Both sides have drained: forget the changes from before the round.
    reply,      // `value` is an Outcome.
    end,        // So is this one's.
};

enum class Outcome : uint8_t {
    ok,
    elsewhere,
    unknown_set,
    not_secondary,
    stopped,
    members_differ,
    too_small,
    no_space,
    failed,
    no_snapshot,
    // These never travel.
    unreachable,
    too_slow,
    failed_here,
    no_snapshot_here,
    over,
};

// The cause and the way out, for the primary's admin.
const char* describe(Outcome outcome);

struct Header {
    Le32 kind;
    Le32 member;
    Le64 set;
    Le64 session;
    Le64 request;
    Le64 sector;
    Le64 sectors;
    Le64 value;
};

struct Member {
    Le64 key;
    Le64 sectors;
    Le64 block_bytes;
};

struct Span {
    Le64 begin;
    Le64 end;
};

// Half of a SHA-256; or all zeros, for zeros.
using Digest = std::array<std::byte, 16>;
Digest digest_of(std::span<const std::byte> page);

inline constexpr uint64_t chunk_sectors = (256 << 10) / sector_bytes;  // The most in a `digest`.
inline constexpr uint64_t max_unanswered_bytes = 256 << 20;

}  // namespace svc::vdisk::remote
