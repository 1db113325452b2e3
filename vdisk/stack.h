// One vdisk's layers, as its cache sees them: FlashCopy, the mirror, each copy's maps, and the move that is
// under way. Requests and steps of background work pass a gate. The layers change shape only while that is
// closed and empty, as are the gates of all the vdisks that FlashCopy ties to this one.
#pragma once

#include "vdisk/custody.h"
#include "vdisk/flash_copy.h"
#include "vdisk/relocator.h"

namespace svc::vdisk {

class Estate;

class Stack final : public BlockDevice, public Custody {
public:
    Stack(Estate& estate, Grounds& grounds, const Plan& plan);

    // The catalog has a newer plan. True if the layers must be reshaped for it.
    bool take(const Plan& latest);
    void close() { closed_ = true; }
    bool is_closed() const { return closed_; }
    bool is_idle() const;
    // For all that are tied, in turn: `look_back`, `reshape`, `wire`, `open`.
    void look_back() { was_partial_ = ledger_.is_open() && !is_outdated_ && flash().is_partial(); }
    void reshape();
    void wire(const FlashCopy::Lookup& lookup, std::shared_ptr<FlashGraph> graph);
    void open();
    // Something has changed that its background work, or its findings, may depend on.
    void review();
    // The vdisks to which its layers point, or that point to them.
    const std::set<uint64_t>& ties() const { return ties_; }
    FlashCopy& flash() { return layers_->flash; }
    Mirror& mirror() { return layers_->mirror; }

    std::optional<Findings> findings();
    Facts facts();

    // For remote copy.
    bool is_active() const { return chores_.is_enabled(); }
    Task<Status> drain() { return ask_cache(&Steward::drain, serial_); }
    // Shows it the log of what has been written, from under the cache.
    Task<Status> visit_changes(CallbackOf<IntentLog&> visit);
    // It is among the findings until it is replaced.
    void request(const RemoteRequest& request);

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return traits_.sectors; }
    bool online() const override;
    uint32_t max_atomic_sectors() const override { return traits_.max_atomic_sectors; }
    uint32_t unmap_granularity_sectors() const override;
    bool is_sparse() const override { return traits_.is_sparse; }
    Reserved reserve(uint64_t sector, uint64_t sectors, PageSpan data) override;

    void claim() override;
    void activate() override;
    void deactivate(Callback done) override;
    void yield() override;
    uint64_t revision() const override;
    std::set<uint64_t> family() const override;

private:
    // All that was read from the back end.
    struct Layers {
        explicit Layers(Stack& stack);

        std::optional<Relocator> relocator;
        Mirror mirror;
        FlashCopy flash;
        std::optional<IntentLog> changes;  // Of a replica.
        bool is_trimmed = false;
    };

    // By the latest plan.
    struct Traits {
        bool operator==(const Traits&) const = default;

        uint64_t sectors = 0;
        uint32_t max_atomic_sectors = 0;
        uint32_t grain_sectors = 0;
        uint64_t image_mdisk = 0;
        bool is_sparse = false;
    };

    // Inside the gate, from `enter` until the end of the scope.
    class Pass {
    public:
        explicit Pass(Stack& stack) : stack_(stack) {}
        ~Pass();
        Task<> enter();

    private:
        Stack& stack_;
        bool is_inside_ = false;
    };

    Locator locator();
    void set_traits(const Plan& latest);
    void announce_change();
    void check_rest();
    Task<> serve(BlockIo& io);
    Task<Status> note_change(Range range);
    Task<Status> dispatch(Access access);

    // stack_chores.cpp
    void add_chores();
    template <class Step>
    Task<Nanos> inside(Step step);
    Task<Nanos> move_extents();
    Task<Nanos> tidy_changes();
    Task<Nanos> drain_for_plans();
    Task<Nanos> drop_copy();
    Task<Nanos> trim();
    Task<Nanos> purge();
    Task<Nanos> start_flashes();
    Task<bool> try_start(uint64_t run, const std::set<uint64_t>& sources, const std::set<uint64_t>& targets);
    Task<Status> ask_cache(void (Steward::*call)(uint64_t, Steward::Done), uint64_t vdisk);
    Task<Status> ask_caches(void (Steward::*call)(uint64_t, Steward::Done), const std::set<uint64_t>& vdisks);
    void review_preparation();

    Estate& estate_;
    Grounds& grounds_;
    const uint64_t serial_;
    Plan plan_;  // That which the layers follow.
    Traits traits_;
    Ledger ledger_;
    std::unique_ptr<Layers> layers_;
    std::set<uint64_t> ties_;
    bool was_partial_ = false;  // As its gate last emptied.
    bool is_outdated_ = false;  // Another node may have changed what the layers have read.

    bool closed_ = true;
    uint32_t inside_ = 0;
    WaitChannel opened_;

    Chores chores_;
    Callback deactivated_;
    WaitEntry deactivation_;
    WaitEntry announcement_;
    bool is_prepared_ = false;  // As the cache was told.
    uint32_t starts_ = 0;       // That need it to write through.
    uint32_t failed_starts_ = 0;
    RemoteRequest request_;
};

}  // namespace svc::vdisk
