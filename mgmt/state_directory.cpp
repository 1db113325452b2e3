#include "mgmt/state_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>

#include "core/error.h"
#include "core/log.h"
#include "mgmt/text.h"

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

FileDescriptor open_for_owner(const std::string& path) {
    FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!file)
        throw Error("cannot use {}: {}; set state_dir to a directory that this user may write", path,
                    errno_text(errno));
    return file;
}

// 0 if it holds none.
uint64_t number_in(const FileDescriptor& file) {
    std::array<char, 32> text{};
    const ssize_t length = ::pread(file.get(), text.data(), text.size(), 0);
    return length > 0 ? parse_number({text.data(), static_cast<size_t>(length)}).value_or(0) : 0;
}

// Padded, so that one write replaces any number.
bool put_number(const FileDescriptor& file, uint64_t number) {
    const std::string text = fmt::format("{:<20}\n", number);
    return ::pwrite(file.get(), text.data(), text.size(), 0) == static_cast<ssize_t>(text.size());
}

}  // namespace

StateDirectory::StateDirectory(std::string path) : path_(std::move(path)) {
    if (path_.size() > 1 && path_.ends_with('/')) path_.pop_back();
    make_directory(path_, 0700);
    lock();
    count_file_ = open_for_owner(count_path());
    // Before SQLite opens it, which would make a new one and delete the old one's log.
    struct stat status {};
    if (number_in(count_file_) > 0 && (::stat(database().c_str(), &status) != 0 || status.st_size == 0))
        throw Error(
            "{} is missing or empty, but a system has run here; put it back, or move state_dir aside and run "
            "recoversystem",
            database());
}

// The directory itself is locked, because people delete lock files.
void StateDirectory::lock() {
    const FileDescriptor pid_file = open_for_owner(path_ + "/pid");
    lock_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    // A node that was just killed keeps its lock until the kernel has torn its memory down.
    constexpr int tries = 200;
    for (int attempt = 0; attempt < tries; ++attempt, ::usleep(10'000)) {
        if (lock_ && ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) {
            put_number(pid_file, static_cast<uint64_t>(::getpid()));
            return;
        }
        if (errno != EWOULDBLOCK) throw Error("cannot lock {}: {}", path_, errno_text(errno));
    }
    const uint64_t pid = number_in(pid_file);
    throw Error(
        "another svcnode{} is already running on {}; stop it, or give this node a state_dir of its own",
        pid != 0 ? fmt::format(", process {},", pid) : "", path_);
}

void StateDirectory::note_changes(uint64_t count) const {
    if (!put_number(count_file_, count)) log::warning("cannot write {}: {}", count_path(), errno_text(errno));
}

void StateDirectory::check_changes(uint64_t count) const {
    if (const uint64_t made = number_in(count_file_); count < made)
        throw Error(
            "{0} lacks the last {1} changes made here, so vdisks may not be where it says; put the current "
            "one "
            "back, with its {0}-wal, or move state_dir aside and run recoversystem",
            database(), made - count);
}

}  // namespace svc::mgmt
