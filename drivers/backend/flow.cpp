#include "drivers/backend/flow.h"

#include <algorithm>
#include <utility>

namespace svc::backend {

bool Flow::continues_stream() const {
    return !queue.empty() && queue.front().sector + queue.front().progress.position == stream_end;
}

// If all that a host has outstanding became one command, it would use one path, and leave the disk idle while
// the host sends more.
uint64_t Flow::merge_limit(uint64_t sectors) const {
    constexpr uint64_t always_worth_it = (128 << 10) / sector_bytes;
    constexpr uint64_t commands_wanted = 8;
    const uint64_t queued = std::min(queued_span(), commands_wanted * max_io_sectors);
    return std::max(always_worth_it, (bytes_in_flight / sector_bytes + sectors + queued) / commands_wanted);
}

Owner::Owner() {
    for (uint32_t actuator = 0; actuator < max_actuators; ++actuator) {
        flows[actuator].owner = this;
        flows[actuator].actuator = actuator;
    }
}

void FlowHeap::insert(Flow& flow) {
    flow.key_ = flow.owner->service;
    flow.left_ = flow.right_ = nullptr;
    join(&root_, root_, &flow);
}

void FlowHeap::remove(Flow& flow) { join(flow.slot_, flow.left_, flow.right_); }

Flow* FlowHeap::fairest() {
    while (root_ && root_->key_ < root_->owner->service) {
        Flow& served_since = *root_;
        remove(served_since);
        insert(served_since);
    }
    return root_;
}

void FlowHeap::join(Flow** slot, Flow* one, Flow* other) {
    while (one && other) {
        if (other->key_ < one->key_) std::swap(one, other);
        *slot = one;
        one->slot_ = slot;
        slot = &one->left_;
        if (one->left_) one->left_->slot_ = &one->right_;
        one = std::exchange(one->right_, one->left_);
    }
    *slot = one ? one : other;
    if (*slot) (*slot)->slot_ = slot;
}

}  // namespace svc::backend
