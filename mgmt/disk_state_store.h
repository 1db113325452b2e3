// Stores the SCSI layer's reservations and mode pages from a thread of its own, many to a commit.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/reactor.h"
#include "drivers/scsi/server.h"
#include "mgmt/records.h"

namespace svc::mgmt {

class DiskStateStore final : public scsi::StateStore {
public:
    DiskStateStore(Store& store, Reactor& reactor);
    ~DiskStateStore();

    void save(uint64_t disk_serial, std::vector<std::byte> state, CallbackOf<bool> done) override;

private:
    struct Save {
        DiskState state;
        CallbackOf<bool> done;
    };

    void store_saves();
    bool commit(const std::vector<Save>& saves);

    Store& store_;
    Reactor& reactor_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<Save> waiting_;
    bool stopping_ = false;
    std::thread writer_{[this] { store_saves(); }};
};

}  // namespace svc::mgmt
