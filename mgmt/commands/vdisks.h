// What the commands for vdisks and pools share.
#pragma once

#include "mgmt/job.h"
#include "vdisk/draft.h"

namespace svc::mgmt {

// Refuses a size that is too large, or not whole blocks.
void check_size(uint64_t bytes, uint64_t added_bytes, uint32_t block_bytes);

// Once they have retired: waits until their groups have let go of them, and hands back the mdisks that were
// waiting for that. False if a group is away or slow; the housekeeper then does the rest.
bool await_release(Job& job, const std::vector<Vdisk>& vdisks);

// Has the vdisk's group drain it. The reason why that failed, or else nothing.
std::optional<std::string> drain(Job& job, const Vdisk& vdisk);
// The named vdisk, as it is now that the job has the cluster's lock again. Refuses if it has gone meanwhile.
Vdisk take_again(Job& job, const Vdisk& vdisk);

// What their groups say of the vdisk that a listing names, or of all. Ask before looking at the
// configuration.
std::vector<Report> survey_vdisks(Job& job, const Arguments& arguments, Question::Topic topic);
// The same, for what their owners say of their state.
std::map<uint64_t, VdiskFacts> facts_for_listing(Job& job, const Arguments& arguments);

struct CopySpace {
    uint64_t used = 0;  // By its data; 0 for a thin copy that no node serves.
    uint64_t real = 0;  // Of its pool.
};
CopySpace space_of(const vdisk::CopyPlan& copy, const VdiskFacts& facts);
// The fields from `copy_id` on, as lsvdisk has them for each copy.
void add_copy_details(Row& row, const Job& job, const Vdisk& vdisk, const vdisk::CopyPlan& copy,
                      const VdiskFacts& facts);

// Its warning levels grow along.
void expand_to(vdisk::Draft& draft, const Vdisk& vdisk, uint64_t sectors,
               const std::vector<uint64_t>& mdisks);

// Each does nothing unless its option was given.
void apply_weight(Vdisk& vdisk, const Arguments& arguments);
void apply_sync_rate(vdisk::Plan& plan, const Arguments& arguments);

Reply chvdisk(Job& job, const Arguments& arguments);
Reply recovervdisk(Job& job, const Arguments& arguments);
Reply expandvdisksize(Job& job, const Arguments& arguments);
Reply shrinkvdisksize(Job& job, const Arguments& arguments);
Reply movevdisk(Job& job, const Arguments& arguments);
Reply rmvdisk(Job& job, const Arguments& arguments);
std::vector<Command> vdisk_listings();
std::vector<Command> extent_listings();

}  // namespace svc::mgmt
