// Mirror: the partner's messages.
#include "cache/cache.h"
#include "cache/mirror.h"

namespace svc::cache {
namespace {

constexpr uint64_t max_sector = uint64_t{1} << 56;  // Far beyond any vdisk, and within a descriptor.

}  // namespace

bool Mirror::on_message(std::span<const std::byte> message) {
    const auto number = read_struct<Le32>(message);
    if (!number || !connected()) return false;
    const wire::Kind kind{number->get()};
    if (kind == wire::Kind::ack) {
        const auto ack = read_struct<wire::Ack>(message);
        return ack && message.size() == sizeof *ack && outbox_.on_ack(ack->messages.get());
    }
    if (!take(kind, message)) return false;
    ++taken_;
    // Nobody waits for a part of a write.
    if (!ack_entry_.linked() && (copies_.missing_bytes() == 0 || kind == wire::Kind::release))
        shard_.end_of_turn().sched_async(ack_entry_, [this] { send_ack(); });
    return true;
}

bool Mirror::take(wire::Kind kind, std::span<const std::byte> message) {
    switch (kind) {
        case wire::Kind::write: return take_write(message);
        case wire::Kind::more: return take_data(message.subspan(sizeof kind));
        case wire::Kind::pages: return take_pages(message);
        case wire::Kind::release: return take_release(message);
        default: return false;
    }
}

bool Mirror::has_frames(uint32_t count) const {
    // Our own may not yet have shrunk to their part.
    const int64_t own = cache_.write_limit_ - cache_.write_credits_.count();
    const uint32_t needed = copies_.frames() + count;
    return divided_ && copies_.missing_bytes() == 0 && needed <= capacity() &&
           needed + own <= cache_.write_pages_;
}

bool Mirror::take_write(std::span<const std::byte> message) {
    const auto write = read_struct<wire::Write>(message);
    if (!write) return false;
    const uint64_t sector = write->sector.get();
    const uint32_t sectors = write->sectors.get();
    const std::span data = message.subspan(sizeof *write);
    if (sector >= max_sector || sectors > max_io_sectors || data.empty() ||
        data.size() > size_t{sectors} * sector_bytes ||
        !has_frames(static_cast<uint32_t>(divide_up(sector % page_sectors + sectors, page_sectors))))
        return false;
    copies_.begin_write(write->vdisk.get(), sector, sectors);
    return take_data(data);
}

bool Mirror::take_data(std::span<const std::byte> data) {
    if (data.empty() || data.size() > copies_.missing_bytes()) return false;
    copies_.append(data, taken_ + 1);
    return true;
}

bool Mirror::take_pages(std::span<const std::byte> message) {
    const auto pages = read_struct<wire::Pages>(message);
    if (!pages) return false;
    const uint32_t count = pages->count.get();
    if (count > wire::Pages::max_count || message.size() != sizeof *pages + size_t{count} * page_bytes ||
        !has_frames(count))
        return false;
    for (uint32_t i = 0; i < count; ++i) {
        const wire::Pages::Entry& entry = pages->entries[i];
        const Descriptor place{.place = entry.place.get()};
        if (place.dirty() == 0 || place.page() >= max_sector / page_sectors) return false;
        copies_.put_page(entry.vdisk.get(), place.page(), place.dirty(),
                         &message[sizeof *pages + size_t{i} * page_bytes]);
    }
    return true;
}

bool Mirror::take_release(std::span<const std::byte> message) {
    const auto release = read_struct<wire::Release>(message);
    if (!release || release->up_to.get() > taken_ || message.size() > Link::max_header_bytes) return false;
    size_t offset = sizeof *release;
    do {
        const auto range = read_struct<wire::Range>(message, offset);
        if (!range || range->count.get() > wire::Range::max_count) return false;
        copies_.release(range->vdisk.get(), range->page.get(), range->count.get(), release->up_to.get());
        offset += sizeof *range;
    } while (offset < message.size());
    return true;
}

void Mirror::send_ack() {
    auto ack = wire::make<wire::Ack>(wire::Kind::ack);
    ack.messages.set(taken_);
    link_.send(Link::Topic::mirror, bytes_of(ack), {});
}

}  // namespace svc::cache
