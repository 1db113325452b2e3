#include "drivers/scsi/saved_state.h"

#include "core/crc32c.h"
#include "core/error.h"
#include "drivers/scsi/transport_id.h"

namespace svc::scsi {

namespace {

constexpr uint16_t format_version = 1;

// A header, a registration and its name for each registrant, and the CRC-32C of all that.
struct Header {
    Be16 version;
    uint8_t write_through, descriptor_sense, write_protect;
    uint8_t persistence_requested;
    ReservationType type;
    Be32 generation;
    Be32 registrations;
};
static_assert(sizeof(Header) == 15);

struct Registration {
    Be64 key;
    Be64 isid;
    Be16 relative_port;
    Protocol protocol;
    uint8_t holder;
    Be16 name_bytes;
};
static_assert(sizeof(Registration) == 22);

void require(bool intact) {
    if (!intact)
        throw Error("the saved reservations and mode pages are damaged: restore the node's database");
}

Bytes take_bytes(Bytes& rest, size_t count) {
    require(rest.size() >= count);
    const Bytes taken = rest.first(count);
    rest = rest.subspan(count);
    return taken;
}

template <class T>
T take(Bytes& rest) {
    return struct_at<T>(take_bytes(rest, sizeof(T)));
}

}  // namespace

std::vector<std::byte> serialize(const SavedState& state) {
    const auto& [reservations, modes] = state;
    Composer out;
    out.add(Header{be16(format_version), modes.write_through, modes.descriptor_sense, modes.write_protect,
                   reservations.persistence_requested, reservations.type, be32(reservations.generation),
                   be32(reservations.keys.size())});
    for (const auto& [nexus, key] : reservations.keys) {
        out.add(Registration{be64(key), be64(nexus.isid), be16(nexus.relative_port), nexus.protocol,
                             reservations.holder == nexus, be16(nexus.name.size())});
        out.add_text(nexus.name);
    }
    out.add(be32(crc32c(out.bytes())));
    return out.bytes();
}

SavedState parse_saved_state(Bytes bytes) {
    if (bytes.empty()) return {};
    Bytes rest = bytes;
    const auto header = take<Header>(rest);
    if (header.version.get() > format_version)
        throw Error(
            "the saved reservations and mode pages have format {}, but this svcnode reads only {}: "
            "run the newer svcnode that wrote them",
            header.version.get(), format_version);
    Reservations reservations{.type = header.type,
                              .generation = header.generation.get(),
                              .persistence_requested = header.persistence_requested != 0};
    for (uint32_t i = 0; i < header.registrations.get(); ++i) {
        const auto entry = take<Registration>(rest);
        const NexusId nexus{entry.protocol, std::string(text_of(take_bytes(rest, entry.name_bytes.get()))),
                            entry.isid.get(), entry.relative_port.get()};
        require(nexus.protocol == Protocol::srp ? nexus.name.size() == srp_name_digits
                                                : nexus.protocol == Protocol::iscsi);
        reservations.keys[nexus] = entry.key.get();
        if (entry.holder != 0) reservations.holder = nexus;
    }
    const uint32_t checksum = crc32c(bytes.first(bytes.size() - rest.size()));
    require(take<Be32>(rest).get() == checksum && rest.empty() && name_of(header.type) != nullptr);
    const bool has_one_holder = header.type != ReservationType::none && !reservations.held_by_all();
    require(reservations.holder.has_value() == has_one_holder);
    require(!reservations.held_by_all() || !reservations.keys.empty());
    return {std::move(reservations),
            {header.write_through != 0, header.descriptor_sense != 0, header.write_protect != 0}};
}

}  // namespace svc::scsi
