#include "mgmt/rescue/backup_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "core/error.h"
#include "core/file_descriptor.h"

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

bool sync_parent(const std::string& path) {
    const std::string parent = std::filesystem::path(path).parent_path();
    const FileDescriptor directory(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return directory && ::fsync(directory.get()) == 0;
}

bool write_whole(int file, std::string_view bytes) {
    for (ssize_t written = 0; !bytes.empty(); bytes.remove_prefix(static_cast<size_t>(written)))
        if ((written = ::write(file, bytes.data(), bytes.size())) < 0) return false;
    return ::fsync(file) == 0;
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
    std::string partial = path + ".XXXXXX";
    const FileDescriptor file(::mkostemp(partial.data(), O_CLOEXEC));
    if (file && write_whole(file.get(), frame) && ::rename(partial.c_str(), path.c_str()) == 0 &&
        sync_parent(path))
        return;
    const int cause = errno;
    if (file) ::unlink(partial.c_str());
    throw Error("cannot write {}: {}; choose a place that the node's user may write", path,
                errno_text(cause));
}

void remove_backup(const std::string& path) {
    if (::unlink(path.c_str()) != 0 || !sync_parent(path))
        throw Error("cannot remove {}: {}", path, errno_text(errno));
}

}  // namespace svc::mgmt::rescue
