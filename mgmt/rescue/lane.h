// Writes this node's lane on one mdisk. It belongs to the first shard.
#pragma once

#include "core/block_device.h"
#include "core/task.h"
#include "mgmt/rescue/scribe.h"

namespace svc::mgmt::rescue {

class Lane : public std::enable_shared_from_this<Lane> {
public:
    class Keeper {
    public:
        // The fields that all of this node's frames share.
        virtual Tag new_tag() = 0;
        virtual void want_snapshot() = 0;
        // False if that head, of any lane, forbids this node to write.
        virtual bool tolerates(const Tag& head) = 0;
        virtual void on_progress(Lane& lane) = 0;

    protected:
        ~Keeper() = default;
    };

    Lane(Shard& shard, Keeper& keeper, BlockDevice& device, uint64_t mdisk, Area area)
        : shard_(shard), keeper_(keeper), device_(device), mdisk_(mdisk), area_(area) {}

    // It writes only while it is chosen, and begins each time with a snapshot.
    void set_chosen(bool chosen);
    // For good. It keeps itself alive until its request is back.
    void close();
    void take(const Instalment& instalment);
    // Shows that the node is alive, once it has made sure that the lane is still its own.
    void beat() { start(beat_due_); }
    void refresh_head() { start(head_due_); }
    // Goes on after a failure, if it is time to.
    void resume();
    // The wait so far was not the mdisk's fault.
    void excuse() { request_began_ = shard_.now(); }

    uint64_t mdisk() const { return mdisk_; }
    const Area& area() const { return area_; }
    bool is_chosen() const { return chosen_; }
    bool is_busy() const { return running_; }
    bool is_late() const;
    // It has been written since it was chosen.
    bool has_copy() const { return chosen_ && opened_ && (used_pages_ > 0 || overflowed_); }
    bool is_overflowed() const { return overflowed_; }
    // Why it cannot be written although its mdisk is online; else empty.
    const std::string& fault() const { return fault_; }
    // A recovery would find this state here, or learn that it is missing.
    uint64_t saved_ticket() const { return saved_.ticket; }
    uint64_t snapshot_bytes() const { return snapshot_bytes_; }

private:
    void start(bool& due);
    Detached run(std::shared_ptr<Lane> keep_alive);
    bool has_work();
    Task<Status> step();
    Task<Status> check_heads();
    Task<Status> read_heads(std::array<Tag, lanes>& heads);
    Task<Status> read_newer_snapshot(Tag& newer);
    Task<Status> read_tag(uint64_t address, Tag& found);
    Task<Status> write_snapshot();
    Task<Status> append();
    Task<Status> write_head(Position position);
    Tag tag(Tag::Kind kind, Position position);
    Task<Status> transfer(Operation operation, uint64_t address, std::string& bytes);
    void forget();

    Shard& shard_;
    Keeper& keeper_;
    BlockDevice& device_;
    const uint64_t mdisk_;
    const Area area_;

    bool chosen_ = false;
    bool closed_ = false;
    bool running_ = false;
    bool beat_due_ = false;
    bool head_due_ = false;
    Nanos request_began_ = 0;
    Nanos retry_at_ = 0;
    std::string fault_;

    // What is on the mdisk.
    bool opened_ = false;  // The head has been read.
    uint32_t slot_ = 0;
    uint64_t snapshot_id_ = 0;
    uint64_t used_pages_ = 0;
    uint64_t snapshot_bytes_ = 0;
    uint64_t beats_ = 0;
    bool overflowed_ = false;
    Nanos refit_at_ = 0;  // When to see again whether the snapshot fits.
    Milestone saved_;

    // What is to go there.
    bool awaits_snapshot_ = false;
    bool following_ = false;  // `snapshot_` or the slot, with `unwritten_`, makes `latest_`.
    Instalment snapshot_;
    std::string unwritten_;
    Milestone latest_;
};

}  // namespace svc::mgmt::rescue
