// The shard's io_uring. What is queued during a turn goes to the kernel in one call at its end.
#pragma once

#include <liburing.h>

#include <optional>

#include "core/reactor.h"
#include "drivers/backend/command.h"

namespace svc::backend {

class Ring final : private Poller {
public:
    explicit Ring(Reactor& reactor);
    ~Ring() override;

    // `prepare` fills in an entry. The descriptor that it names must stay open until `request.done`.
    template <class Prepare>
    void queue(RingRequest& request, Prepare prepare) {
        io_uring_sqe& entry = next_entry();
        prepare(&entry);
        io_uring_sqe_set_data(&entry, &request);
    }

    // The kernel then keeps the file open until the last request has ended, even after a kill. Throws Error.
    void keep_open(int descriptor);

private:
    bool poll() override;
    io_uring_sqe& next_entry();
    void flush();

    Shard& shard_;
    io_uring ring_{};
    std::optional<Watch> watch_;
    WaitEntry flush_entry_;
};

}  // namespace svc::backend
