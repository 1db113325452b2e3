#include "mgmt/group/messages.h"

#include <algorithm>

#include "core/endian.h"

namespace svc::group {
namespace {

struct Header {
    uint8_t kind;
    uint8_t ups;
    Le32 capacity;
    Le64 subject;
    Le64 value;
};
static_assert(sizeof(Header) + Message::max_tail_bytes <= Link::max_header_bytes);

}  // namespace

std::optional<Message> Message::parse(std::span<const std::byte> bytes) {
    const std::optional<Header> header = read_struct<Header>(bytes);
    if (!header || header->kind > static_cast<uint8_t>(Kind::stored)) return std::nullopt;
    return Message{.kind = static_cast<Kind>(header->kind),
                   .subject = header->subject.get(),
                   .value = header->value.get(),
                   .capacity = header->capacity.get(),
                   .ups = header->ups != 0,
                   .tail = bytes.subspan(sizeof(Header))};
}

void Message::send(Link& link) const {
    ASSERT(tail.size() <= max_tail_bytes);
    Header header{.kind = static_cast<uint8_t>(kind), .ups = ups};
    header.capacity.set(capacity);
    header.subject.set(subject);
    header.value.set(value);
    std::array<std::byte, Link::max_header_bytes> bytes;
    std::ranges::copy(tail, std::ranges::copy(bytes_of(header), bytes.begin()).out);
    link.send(kind <= Kind::lease_grant ? Link::Topic::leases : Link::Topic::group,
              std::span(bytes).first(sizeof header + tail.size()), {});
}

void send_unsettled(Link& link, std::span<const uint64_t> mdisks) {
    while (!mdisks.empty()) {
        std::vector<Le64> part(std::min(mdisks.size(), Message::max_tail_bytes / sizeof(Le64)));
        for (size_t i = 0; i < part.size(); ++i) part[i].set(mdisks[i]);
        Message{.kind = Message::Kind::unsettled, .tail = std::as_bytes(std::span(part))}.send(link);
        mdisks = mdisks.subspan(part.size());
    }
}

std::vector<uint64_t> unsettled_in(const Message& message) {
    std::vector<uint64_t> mdisks;
    while (const auto serial = read_struct<Le64>(message.tail, mdisks.size() * sizeof(Le64)))
        mdisks.push_back(serial->get());
    return mdisks;
}

}  // namespace svc::group
