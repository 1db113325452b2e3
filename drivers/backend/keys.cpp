#include "drivers/backend/keys.h"

#include <array>

#include "core/crc32c.h"
#include "core/endian.h"
#include "core/error.h"

namespace svc::backend {
namespace {

// Whether two tags are equal depends only on the bits in which the ids differ. Among eight consecutive ids
// those are few enough that a test tries them all.
uint32_t tag_of(uint64_t system_id, uint64_t node_id) {
    std::array<Le64, 2> ids{};
    ids[0].set(system_id);
    ids[1].set(node_id);
    return (crc32c(bytes_of(ids)) | 0x80'0000) & 0xff'ffff;
}

uint64_t prefix_of(uint32_t tag, uint64_t mdisk) { return uint64_t{tag} << 16 | (mdisk & 0xffff); }

}  // namespace

Keys::Keys(uint64_t system_id, uint64_t node_id, bool clustered) : system_id_(system_id) {
    if (!clustered) {
        tags_ = {tag_of(system_id, node_id)};
        return;
    }
    for (uint32_t node = 1; node <= max_nodes; ++node) tags_.push_back(tag_of(system_id, system_id + node));
    self_ = node_number(node_id);
}

uint32_t Keys::node_number(uint64_t node_id) const {
    const uint64_t number = node_id - system_id_;
    if (number < 1 || number > tags_.size())
        throw Error("{:016X} is not a node of system {:016X}", node_id, system_id_);
    return static_cast<uint32_t>(number);
}

uint64_t Keys::make(uint64_t mdisk, uint64_t login) const {
    return prefix_of(tags_[self_ - 1], mdisk) << 24 | (login & 0xff'ffff);
}

uint32_t Keys::maker(uint64_t key, uint64_t mdisk) const {
    for (uint32_t node = 1; node <= tags_.size(); ++node)
        if (key >> 24 == prefix_of(tags_[node - 1], mdisk)) return node;
    return 0;
}

}  // namespace svc::backend
