// Works out the database with which a blank node becomes the system that a survey has found.
#pragma once

#include "mgmt/configuration.h"
#include "mgmt/rescue/survey.h"

namespace svc::mgmt::rescue {

// Throws Error if a newer svcnode has written any of it, or if no copy is whole.
Configuration configuration_in(const Survey& survey, const Records& records);
// Why the newest copy that was found may not be the newest that was written.
std::vector<std::string> doubts_about(const Survey& survey, const Configuration& config);

struct Rebuilding {
    // `dump_path` names the old node's saved cache, or is empty. Throws Error if that is not the current one.
    Rebuilding(const Survey& survey, std::string its_dump_path);

    Records records;
    Configuration config;  // As it was found.
    std::string dump_path;
    std::vector<std::string> doubts;
    std::map<uint64_t, std::string_view> offline;  // Why a vdisk is to wait for recovervdisk, by its serial.
    std::string cache;                             // What becomes of the writes that were only there.
    std::string unused_cache_path;                 // Of memory that must not be taken up.
};

}  // namespace svc::mgmt::rescue
