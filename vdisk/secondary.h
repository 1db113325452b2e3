// The secondary's end of one session. It takes writes only once it has kept its last consistent image, gives
// that up only when the update is whole and stable, and ends at the first fault.
#pragma once

#include "vdisk/exchange.h"

namespace svc::vdisk {

class Secondary : public std::enable_shared_from_this<Secondary> {
public:
    Secondary(Exchange& exchange, Wire& wire, const remote::Header& open);

    uint64_t id() const { return id_; }
    const Wire* wire() const { return wire_; }
    // Whether the partner may have a session for these. If not, it has been told.
    bool admit(std::span<const std::byte> members);
    void on_message(const remote::Header& header, std::span<const std::byte> data);
    // Its plans have changed.
    void review();
    void end(remote::Outcome outcome);

private:
    remote::Outcome fitness(uint64_t vdisk) const;
    bool is_sound(const remote::Header& header, size_t data_bytes) const;
    void send(remote::Kind kind, uint64_t request, remote::Outcome outcome, std::span<const std::byte> data);
    Task<> serve(std::shared_ptr<Secondary> self, remote::Header header, Parcel parcel);
    Task<Status> perform(const remote::Header& header, Parcel& parcel, std::vector<std::byte>& reply);
    Task<Status> list_changes(uint64_t vdisk, Range range, std::vector<std::byte>& reply);
    Task<Status> digest(Front& front, Range range, std::vector<std::byte>& reply);
    Task<Status> freeze();
    Task<Status> commit(int64_t freeze_time);
    Task<bool> await_grant(RemoteRequest request);
    Task<Status> mark_round(bool begins);

    Exchange& exchange_;
    Wire* wire_;  // Null once it is over.
    uint64_t id_;
    uint64_t set_;
    uint64_t partner_;
    std::vector<uint64_t> vdisks_;   // In this system's order.
    std::vector<uint64_t> members_;  // In the primary's.
    std::vector<uint64_t> sectors_;  // The primary's sizes.
    uint64_t ticket_ = 0;            // Its freeze has been granted with this.
    bool is_asking_ = false;
    WaitChannel reviewed_;
};

}  // namespace svc::vdisk
