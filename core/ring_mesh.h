// Couriers between reactors on different threads: a single-producer ring for each pair. The jobs of a turn
// are published together at its end, and the kernel is only asked to wake a reactor that sleeps.
#pragma once

#include <memory>
#include <vector>

#include "core/courier.h"
#include "core/reactor.h"

namespace svc {

class RingMesh final : public Mesh {
public:
    // Make it and destroy it while none of the reactors turns.
    explicit RingMesh(const std::vector<Reactor*>& reactors);
    ~RingMesh();

    uint32_t shards() const override { return static_cast<uint32_t>(receivers_.size()); }
    Courier& courier(uint32_t from, uint32_t to) override;

private:
    class Ring;
    class Receiver;

    std::vector<std::unique_ptr<Receiver>> receivers_;
};

}  // namespace svc
