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

#include "core/error.h"
#include "core/log.h"
#include "drivers/backend/fingerprint.h"
#include "drivers/backend/keys.h"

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
        info.fingerprint +=
            fmt::format("{}{}.{:09}", birth_mark, status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    disk.in_memory = in_memory;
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

// What `claim` tries again.
constexpr Outcome device_in_use{Severity::busy,
                                "it is mounted, or in use by another program or by device-mapper"};
constexpr Outcome locked{Severity::busy, "another svcnode or another program has locked it"};

Outcome open_for_writing(const LocalDisk& disk, int flags, FileDescriptor& writable) {
    writable.reset(::open(disk.name.c_str(), O_RDWR | O_CLOEXEC | flags));
    if (!writable && errno == EBUSY) return device_in_use;
    if (!writable) return {Severity::failed, "cannot open it for writing", errno};
    struct stat status {};
    if (fstat(writable.get(), &status) != 0 || !is_same(disk, status))
        return {Severity::lost, "it has been replaced"};
    return {};
}

Outcome lock_refused() {
    return errno == EAGAIN ? locked : Outcome{Severity::failed, "cannot lock it", errno};
}

Outcome claim_alone(const LocalDisk& disk, Claim& claim) {
    const int flags = (disk.direct ? O_DIRECT : 0) | (disk.block_device ? O_EXCL : 0);
    if (const Outcome opened = open_for_writing(disk, flags, claim.writable); !opened.ok()) return opened;
    if (disk.block_device) return is_marked_by_any(claim.writable.get()) ? locked : Outcome{};
    return flock(claim.writable.get(), LOCK_EX | LOCK_NB) == 0 ? Outcome{} : lock_refused();
}

// There flock is a lock on every byte. So the marks keep it out by themselves, and it would keep them out.
bool is_on_file_server(int descriptor) {
    constexpr std::array<uint32_t, 3> kinds{NFS_SUPER_MAGIC, 0xff53'4d42 /* CIFS */, 0xfe53'4d42 /* SMB2 */};
    struct statfs file_system {};
    return fstatfs(descriptor, &file_system) == 0 &&
           std::ranges::count(kinds, static_cast<uint32_t>(file_system.f_type)) > 0;
}

// Only one process can have O_EXCL, so the first node on a machine holds it for all.
Outcome open_shared_device(const LocalDisk& disk, const Sharer& sharer, FileDescriptor& writable) {
    const Outcome outcome = open_for_writing(disk, O_DIRECT | O_EXCL, writable);
    if (outcome.ok()) return set_mark(writable.get(), sharer, Mark::exclusive) ? outcome : lock_refused();
    for (uint32_t node = 1; node <= max_nodes && outcome.is(Severity::busy); ++node)
        if (has_mark(disk.descriptor.get(), {sharer.system_id, node}, Mark::exclusive))
            return open_for_writing(disk, O_DIRECT, writable);
    return outcome;
}

Outcome claim_shared(const LocalDisk& disk, const Sharer& sharer, Claim& claim) {
    Outcome outcome = disk.block_device ? open_shared_device(disk, sharer, claim.writable)
                                        : open_for_writing(disk, disk.direct ? O_DIRECT : 0, claim.writable);
    if (!outcome.ok()) return outcome;
    const int writable = claim.writable.get();
    if (!disk.block_device && !is_on_file_server(writable) && flock(writable, LOCK_SH | LOCK_NB) != 0)
        return lock_refused();
    if (!set_mark(writable, sharer, Mark::writing)) return lock_refused();
    // After our own mark, so that of two systems that come at once neither misses the other.
    if (is_marked_by_other_system(writable, sharer.system_id)) return locked;
    outcome = open_for_writing(disk, 0, claim.sign_of_life);
    if (outcome.ok() && !set_mark(claim.sign_of_life.get(), sharer, Mark::alive)) return lock_refused();
    return outcome;
}

}  // namespace

bool LocalDisk::is_scsi(dev_t device) {
    std::error_code error;
    return fs::exists(sysfs_folder(device) / "device/scsi_disk", error);
}

void LocalDisk::set_attribute(const std::string& relative, const std::string& value) const {
    const auto path = sysfs_folder(device) / relative;
    if (!(std::ofstream(path) << value << std::flush))
        log::warning("cannot set {} to {}: {}; a silent path may take longer to fail", path.string(), value,
                     errno_text(errno));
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

Outcome LocalDisk::claim(const std::optional<Sharer>& sharer, Claim& claim) const {
    Outcome outcome;
    for (int attempt = 0; attempt < claim_attempts; ++attempt, usleep(claim_pause_us)) {
        outcome = sharer ? claim_shared(*this, *sharer, claim) : claim_alone(*this, claim);
        if (!outcome.ok()) claim = {};
        if (!outcome.is(Severity::busy)) return outcome;
    }
    return {Severity::failed, outcome.what};
}

bool LocalDisk::is_written_by_dead(const Sharer& other) const {
    return !has_mark(descriptor.get(), other, Mark::alive) &&
           has_mark(descriptor.get(), other, Mark::writing);
}

}  // namespace svc::backend
