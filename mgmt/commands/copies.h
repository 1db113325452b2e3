// What the commands for volume mirroring and migration share.
#pragma once

#include "mgmt/commands/progress.h"
#include "mgmt/drafting.h"

namespace svc::mgmt {

inline constexpr Option overwrite_image_option{
    "force", "", "Even if the image's mdisk holds a file system or another system's label."};
// Long enough for a failover, and for a back end to give up on its paths.
inline constexpr std::chrono::seconds letting_go_patience{60};

// The one that -copy names, which may be left out if there is only one.
const vdisk::CopyPlan& named_copy(const Vdisk& vdisk, const Arguments& arguments);

using CopySteps = std::function<void(vdisk::Draft&, const vdisk::CopyRequest&)>;
// Takes the unmanaged mdisk of -mdisk for an image of the vdisk, and commits it with what the steps do. They
// are run twice, the first time only to see that they can be.
void commit_with_image(Job& job, const Vdisk& vdisk, const Arguments& arguments, const CopySteps& steps);

// It has given up space that its owner may still write to, and that is not free yet.
bool is_letting_go(const vdisk::Plan& plan);
// Null if no vdisk has a copy with this id.
const Vdisk* vdisk_with_copy(const Configuration& config, uint64_t copy);

// Drains the mdisks of -mdisk that are in use, if -force was given, and takes them all out of the pool.
Reply rmmdisk(Job& job, const Arguments& arguments);
Command migration_listing();

// These follow a new copy by its id; a vdisk's moves by the vdisk; and a removal by the mdisk.
std::vector<Progress> synchronizations(Job& job, const Followed& followed);
std::vector<Progress> migrations(Job& job, const Followed& followed);
std::vector<Progress> evacuations(Job& job, const Followed& followed);

}  // namespace svc::mgmt
