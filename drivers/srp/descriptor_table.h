// The buffer descriptor table machine: where a command's data is. It keeps what came in the command, which
// frees the receive buffer, and fetches the rest of a table from the host a window at a time, so a table of
// any length takes the same memory.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "core/pool.h"
#include "core/state_machine.h"
#include "drivers/rdma/connection.h"
#include "drivers/srp/wire.h"

namespace svc::srp {

class Channel;

inline constexpr uint32_t max_table_entries = 65536;

// Room for descriptors or immediate data. Most commands need none.
struct Spill {
    static constexpr uint32_t capacity = rdma::max_message_bytes / sizeof(rdma::RemoteBuffer);
    Spill() {}  // NOLINT(modernize-use-equals-default): memory that is never used stays untouched.
    std::array<rdma::RemoteBuffer, capacity> entries;
};

struct DescriptorTableTable {
    SVC_MACHINE("srp_descriptor_table", (empty, borrowed, kept, partial, fetch_wait, complete),
                (load_immediate, load_part, load_whole, keep, fetch, got_part, got_rest, release))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            // Immediate data stays in the receive buffer while the command is submitted, and most goes no
            // further.
            {empty, load_immediate, borrowed},
            {borrowed, keep, kept},
            {empty, load_whole, complete},
            {empty, load_part, partial},
            {partial, fetch, fetch_wait},
            {fetch_wait, got_part, partial},
            {fetch_wait, got_rest, complete},
            {borrowed, release, empty},
            {kept, release, empty},
            {partial, release, empty},
            {complete, release, empty},
        });
    }
};

class DescriptorTable {
public:
    // What is wrong with the command's descriptor, or null.
    const char* load(Channel& channel, const Command& command, std::span<const std::byte> message);
    // Copies immediate data that has not been taken yet out of the receive buffer.
    void leave_receive_buffer();
    void release();

    uint32_t total_bytes() const { return total_bytes_; }
    bool is_immediate() const { return machine_.in(State::borrowed) || machine_.in(State::kept); }
    void take_immediate(PageSpan destination);

    // True if a fetch would let more of the next `bytes` move at once.
    bool should_fetch(uint32_t bytes) const {
        return machine_.in(State::partial) && window_bytes_ < bytes && window_.size() < Spill::capacity;
    }
    void fetch(rdma::Dma& dma, CallbackOf<bool> done);
    // Moves as much of `data` into `work` as the known entries cover.
    void take(PageSpan& data, rdma::Work& work);

private:
    using State = DescriptorTableTable::State;
    using Event = DescriptorTableTable::Event;

    void fire(Event event);
    const char* load_direct(std::span<const std::byte> descriptor);
    const char* load_indirect(std::span<const std::byte> descriptor, uint32_t inline_count);
    const char* load_immediate(std::span<const std::byte> message, size_t descriptor_offset);
    std::byte* spill_bytes();
    // False if the table is now known to disagree with its total.
    bool extend_window(uint32_t count);
    void skip(uint32_t bytes);
    void on_fetched(uint32_t count, bool succeeded);

    StateMachine<DescriptorTableTable> machine_;
    Channel* channel_ = nullptr;
    Spill* spill_ = nullptr;
    uint32_t total_bytes_ = 0;
    std::span<const std::byte> immediate_;  // What has not been taken.

    // The known entries that are not used up, the used part of the first, and the bytes that they have left.
    std::span<const rdma::RemoteBuffer> window_;
    uint32_t window_offset_ = 0;
    uint64_t window_bytes_ = 0;

    rdma::RemoteBuffer descriptor_{};  // Of the data if that is direct, else of the table.
    uint32_t known_entries_ = 0;
    uint64_t known_bytes_ = 0;
    bool fetched_ = false;
    std::array<std::byte*, divide_up(sizeof(Spill), page_bytes)> spill_pages_{};
    CallbackOf<bool> fetch_done_;
};

}  // namespace svc::srp
