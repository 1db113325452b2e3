// Carries out one `Move`, in the place of the mdisk that the units are leaving. It copies them in order, and
// writes behind its cursor go to both places. The `switched` mark makes the new place the only one; until
// then the old one is whole, so a crash only begins the move again.
#pragma once

#include "vdisk/chore.h"
#include "vdisk/ledger.h"

namespace svc::vdisk {

class Relocator final : public BlockDevice {
public:
    Relocator(Grounds& grounds, Ledger& ledger, uint64_t vdisk, const Move& move);

    uint64_t id() const { return id_; }
    bool is_switched() const { return ledger_.marks().has(id_, mark::switched); }
    bool has_given_up() const { return has_given_up_; }
    uint32_t progress() const {
        return is_switched() ? 100 : static_cast<uint32_t>((cursor_ - range_.begin) * 100 / range_.size());
    }
    Task<Nanos> step(Pace pace);

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return from_.sectors(); }
    bool online() const override { return from_.online() && (!is_switched() || to_.online()); }

private:
    Access moved(const Access& access) const { return access.at(access.begin - range_.begin + destination_); }
    Task<> serve(BlockIo& io);
    Task<Status> write(Access access);

    Grounds& grounds_;
    Ledger& ledger_;
    uint64_t vdisk_;
    uint64_t id_;
    MdiskProxy& from_;
    MdiskProxy& to_;
    Range range_;  // This, the cursor and the lock are in sectors of `from_`.
    uint64_t destination_;
    uint64_t cursor_;
    RangeLock lock_;
    bool has_given_up_ = false;
};

}  // namespace svc::vdisk
