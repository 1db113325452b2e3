// A disk of the kernel's SCSI layer, which is how Fibre Channel and SAS LUNs appear. Data goes through
// io_uring and all else through SG_IO. The block layer reports only an errno, so a request that fails there
// is sent once more through SG_IO, for the sense data.
#pragma once

#include "drivers/backend/local_path.h"
#include "drivers/backend/scsi_path.h"

namespace svc::backend {

class KernelScsiPath final : public ScsiPath {
public:
    KernelScsiPath(Shard& shard, Ring& ring, Workers& workers, const Timeouts& timeouts, std::string name);

    Task<Outcome> open() override { return block_.open(); }
    void close() override { block_.close(); }
    Task<> release() override { return block_.release(); }
    Task<Outcome> identify(DiskInfo& info) override;
    Task<Outcome> check() override;
    Task<Outcome> claim() override;
    void submit(Command& command) override;
    Task<Outcome> reset() override;
    std::vector<std::string> links() const override { return block_.links(); }

private:
    void execute(ScsiRequest& request) override;
    void on_block_answer(Command& command);

    Workers& workers_;
    LocalPath block_;
};

}  // namespace svc::backend
