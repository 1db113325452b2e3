#include "drivers/backend/local_disk.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <filesystem>
#include <fstream>

namespace svc::backend {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t max_hole_sectors = (256 << 20) / sector_bytes;
constexpr int claim_attempts = 100;
constexpr useconds_t claim_pause_us = 20'000;

fs::path sysfs_folder(dev_t device) {
    return fmt::format("/sys/dev/block/{}:{}", major(device), minor(device));
}

std::string first_line(const fs::path& file) {
    std::string line;
    std::ifstream stream(file);
    std::getline(stream, line);
    line.erase(line.find_last_not_of(' ') + 1);
    return line;
}

// Also through partitions, and through a multipath map or volume that is built on a vdisk.
bool rests_on_vdisk(const fs::path& folder) {
    if (first_line(folder / "device/vendor") == "SVCNODE") return true;
    if (!first_line(folder / "partition").empty()) return rests_on_vdisk(folder / "..");
    std::error_code error;
    for (fs::directory_iterator lower(folder / "slaves", error), end; !error && lower != end;
         lower.increment(error))
        if (rests_on_vdisk(lower->path())) return true;
    return false;
}

Outcome lost(const char* what) { return {Severity::lost, what, errno}; }

bool is_same(const LocalDisk& disk, const struct stat& status) {
    if (disk.block_device) return S_ISBLK(status.st_mode) && status.st_rdev == disk.device;
    return status.st_dev == disk.device && status.st_ino == disk.inode;
}

void inspect_block_device(LocalDisk& disk) {
    int block_bytes = sector_bytes;
    ioctl(disk.descriptor.get(), BLKSSZGET, &block_bytes);
    const fs::path folder = sysfs_folder(disk.device);
    const std::string queue = disk.attribute("partition").empty() ? "queue/" : "../queue/";
    DiskInfo& info = disk.info;
    info.controller = "block device";
    info.limits.block_sectors = block_bytes / sector_bytes;
    info.is_vdisk = rests_on_vdisk(folder);
    for (const char* source : {"wwid", "dm/uuid", "md/uuid", "serial"})
        if (info.fingerprint.empty()) info.fingerprint = disk.attribute(source);
    if (!info.fingerprint.empty()) info.identity = info.fingerprint;
    disk.needs_sync = disk.attribute(queue + "write_cache") != "write through";
    for (std::string start; !(start = disk.attribute(fmt::format("queue/independent_access_ranges/{}/sector",
                                                                 info.actuator_starts.size())))
                                 .empty();)
        info.actuator_starts.push_back(std::strtoull(start.c_str(), nullptr, 10));

    // A SCSI disk's place is .../hostH/.../targetH:C:T/H:C:T:L.
    std::error_code error;
    const fs::path place = fs::canonical(folder / "device", error);
    disk.scsi_address = place.filename();
    for (const fs::path& part : place)
        if (part.string().starts_with("host") || part.string().starts_with("target"))
            disk.links.push_back(part);
}

void inspect_file(LocalDisk& disk, const struct statx& status) {
    struct statfs file_system {};
    fstatfs(disk.descriptor.get(), &file_system);
    const bool in_memory = file_system.f_type == TMPFS_MAGIC || file_system.f_type == RAMFS_MAGIC;
    DiskInfo& info = disk.info;
    info.controller = "file";
    // Both outlast a rename and a reboot, and neither is copied.
    info.fingerprint = fmt::format("inode {}", status.stx_ino);
    if (status.stx_mask & STATX_BTIME)
        info.fingerprint += fmt::format(" born {}.{:09}", status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    disk.needs_sync = !in_memory;
    disk.sparse = status.stx_blocks * sector_bytes < status.stx_size;

    uint32_t alignment = page_bytes;
    if (status.stx_mask & STATX_DIOALIGN)
        alignment = std::max(status.stx_dio_offset_align, status.stx_dio_mem_align);
    if (alignment > sector_bytes) alignment = std::max(alignment, page_bytes);
    disk.direct = !in_memory && alignment > 0 && alignment <= page_bytes &&
                  status.stx_size % alignment == 0 && fcntl(disk.descriptor.get(), F_SETFL, O_DIRECT) == 0;
    if (disk.direct) info.limits.block_sectors = std::max(alignment / sector_bytes, 1U);
}

}  // namespace

bool LocalDisk::is_scsi(dev_t device) {
    std::error_code error;
    return fs::exists(sysfs_folder(device) / "device/scsi_disk", error);
}

void LocalDisk::set_attribute(const std::string& relative, const std::string& value) const {
    std::ofstream(sysfs_folder(device) / relative) << value;
}

std::string LocalDisk::attribute(const std::string& relative) const {
    return first_line(sysfs_folder(device) / relative);
}

Outcome LocalDisk::open(const std::string& path_name) {
    info.identity = name = path_name;
    // Without waiting, in case it is a pipe.
    descriptor.reset(::open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    struct statx status {};
    if (!descriptor || fcntl(descriptor.get(), F_SETFL, 0) != 0 ||
        statx(descriptor.get(), "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME | STATX_DIOALIGN,
              &status) != 0)
        return lost("cannot open it");
    block_device = S_ISBLK(status.stx_mode);
    if (block_device) {
        device = makedev(status.stx_rdev_major, status.stx_rdev_minor);
        direct = true;
        if (fcntl(descriptor.get(), F_SETFL, O_DIRECT) != 0) return lost("cannot use direct I/O");
        inspect_block_device(*this);
    } else if (S_ISREG(status.stx_mode)) {
        device = makedev(status.stx_dev_major, status.stx_dev_minor);
        inode = status.stx_ino;
        inspect_file(*this, status);
    } else {
        return {Severity::lost, "it is neither a file nor a block device"};
    }
    Limits& limits = info.limits;
    if (limits.block_sectors != 1 && limits.block_sectors != page_sectors)
        return {Severity::lost, "its blocks are neither 512 nor 4,096 bytes"};
    limits.zero_sectors = max_hole_sectors;
    limits.discard_sectors = sparse ? max_hole_sectors : 0;
    limits.unmap_granularity_sectors = sparse ? page_sectors : 0;
    return measure(info.sectors);
}

Outcome LocalDisk::measure(uint64_t& sectors) const {
    struct stat status {};
    if (stat(name.c_str(), &status) != 0) return lost("it is gone");
    if (!is_same(*this, status)) return {Severity::lost, "it has been replaced"};
    uint64_t bytes = status.st_size;
    if (block_device && ioctl(descriptor.get(), BLKGETSIZE64, &bytes) != 0)
        return lost("cannot read its size");
    sectors = round_down(bytes / sector_bytes, info.limits.block_sectors);
    return {};
}

Outcome LocalDisk::claim(FileDescriptor& writable) const {
    const int flags = O_RDWR | O_CLOEXEC | (direct ? O_DIRECT : 0) | (block_device ? O_EXCL : 0);
    for (int attempt = 0; attempt < claim_attempts; ++attempt, usleep(claim_pause_us)) {
        writable.reset(::open(name.c_str(), flags));
        if (!writable && errno == EBUSY) continue;
        if (!writable) return {Severity::failed, "cannot open it for writing", errno};
        struct stat status {};
        if (fstat(writable.get(), &status) != 0 || !is_same(*this, status))
            return {Severity::lost, "it has been replaced"};
        if (block_device || flock(writable.get(), LOCK_EX | LOCK_NB) == 0) return {};
        if (errno != EWOULDBLOCK) return {Severity::failed, "cannot lock it", errno};
    }
    return {Severity::failed, block_device ? "it is mounted, or in use by another program or by device-mapper"
                                           : "another svcnode or another program has locked it"};
}

}  // namespace svc::backend
