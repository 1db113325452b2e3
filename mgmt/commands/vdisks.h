// What the commands for vdisks and pools share.
#pragma once

#include "mgmt/job.h"

namespace svc::mgmt {

// Erases it and its mappings, and leaves a retiree in its place.
void retire_vdisk(Transaction& transaction, const Configuration& config, const Vdisk& vdisk, bool keep_data);
// Once that is committed: waits until their groups have let go of them, and hands back the mdisks that were
// waiting for that. False if a group is away or slow; the housekeeper then does the rest.
bool await_release(Job& job, const std::vector<Vdisk>& vdisks);

// Has the vdisk's group drain it. The reason why that failed, or else nothing.
std::optional<std::string> drain(Job& job, const Vdisk& vdisk);
// The named vdisk, as it is now that the job has the cluster's lock again. Refuses if it has gone meanwhile.
Vdisk take_again(Job& job, const Vdisk& vdisk);

// What their groups say of the vdisk that a listing names, or of all. Ask before looking at the
// configuration.
std::vector<Report> survey_vdisks(Job& job, const Arguments& arguments, Question::Topic topic);

Reply movevdisk(Job& job, const Arguments& arguments);
Reply rmvdisk(Job& job, const Arguments& arguments);
std::vector<Command> vdisk_listings();

}  // namespace svc::mgmt
