#include "mgmt/rescue/backup_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "core/error.h"
#include "mgmt/files.h"

namespace svc::mgmt::rescue {
namespace {

// Up to that many of its first bytes.
std::string start_of_file(const std::string& path, uint64_t most) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) throw Error("cannot read {}: {}", path, errno_text(errno));
    if (!S_ISREG(status.st_mode)) throw Error("{} is not a file; give the name of one", path);
    std::string bytes(std::min<uint64_t>(most, status.st_size), '\0');
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(bytes.size())))
        throw Error("cannot read {}: {}", path, errno_text(errno));
    return bytes;
}

}  // namespace

Backup read_backup(const std::string& path) {
    const Tag tag = Tag::parse(start_of_file(path, Tag::bytes));
    if (tag.condition == Tag::Condition::too_new)
        throw Error("{} was written by a newer svcnode; run that one", path);
    if (tag.condition != Tag::Condition::damaged && !tag.is(Tag::Kind::file))
        throw Error("{} is not a backup; give a file that backupconfig has written", path);
    if (tag.is(Tag::Kind::file)) {
        const std::string payload = start_of_file(path, Tag::bytes + tag.payload_bytes).substr(Tag::bytes);
        if (tag.describes(payload)) return {tag, unpack(payload)};
    }
    throw Error("{} is damaged or cut short; use another backup, or only the mdisks", path);
}

void write_backup(const std::string& path, std::string_view frame) {
    if (::access(path.c_str(), F_OK) == 0) {
        const std::string start = start_of_file(path, Tag::bytes);
        if (!start.empty() && Tag::parse(start).condition == Tag::Condition::blank)
            throw Error("{} exists and is not a backup; choose another name", path);
    }
    try {
        replace_private_file(path, frame);
    } catch (const Error& error) {
        throw Error("{}; choose a place that the node's user may write", error.what());
    }
}

}  // namespace svc::mgmt::rescue
