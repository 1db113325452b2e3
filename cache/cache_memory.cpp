#include "cache/cache_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "core/assert.h"
#include "core/error.h"
#include "core/log.h"

namespace svc::cache {
namespace {

constexpr uint64_t descriptors_offset = round_up(sizeof(Header), page_bytes);
constexpr uint64_t descriptors_per_page = page_bytes / sizeof(Descriptor);

uint64_t frames_offset(uint64_t frames) {
    return descriptors_offset + round_up(frames * sizeof(Descriptor), page_bytes);
}

std::array<char, 40> current_boot_id() {
    std::array<char, 40> id{};
    std::ifstream("/proc/sys/kernel/random/boot_id").getline(id.data(), id.size());
    return id;
}

// A process that was just killed keeps its lock until the kernel has ended its requests.
bool lock_patiently(int descriptor) {
    for (int tries = 0; tries < 1000; ++tries, usleep(10'000))
        if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) return true;
    return false;
}

struct statfs file_system_of(int descriptor) {
    struct statfs system {};
    ASSERT(fstatfs(descriptor, &system) == 0);
    return system;
}

uint64_t file_bytes(uint64_t frames, const struct statfs& system) {
    return round_up(frames_offset(frames) + frames * page_bytes, system.f_bsize);  // Huge pages on hugetlbfs.
}

// Returns an errno. Huge pages made from one small page each take a fraction of the time of small ones.
int allocate(int descriptor, off_t bytes, const struct statfs& system) {
    if (ftruncate(descriptor, bytes) != 0) return errno;
    if (system.f_type == TMPFS_MAGIC && system.f_bavail >= static_cast<uint64_t>(bytes / system.f_bsize)) {
        for (off_t at = 0; at < bytes; at += huge_page_bytes)
            if (const int error = posix_fallocate(descriptor, at, 1)) return error;
        prefer_huge_pages(Mapping(bytes, MAP_SHARED, descriptor).bytes());
    }
    return posix_fallocate(descriptor, 0, bytes);
}

}  // namespace

CacheMemory::CacheMemory(Options options, Random& random) : options_(std::move(options)) {
    ASSERT(options_.bytes >= min_bytes && options_.bytes <= max_bytes);
    ASSERT(options_.slices >= 1 && options_.slices <= max_slices);
    const uint64_t frames = options_.bytes / page_bytes;
    const uint64_t slice_count = std::min<uint64_t>(options_.slices, options_.bytes / min_bytes);
    open_file();
    if (!attempt(&CacheMemory::reopen, random) && !attempt(&CacheMemory::restore, random)) {
        create(random.next() | 1, frames, slice_count);
        seal();
    }
    if (header_->frames != frames)
        log::warning("the cache keeps its old size of {} MiB until after a clean stop", pages().size() >> 20);
    if (slices() != slice_count)
        log::warning("the cache stays divided for {} core(s) until after a clean stop", slices());
}

void CacheMemory::open_file() {
    const std::string& path = options_.memory_path;
    file_.reset(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!file_)
        throw Error("cannot open the cache memory {} ({}); check cache.memory_dir", path, errno_text(errno));
    if (!lock_patiently(file_.get()))
        throw Error(
            "the cache memory {} is in use, by a killed svcnode whose reads of a slow disk have not ended, "
            "or by one whose state_dir is a copy of this one; try again once they have gone",
            path);
}

bool CacheMemory::attempt(bool (CacheMemory::*source)(), Random& random) {
    try {
        return (this->*source)();
    } catch (const UnusableFile& file) {
        if (!options_.set_aside) throw;
        const std::string aside = fmt::format("{}.aside-{:016x}", file.path, random.next());
        if (std::rename(file.path.c_str(), aside.c_str()) != 0) throw;
        if (!set_aside_reason_.empty()) set_aside_reason_ += ". ";
        set_aside_reason_ +=
            fmt::format("{} {}; it is kept as {} until you remove it", file.path, file.problem, aside);
        if (file.path == options_.memory_path) open_file();
        return false;
    }
}

// Every recovery raises the first slice's number, so that one dates the whole file.
void CacheMemory::check_floor(const Header& header, const std::string& path) const {
    if (header.slices[0].committed < options_.floor)
        throw UnusableFile(path, "is an old copy, which a later run has made stale", "move it away");
}

bool CacheMemory::reopen() {
    const std::string& path = options_.memory_path;
    struct stat status {};
    Header header{};
    ASSERT(fstat(file_.get(), &status) == 0);
    if (status.st_uid != geteuid())
        throw Error("the cache memory {} belongs to another user; run svcnode as that user, or chown it",
                    path);
    if (pread(file_.get(), &header, sizeof header, 0) < ssize_t{offsetof(Header, slices)} ||
        header.magic == Header::Magic{})
        return false;
    header.verify(Header::memory_magic, path);
    // On a disk, some part of the file outlasts a power cut, and nothing says which.
    if (header.boot_id != current_boot_id()) return false;
    const uint64_t bytes = file_bytes(header.frames, file_system_of(file_.get()));
    if (static_cast<uint64_t>(status.st_size) != bytes)
        throw UnusableFile(path, "was cut short, and may have held acknowledged writes",
                           "to start without them, move it away");

    map(header.frames, header.slice_count, bytes);
    if (header.id == options_.dirty_id) {
        check_floor(header, path);
        prefer_huge_pages(mapping_.bytes());
        return true;
    }
    if (std::ranges::any_of(slices_, &CacheSlice::described_frames))
        throw UnusableFile(path, "holds writes from another run than state_dir records",
                           "put the matching state_dir back, or move that file away to start without them");
    return false;
}

void CacheMemory::create(uint64_t id, uint64_t frames, uint64_t slice_count) {
    int error = ftruncate(file_.get(), 0) == 0 ? 0 : errno;  // First, so that its old blocks count as free.
    const struct statfs system = file_system_of(file_.get());
    const uint64_t bytes = file_bytes(frames, system);
    // Allocated now, because running out later would be a SIGBUS.
    if (error == 0) error = allocate(file_.get(), static_cast<off_t>(bytes), system);
    if (error != 0) {
        remove();
        throw Error(
            "cannot make {} MiB of cache memory at {} ({}); lower cache.size, or give cache.memory_dir more "
            "room",
            bytes >> 20, options_.memory_path, errno_text(error));
    }
    map(frames, slice_count, bytes);
    *header_ = {.version = Header::current_version,
                .id = id,
                .frames = frames,
                .slice_count = slice_count,
                .boot_id = current_boot_id()};
    header_->slices[0].committed = options_.floor;
    header_->crc = header_->checksum();
}

void CacheMemory::map(uint64_t frames, uint64_t slice_count, uint64_t file_size) {
    mapping_ = Mapping(file_size, MAP_SHARED | MAP_POPULATE, file_.get());
    const std::span<std::byte> bytes = mapping_.bytes();
    madvise(bytes.data(), bytes.size(), MADV_DONTDUMP);
    header_ = reinterpret_cast<Header*>(bytes.data());
    pages_ = bytes.subspan(frames_offset(frames), frames * page_bytes);

    // Each slice's descriptors start a page, and the last slice takes what that leaves over.
    const std::span descriptors(reinterpret_cast<Descriptor*>(&bytes[descriptors_offset]), frames);
    const uint64_t each = frames / slice_count / descriptors_per_page * descriptors_per_page;
    slices_.clear();
    for (uint64_t number = 0, first = 0; number < slice_count; ++number, first += each)
        slices_.emplace_back(header_->slices.at(number).committed,
                             descriptors.subspan(first, number + 1 < slice_count ? each : frames - first),
                             &pages_[first * page_bytes]);
}

void CacheMemory::seal() {
    publish(*reinterpret_cast<uint64_t*>(header_), std::bit_cast<uint64_t>(Header::memory_magic));
}

void CacheMemory::remove() const { unlink(options_.memory_path.c_str()); }

}  // namespace svc::cache
