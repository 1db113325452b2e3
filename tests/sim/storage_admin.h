// The commands that give vdisks their layers. They come at random, so many are refused.
#pragma once

#include "tests/sim/management.h"

namespace svc::sim {

class StorageAdmin {
public:
    explicit StorageAdmin(Site& site);

    // One of the kinds that this seed has drawn.
    void give_command();
    // Makes a vdisk with any layers that this seed has. 0 if it is refused.
    uint64_t create(uint64_t sectors);
    uint64_t create(uint64_t sectors, const std::vector<vdisk::CopyRequest>& copies);
    // Adds the mapping, and gives its family one preferred node. 0 if it is refused.
    uint64_t add_flash(vdisk::FlashPlan flash);
    // With its group.
    bool start(uint64_t map, bool restore = false);

    // Gives all work the space and the rate to finish.
    void clear_the_way();
    // Some work that is under way, or space that is held for no reason; or nothing.
    std::string unfinished();

private:
    using Command = void (StorageAdmin::*)();
    using Filter = std::function<bool(const vdisk::Plan&)>;
    using PlanSteps = std::function<void(vdisk::Draft&, const vdisk::Plan&)>;
    using FlashSteps = std::function<void(vdisk::Draft&, const vdisk::FlashPlan&)>;

    // Each prefers one that passes the filter.
    const vdisk::Plan& pick_vdisk(const Filter& filter) const;
    const vdisk::FlashPlan* pick_flash(const std::function<bool(const vdisk::FlashPlan&)>& filter) const;
    void change_vdisk(const char* what, const Filter& filter, const PlanSteps& steps);
    void change_flash(const char* what, const vdisk::FlashPlan* flash, const FlashSteps& steps);
    vdisk::CopyRequest draw_copy(uint64_t pool) const;
    uint64_t other_pool(uint64_t pool) const;
    uint64_t free_image() const;
    void fill_image(uint64_t mdisk, uint64_t vdisk, uint64_t sectors);
    static uint32_t draw_rate();
    void end_emptying();

    // storage_admin_vdisks.cpp
    void create_another();
    void remove();
    void expand();
    void shrink();
    void change_thin();
    void add_space();
    void add_copy();
    void drop_copy();
    void split_copy();
    void convert();
    void change_rates();
    void migrate();
    void move_extents();
    void empty_mdisk();
    void pause_migration();
    void cancel_migration();

    // storage_admin_flashes.cpp
    vdisk::FlashPlan draw_flash(uint64_t source, uint64_t target) const;
    uint64_t pick_target(uint64_t source);
    void start_soon(uint64_t map, bool restore);
    void copy_once();
    void copy_many();
    void copy_group();
    void restore();
    void start_again();
    void stop_flash();
    void change_flash_rate();
    void remove_flash();

    Site& site_;
    Management& management_;
    std::vector<Command> chosen_;
    bool mirrors_ = false;
    bool ended_ = false;
};

}  // namespace svc::sim
