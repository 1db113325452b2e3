// How one shard has another do something. There is one courier for each direction between two shards, and
// only the sending shard calls it.
#pragma once

#include <cstdint>
#include <functional>

#include "core/callback.h"

namespace svc {

class Courier {
public:
    // Jobs run in their order, never inside this call, and see all that the sender wrote before it. It takes
    // no lock and never waits. It allocates only when more jobs are under way than ever before.
    virtual void send(Callback job) = 0;
    // For what is rare and carries more than a Callback holds. It keeps the same order.
    void send_large(std::function<void()> job);

protected:
    ~Courier() = default;
};

// The couriers between a node's shards, which are numbered from 0. A shard has one to itself too.
class Mesh {
public:
    // For any thread.
    virtual uint32_t shards() const = 0;
    virtual Courier& courier(uint32_t from, uint32_t to) = 0;

protected:
    ~Mesh() = default;
};

}  // namespace svc
