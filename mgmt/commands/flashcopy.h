// What the commands for FlashCopy share.
#pragma once

#include "mgmt/commands/progress.h"
#include "mgmt/drafting.h"

namespace svc::mgmt {

inline constexpr Option flash_grain_option{
    "grainsize", "64|256",
    "The KiB that are copied at a time; by default as the vdisks' other mappings have it, or else 256."};
// From that option, or 0.
uint32_t flash_grain_sectors(const Arguments& arguments);

// The mappings that one command prepares, starts or stops.
struct FlashRun {
    std::string name;  // The mapping's or the group's.
    std::vector<uint64_t> maps;
};

// Among the relatives of this vdisk, mapping or group. Drafts object to most changes meanwhile.
bool is_starting_near(const vdisk::Catalog& catalog, uint64_t serial);
// Waits until that is over. Any object may have gone by then, so call it first.
void await_starts(Job& job, uint64_t serial);
// Of mappings that are prepared. Returns once their instant is past, with the cluster's lock dropped.
void start_when_ready(Job& job, const FlashRun& run, bool restore);
// Commits what stops them. A restore needs `force`.
void stop_run(Job& job, const FlashRun& run, bool force);

// Those whose removal waited until older snapshots could do without them. It takes the cluster's lock if it
// finds any.
void retire_discarded_snapshots(Job& job);

std::vector<Command> flash_run_commands();
std::vector<Command> snapshot_commands();
std::vector<Command> flash_listings();

std::vector<Progress> preparations(Job& job, const Followed& followed);
std::vector<Progress> flash_copies(Job& job, const Followed& followed);
std::vector<Progress> cleanings(Job& job, const Followed& followed);

}  // namespace svc::mgmt
