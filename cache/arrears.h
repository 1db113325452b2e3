// Reserves space for pages that are dirty already: they were inherited, or their back end was not sparse
// then. Destage goes on meanwhile.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cache/write_back.h"

namespace svc::cache {

class Arrears {
public:
    // `pages` are indices, in order.
    Arrears(const Backing& backing, Quota& quota, std::vector<uint64_t> pages);

    // Stops at the first failure. `done` may run at once, and may destroy this.
    void pay(CallbackOf<Status> done);

private:
    // Neighbouring pages.
    struct Batch {
        BlockIo io;
        std::array<std::byte*, DestageRun::max_pages> frames{};
    };

    Page* dirty_page(uint64_t index) const;
    bool gather(Batch& batch);
    void work(Batch& batch);
    void send(Batch& batch);

    const Backing& backing_;
    Quota& quota_;
    std::vector<uint64_t> pages_;
    size_t next_ = 0;
    std::array<Batch, 16> batches_;
    size_t working_ = 0;
    Status status_ = Status::ok;
    CallbackOf<Status> done_;
};

}  // namespace svc::cache
