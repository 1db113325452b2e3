// What SCSI paths have in common, whichever transport carries their commands.
#pragma once

#include <optional>

#include "drivers/backend/path.h"
#include "drivers/backend/types.h"

namespace svc::backend {

class ScsiPath : public Path {
public:
    ScsiPath(Shard& shard, const Timeouts& timeouts)
        : shard_(shard), timeouts_(timeouts), lane_(shard.run_queue(), lane_width) {}

    Task<Outcome> identify(DiskInfo& info) override;
    Task<Outcome> check() override;
    void submit(Command& command) override;
    Task<Outcome> flush() override;
    Task<Outcome> read_keys(std::vector<uint64_t>& keys) override;
    Task<Outcome> reserve(ReserveAction action, uint64_t key, uint64_t action_key) override;
    Task<Outcome> activate() override;
    Task<Outcome> poke() override;

protected:
    using Bytes = std::vector<uint8_t>;

    // Sets `outcome` and `residual`, and runs `done` from the run queue.
    virtual void execute(ScsiRequest& request) = 0;
    // `attention` if it is not the one that `identify` found.
    Task<Outcome> check_identity();
    bool is_tgt() const { return is_tgt_; }
    bool has_alua() const { return port_group_.has_value(); }

    Shard& shard_;
    const Timeouts timeouts_;

private:
    static constexpr uint32_t lane_width = 1 << 16;

    // One command for our own ends, with a deadline. `data` is cut to what the disk returned.
    Task<Outcome> ask_once(ScsiRequest::Cdb cdb, Bytes& data, bool sends_data);
    // The same, again and again while the disk is busy or has attentions to report.
    Task<Outcome> ask(ScsiRequest::Cdb cdb, Bytes& data, bool sends_data = false);
    // For what a disk need not support: `data` is then empty, and the outcome good.
    Task<Outcome> ask_if_supported(ScsiRequest::Cdb cdb, Bytes& data);
    Task<Outcome> read_page(uint8_t code, Bytes& page);
    Task<Outcome> read_identity(DiskInfo& info);
    Task<Outcome> read_access(Access& access);
    Task<Outcome> read_capacity(DiskInfo& info);
    Task<Outcome> read_limits(DiskInfo& info);
    Task<Outcome> read_cache_mode();

    void prepare(Command& command) const;
    uint32_t width_of(const Command& command) const;
    // Why a request that changes the disk or its reservations must not be sent now, if it must not.
    Outcome objection(const ScsiRequest& request) const;
    void start(ScsiRequest& request);
    void on_executed(Command& command);

    // tgt lets UNMAP and WRITE SAME through from a login that has been preempted, but does refuse the next
    // command with a unit attention. So there each of them takes the whole lane, and is sure to be that
    // command, unless another has already had the attention.
    WaitChannel lane_;
    bool is_tgt_ = false;
    bool attention_taken_ = false;  // Since `identify`.

    std::string identity_;
    Bytes pages_;  // The VPD pages that it has.
    std::optional<uint16_t> port_group_;
    bool explicit_alua_ = false;
    Access access_ = Access::optimized;
    uint32_t block_sectors_ = 1;
    bool has_fua_ = false;
    bool has_write_cache_ = true;
};

}  // namespace svc::backend
