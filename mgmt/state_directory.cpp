#include "mgmt/state_directory.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "core/error.h"

namespace svc::mgmt {
namespace {

// Each new directory is made stable in its parent, or a power cut could take the database with it.
void make_directory(const std::string& path, mode_t mode) {
    if (::access(path.c_str(), F_OK) == 0) return;
    const std::string parent = path.substr(0, std::max<size_t>(path.rfind('/'), 1));
    make_directory(parent, 0755);
    if (::mkdir(path.c_str(), mode) != 0 && errno != EEXIST)
        throw Error("cannot create {}: {}; set state_dir to a place that this user may write", path,
                    errno_text(errno));
    ::fsync(FileDescriptor(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

}  // namespace

StateDirectory::StateDirectory(std::string path) : path_(std::move(path)) {
    if (path_.size() > 1 && path_.ends_with('/')) path_.pop_back();
    make_directory(path_, 0700);
    lock_.reset(::open((path_ + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!lock_)
        throw Error("cannot use {}: {}; set state_dir to a directory that this user may write", path_,
                    errno_text(errno));
    // A node that was just killed keeps its lock until the kernel has torn its memory down.
    constexpr int tries = 200;
    struct flock whole_file {
        .l_type = F_WRLCK, .l_whence = SEEK_SET
    };
    for (int attempt = 0; attempt < tries; ++attempt, ::usleep(10'000)) {
        if (::fcntl(lock_.get(), F_SETLK, &whole_file) == 0) return;
        if (errno != EAGAIN && errno != EACCES) throw Error("cannot lock {}: {}", path_, errno_text(errno));
    }
    ::fcntl(lock_.get(), F_GETLK, &whole_file);
    throw Error(
        "another svcnode, process {}, is already running on {}; stop it, or give this node a state_dir of "
        "its own",
        whole_file.l_pid, path_);
}

}  // namespace svc::mgmt
