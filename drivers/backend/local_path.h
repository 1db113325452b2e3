// A file or block device, through io_uring. Where there is a volatile cache, a write is held until an
// fdatasync that began after it has ended; one serves all the writes that were waiting.
//
// A file in RAM is copied to and from on the spot. There is no device to wait for, yet io_uring would hand
// each request to a thread, which competes with the shard for its core.
#pragma once

#include <memory>

#include "drivers/backend/local_disk.h"
#include "drivers/backend/ring.h"
#include "drivers/backend/workers.h"

namespace svc::backend {

class LocalPath final : public Path {
public:
    LocalPath(Shard& shard, Ring& ring, Workers& workers, std::string name, std::optional<Sharer> sharer = {})
        : shard_(shard), ring_(ring), workers_(workers), name_(std::move(name)), sharer_(sharer) {}

    Task<Outcome> open() override;
    void close() override { closed_ = true; }
    Task<> release() override;
    Task<Outcome> identify(DiskInfo& info) override;
    Task<Outcome> check() override;
    Task<Outcome> claim() override;
    void submit(Command& command) override;
    Task<Outcome> flush() override;
    Task<Outcome> outlast(uint32_t node) override;
    std::vector<std::string> links() const override {
        return disk_ ? disk_->links : std::vector<std::string>{};
    }

    // Null while it is closed. Whoever holds it keeps its descriptor open.
    std::shared_ptr<const LocalDisk> disk() const { return closed_ ? nullptr : disk_; }

    bool uses_fua = false;  // Each write is made stable by itself.

private:
    int descriptor() const { return claim_.writable ? claim_.writable.get() : disk_->descriptor.get(); }
    bool copy(const Command& command) const;
    void send(Command& command);
    void on_result(Command& command, int result);
    void start_sync();
    void on_synced(int result);
    void finish(Command& command, const Outcome& outcome);

    Shard& shard_;
    Ring& ring_;
    Workers& workers_;
    const std::string name_;
    const std::optional<Sharer> sharer_;
    std::shared_ptr<LocalDisk> disk_;
    Claim claim_;
    uint64_t sectors_ = 0;
    bool closed_ = true;
    uint32_t holes_ = 0;  // Zeroings and discards in flight.

    List<Command> unsynced_;
    List<Command> syncing_;
    RingRequest sync_;
    WaitEntry sync_entry_;
    uint64_t sync_failures_ = 0;
    Outcome sync_failure_;
};

}  // namespace svc::backend
