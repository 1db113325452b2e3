// The options that describe a vdisk's copy, for the commands that make, change or name one.
#pragma once

#include "mgmt/job.h"
#include "vdisk/draft.h"

namespace svc::mgmt {

inline constexpr Option copy_option{"copy", "ID", "Which copy, if the vdisk has two."};
inline constexpr Option sync_rate_option{"syncrate", "N",
                                         "How fast a stale copy catches up: 0 pauses, 1 to 10 are 128 KiB/s, "
                                         "and each further ten, up to 150, double "
                                         "that. A new vdisk has 100."};
inline constexpr Option grain_option{"grainsize", "32|64|128|256",
                                     "The KiB in which a thin copy takes and frees space; by default 256."};
inline constexpr Option migration_rate_option{"rate", "N",
                                              "How fast the data moves: 0 pauses, 1 to 10 are 128 KiB/s, and "
                                              "each further ten, up to 150, double that. By "
                                              "default 100."};
inline constexpr Option warning_option{
    "warning", "N%|SIZE",
    "A thin copy raises an event when it uses this much of its size; 0 for never. A new one has 80%."};
inline constexpr Option easy_tier_option{"easytier", "on|off",
                                         "Accepted for SVC's clients; there is one tier."};

// Adds -rsize, -autoexpand, -grainsize, -warning and -easytier, which `thin_from` reads.
std::vector<Option> with_thin_options(std::vector<Option> options);
// For a vdisk of this size. It is thick unless -rsize was given.
vdisk::Thin thin_from(const Arguments& arguments, uint64_t bytes);
// One that grows as it is written, with the defaults for what was not given.
vdisk::Thin growing_thin(const Arguments& arguments, uint64_t bytes, uint64_t buffer_bytes);

// Of a background copy.
uint32_t rate_from(const Arguments& arguments, std::string_view option, uint32_t otherwise);
// Bytes, from "N%" of `whole_bytes` or from a size in -unit. More than the whole is refused.
uint64_t share_of(const Arguments& arguments, std::string_view option, uint64_t whole_bytes);

// One for each pool, with those of -mdisk that are in it.
std::vector<vdisk::CopyRequest> copy_requests(Job& job, const std::vector<uint64_t>& pools,
                                              const Arguments& arguments, const vdisk::Thin& thin = {});

// Those that users see, by their numbers.
std::vector<const vdisk::CopyPlan*> listed_copies(const Vdisk& vdisk);
// The one that -copy names, or else all of those.
std::vector<const vdisk::CopyPlan*> chosen_copies(const Vdisk& vdisk, const Arguments& arguments,
                                                  std::string_view option = "copy");
// The ids of the thin ones among those, for an option that needs one. Refuses if there is none.
std::vector<uint64_t> thin_copies(const Vdisk& vdisk, const Arguments& arguments, std::string_view option);

}  // namespace svc::mgmt
