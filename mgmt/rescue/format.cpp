#include "mgmt/rescue/format.h"

#include <zlib.h>

#include "core/assert.h"
#include "core/crc32c.h"
#include "core/endian.h"
#include "core/error.h"
#include "mgmt/text.h"
#include "vdisk/marks.h"

namespace svc::mgmt::rescue {
namespace {

constexpr std::array<char, 8> tag_magic{'S', 'V', 'C', 'N', '-', 'C', 'F', 'G'};
constexpr uint32_t tag_version = 1;
// No serial or FlashCopy run has this number, and the layers drop subjects that they do not know.
constexpr uint64_t edition_subject = UINT64_MAX;
constexpr uint64_t max_deflate_ratio = 1032;

// Its size and first four fields are the same in every version.
struct StoredTag {
    std::array<char, 8> magic;
    Le32 checksum;  // CRC-32C of the whole, with this field 0.
    Le32 version;
    Le32 record_format;
    Le32 payload_checksum;
    Le64 payload_bytes;
    Le64 system, mdisk, run, changes, tick, time, snapshot, page, beat;
    std::array<Le64, max_holders> holders;
    uint8_t kind, node, slot, clustered, stopped, overflowed;
    std::array<uint8_t, 122> reserved;
};
static_assert(sizeof(StoredTag) == Tag::bytes);

// The kind and the record follow it.
struct StoredChange {
    Le64 key;
    Le32 record_bytes;
    uint8_t kind_bytes;
    uint8_t erases;
};

std::span<const std::byte> raw(std::string_view text) { return std::as_bytes(std::span(text)); }

void append_struct(std::string& to, const auto& value) {
    to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

uint32_t tag_checksum(StoredTag stored) {
    stored.checksum.set(0);
    return crc32c(bytes_of(stored));
}

void encode_record(std::string& payload, std::string_view kind, uint64_t key, const std::string* record) {
    StoredChange stored{.kind_bytes = static_cast<uint8_t>(kind.size()), .erases = record == nullptr};
    stored.key.set(key);
    stored.record_bytes.set(record != nullptr ? static_cast<uint32_t>(record->size()) : 0);
    append_struct(payload, stored);
    payload += kind;
    if (record != nullptr) payload += *record;
}

}  // namespace

void encode_change(std::string& payload, const StoreChange& change) {
    encode_record(payload, change.kind, change.key, change.record ? &*change.record : nullptr);
}

void apply_changes(Records& records, std::string_view payload) {
    while (!payload.empty()) {
        const auto stored = read_struct<StoredChange>(raw(payload));
        const size_t record_at = stored ? sizeof *stored + stored->kind_bytes : 0;
        if (!stored || payload.size() < record_at + stored->record_bytes.get())
            throw Error("a record is cut short");
        const Records::key_type name(payload.substr(sizeof *stored, stored->kind_bytes), stored->key.get());
        if (stored->erases != 0)
            records.erase(name);
        else
            records[name] = payload.substr(record_at, stored->record_bytes.get());
        payload.remove_prefix(record_at + stored->record_bytes.get());
    }
}

// The length of the changes that would make the records, and then those, deflated.
std::string pack(const Records& records) {
    std::string plain;
    for (const auto& [name, record] : records) encode_record(plain, name.first, name.second, &record);
    Le64 length{};
    length.set(plain.size());
    std::string packed;
    append_struct(packed, length);
    uLongf size = compressBound(plain.size());
    packed.resize(sizeof length + size);
    ASSERT(compress2(reinterpret_cast<Bytef*>(&packed[sizeof length]), &size,
                     reinterpret_cast<const Bytef*>(plain.data()), plain.size(), Z_BEST_SPEED) == Z_OK);
    packed.resize(sizeof length + size);
    return packed;
}

Records unpack(std::string_view payload) {
    const auto length = read_struct<Le64>(raw(payload));
    if (!length || length->get() > max_deflate_ratio * payload.size()) throw Error("its length is wrong");
    payload.remove_prefix(sizeof *length);
    std::string plain(length->get(), '\0');
    uLongf size = plain.size();
    if (uncompress(reinterpret_cast<Bytef*>(plain.data()), &size,
                   reinterpret_cast<const Bytef*>(payload.data()), payload.size()) != Z_OK ||
        size != plain.size())
        throw Error("it cannot be inflated");
    Records records;
    apply_changes(records, plain);
    return records;
}

Tag Tag::parse(std::string_view frame) {
    if (!frame.starts_with(std::string_view(tag_magic.data(), tag_magic.size()))) return {Condition::blank};
    const auto stored = read_struct<StoredTag>(raw(frame));
    if (!stored || stored->checksum.get() != tag_checksum(*stored)) return {Condition::damaged};
    if (stored->version.get() > tag_version ||
        stored->record_format.get() > static_cast<uint32_t>(record_format))
        return {Condition::too_new};
    Tag tag{.kind = static_cast<Kind>(stored->kind),
            .system = stored->system.get(),
            .mdisk = stored->mdisk.get(),
            .node = stored->node,
            .clustered = stored->clustered != 0,
            .run = stored->run.get(),
            .position = {stored->changes.get(), stored->tick.get()},
            .time = static_cast<int64_t>(stored->time.get()),
            .snapshot = stored->snapshot.get(),
            .page = stored->page.get(),
            .payload_bytes = stored->payload_bytes.get(),
            .payload_checksum = stored->payload_checksum.get(),
            .slot = stored->slot & 1U,
            .beat = stored->beat.get(),
            .stopped = stored->stopped != 0,
            .overflowed = stored->overflowed != 0};
    std::ranges::transform(stored->holders, tag.holders.begin(), &Le64::get);
    return tag;
}

std::string Tag::frame(std::string_view payload) const {
    StoredTag stored{.magic = tag_magic,
                     .kind = static_cast<uint8_t>(kind),
                     .node = static_cast<uint8_t>(node),
                     .slot = static_cast<uint8_t>(slot),
                     .clustered = clustered,
                     .stopped = stopped,
                     .overflowed = overflowed};
    stored.version.set(tag_version);
    stored.record_format.set(static_cast<uint32_t>(record_format));
    stored.payload_checksum.set(crc32c(raw(payload)));
    stored.payload_bytes.set(payload.size());
    stored.system.set(system);
    stored.mdisk.set(mdisk);
    stored.run.set(run);
    stored.changes.set(position.changes);
    stored.tick.set(position.tick);
    stored.time.set(static_cast<uint64_t>(time));
    stored.snapshot.set(snapshot);
    stored.page.set(page);
    stored.beat.set(beat);
    for (size_t place = 0; place < max_holders; ++place) stored.holders[place].set(holders[place]);
    stored.checksum.set(tag_checksum(stored));
    std::string whole;
    append_struct(whole, stored);
    return whole.append(payload);
}

bool Tag::describes(std::string_view payload) const {
    return payload.size() == payload_bytes && crc32c(raw(payload)) == payload_checksum;
}

uint64_t area_bytes(const vdisk::MdiskLayout& layout) {
    return (layout.map_sector - layout.config_sector) * sector_bytes;
}

uint64_t edition_of(std::span<const std::byte> marks) {
    return vdisk::Marks::parse(marks).value_or(vdisk::Marks()).of(edition_subject);
}

// The clock orders them even if a group has had to go on without its last marks.
std::vector<std::byte> as_edition_after(std::span<const std::byte> marks, std::span<const std::byte> before) {
    vdisk::Marks next = vdisk::Marks::parse(marks).value();
    next.values[edition_subject] = std::max<uint64_t>(edition_of(before) + 1, wall_milliseconds());
    return next.bytes();
}

}  // namespace svc::mgmt::rescue
