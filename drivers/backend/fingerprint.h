// An mdisk's fingerprint, as it is stored. That of an image is a list of lines: the paths by which it was
// imported and, for a file or device imported in a cluster, "=" and the disk's own fingerprint.
#pragma once

#include <string>
#include <string_view>

#include "drivers/backend/types.h"

namespace svc::backend {

inline constexpr std::string_view birth_mark = " born ";
inline constexpr std::string_view image_mark = "\n=";

// What `DiskInfo::fingerprint` was, if the record tells.
inline std::string fingerprint_of(const MdiskRecord& record) {
    if (record.mode != MdiskMode::image) return record.fingerprint;
    const size_t mark = record.fingerprint.find(image_mark);
    if (mark == std::string::npos) return {};
    const size_t begin = mark + image_mark.size();
    return record.fingerprint.substr(begin, record.fingerprint.find('\n', begin) - begin);
}

// An inode's number alone is unique only in its own file system.
inline bool names_one_file(std::string_view fingerprint) {
    return fingerprint.starts_with("inode ") && fingerprint.find(birth_mark) != std::string_view::npos;
}

// Clients of one file server agree on an inode's number, but only some kernels are told when it was born.
inline bool agree_across_machines(std::string_view one, std::string_view other) {
    const auto number = [](std::string_view whole) { return whole.substr(0, whole.find(birth_mark)); };
    return names_one_file(one) != names_one_file(other) ? number(one) == number(other) : one == other;
}

}  // namespace svc::backend
