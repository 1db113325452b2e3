// How the configuration lies in the reserved area of a managed mdisk, and in a backup file.
//
// The area has a *lane* for each of the eight nodes, so that each has one writer and none needs etcd. A lane
// is a head and two slots. A slot holds a snapshot and then a log of entries, and the head says which slot is
// in use and how far it reaches, so that a damaged end is not taken for a torn one. All of these are frames:
// a tag, a payload, and zeros up to the end of a page.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "mgmt/store.h"
#include "vdisk/mdisk_layout.h"

namespace svc::mgmt {
extern const int record_format;  // The database's.
}

namespace svc::mgmt::rescue {

inline constexpr size_t max_holders = 3;
inline constexpr uint32_t lanes = 8;
// The marks that a vdisk's owner has acted on, under the vdisk's serial, as a DiskState that has its tenure.
inline constexpr std::string_view marks_kind = "marks";

using Records = std::map<std::pair<std::string, uint64_t>, std::string>;  // By kind and key.

void encode_change(std::string& payload, const StoreChange& change);
// This and `unpack` throw Error if the payload makes no sense.
void apply_changes(Records& records, std::string_view payload);
std::string pack(const Records& records);
Records unpack(std::string_view payload);

// A point in one lane's history. `changes` compares across lanes too.
struct Position {
    auto operator<=>(const Position&) const = default;
    // Each recovery begins a new one.
    uint64_t era() const { return changes >> 32; }

    uint64_t changes = 0;  // As in the system's record.
    uint64_t tick = 0;     // It also counts changes of marks.
};

struct Tag {
    static constexpr size_t bytes = 256;
    enum class Kind : uint8_t { head, snapshot, entry, file };
    enum class Condition : uint8_t { valid, blank, damaged, too_new };

    // Of a frame's first bytes. A frame that is not `valid` has no other field.
    static Tag parse(std::string_view frame);
    std::string frame(std::string_view payload = {}) const;
    bool describes(std::string_view payload) const;
    bool is(Kind wanted) const { return condition == Condition::valid && kind == wanted; }
    bool is_of(uint64_t its_system, uint64_t its_mdisk, uint32_t its_node) const {
        return system == its_system && mdisk == its_mdisk && node == its_node;
    }

    Condition condition = Condition::valid;
    Kind kind = Kind::head;
    uint64_t system = 0;
    uint64_t mdisk = 0;
    uint32_t node = 0;
    bool clustered = false;
    uint64_t run = 0;  // Random, for each process.
    Position position;
    int64_t time = 0;       // In seconds since 1970.
    uint64_t snapshot = 0;  // Random. It tells a slot's entries from what an earlier use left.
    uint64_t page = 0;      // Of the frame in its slot.
    uint64_t payload_bytes = 0;
    uint32_t payload_checksum = 0;

    // Of a head only.
    uint32_t slot = 0;
    uint64_t beat = 0;                            // It rises for as long as the node runs.
    bool stopped = false;                         // Cleanly, with nothing left in the cache.
    bool overflowed = false;                      // The slots are too small for `position`.
    std::array<uint64_t, max_holders> holders{};  // The mdisks that have this lane, or 0.
};

constexpr uint64_t frame_pages(uint64_t payload_bytes) {
    return divide_up(Tag::bytes + payload_bytes, page_bytes);
}

uint64_t area_bytes(const vdisk::MdiskLayout& layout);

// Addresses are in bytes from the start of the mdisk. A single node's two slots take the room of all.
class Area {
public:
    Area(const vdisk::MdiskLayout& layout, bool clustered)
        : start_(layout.config_sector * sector_bytes),
          slot_pages_((area_bytes(layout) / page_bytes - lanes) / (clustered ? 2 * lanes : 2)) {}

    uint64_t slot_pages() const { return slot_pages_; }
    // A quarter of the slot stays for the log, or each change would cost a snapshot.
    uint64_t snapshot_pages() const { return slot_pages_ * 3 / 4; }
    uint64_t head(uint32_t node) const { return start_ + uint64_t{node - 1} * page_bytes; }
    uint64_t address(uint32_t node, uint32_t slot, uint64_t page) const {
        return start_ + (lanes + (2 * (node - 1) + slot) * slot_pages_ + page) * page_bytes;
    }

private:
    uint64_t start_;
    uint64_t slot_pages_;
};

// Marks pass from one owner to the next, and so from lane to lane. They carry a number that orders them.
uint64_t edition_of(std::span<const std::byte> marks);
std::vector<std::byte> as_edition_after(std::span<const std::byte> marks, std::span<const std::byte> before);

}  // namespace svc::mgmt::rescue
