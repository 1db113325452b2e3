// The parts of the command table, one to a file, and what those files share.
#pragma once

#include "mgmt/command.h"
#include "mgmt/registry.h"

namespace svc::mgmt {

Subject system_commands();
Subject node_commands();
Subject mdisk_commands();
Subject pool_commands();
Subject vdisk_commands();
Subject host_commands();
Subject host_cluster_commands();
Subject mapping_commands();
Subject flashcopy_commands();
Subject mirror_commands();
Subject migration_commands();
Subject partnership_commands();
Subject remote_copy_commands();
Subject throttle_commands();
Subject statistics_commands();
Subject progress_commands();
Subject health_commands();
Subject diagnosis_commands();
Subject rescue_commands();
Subject user_commands();
Subject security_commands();
Subject absent_feature_commands();

inline std::string io_group_name(uint32_t io_group) { return "io_grp" + std::to_string(io_group); }

// The objects that a listing is about: the one that it names, or all.
template <class T>
std::vector<const T*> chosen(const Registry<T>& registry, const Arguments& arguments) {
    if (arguments.operand()) return {&registry.named(arguments.object(), Code::no_such_object)};
    std::vector<const T*> objects;
    objects.reserve(registry.size());
    for (const auto& [id, object] : registry.by_id()) objects.push_back(&object);
    return objects;
}

inline bool wants_details(const Arguments& arguments) {
    return arguments.operand() && !arguments.has("filtervalue");
}

inline Reply listing(const Arguments& arguments, std::vector<Row> rows) {
    return wants_details(arguments) ? Reply::details(std::move(rows)) : Reply::list(std::move(rows));
}

// The fields that point to another object, which are empty if there is none.
inline std::string id_text(const Object* object) {
    return object != nullptr ? std::to_string(object->id) : "";
}
inline std::string name_text(const Object* object) { return object != nullptr ? object->name : ""; }

}  // namespace svc::mgmt
