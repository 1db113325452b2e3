// The part of CacheMemory that saves dirty frames to the local disk and brings them back. Frames are copied
// with their descriptors as they are, so recovery checks them as it checks any others.
#include <fcntl.h>

#include <cstdio>
#include <filesystem>
#include <memory>

#include "cache/cache_memory.h"
#include "core/error.h"
#include "core/log.h"

namespace svc::cache {
namespace {

using Stream = std::unique_ptr<FILE, decltype([](FILE* file) { std::fclose(file); })>;

bool sync_folder_of(const std::string& path) {
    const std::string folder = std::filesystem::absolute(path).parent_path();
    const FileDescriptor descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return descriptor && fsync(descriptor.get()) == 0;
}

}  // namespace

void CacheMemory::dump() const {
    Header header = *header_;
    header.magic = Header::dump_magic;
    uint64_t saved = 0;
    for (uint32_t number = 0; number < slices(); ++number) {
        header.slices[number].dumped_frames = slices_[number].described_frames();
        saved += header.slices[number].dumped_frames;
    }
    header.crc = header.checksum();

    // Under another name until it is whole, so that a dump cut short is no dump.
    const std::string partial = options_.dump_path + ".partial";
    const Stream file(fdopen(open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), "w"));
    const auto put = [&file](const void* data, size_t bytes) {
        return std::fwrite(data, bytes, 1, file.get()) == 1;
    };
    bool good = file && put(&header, sizeof header);
    for (const CacheSlice& slice : slices_)
        for (uint32_t frame = 0; good && frame < slice.frame_count(); ++frame)
            if (slice.descriptor(frame).sequence != 0)
                good =
                    put(&slice.descriptor(frame), sizeof(Descriptor)) && put(slice.frame(frame), page_bytes);
    good = good && std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
           std::rename(partial.c_str(), options_.dump_path.c_str()) == 0 &&
           sync_folder_of(options_.dump_path);
    if (!good) {
        const int error = errno;
        unlink(partial.c_str());
        throw Error(
            "cannot save the cache to {} ({}); its dirty data is still in {}, so start the node again before "
            "the machine loses power",
            options_.dump_path, errno_text(error), options_.memory_path);
    }
    log::info("saved {} dirty pages to {}", saved, options_.dump_path);
}

bool CacheMemory::restore() {
    const std::string& path = options_.dump_path;
    const Stream file(std::fopen(path.c_str(), "re"));
    if (!file && errno == ENOENT) return false;
    if (!file)
        throw Error("cannot read the saved cache {} ({}); check its owner and mode", path, errno_text(errno));
    const auto get = [&](void* data, size_t bytes) {
        if (std::fread(data, bytes, 1, file.get()) != 1)
            throw UnusableFile(path, "is cut short or unreadable, and holds acknowledged writes",
                               "to start without them, move it away");
    };

    Header header{};
    get(&header, sizeof header);
    header.verify(Header::dump_magic, path);
    if (header.id != options_.dirty_id)
        throw UnusableFile(path,
                           "is from another run than the configuration records, so its data may be stale",
                           "move it away");
    check_floor(header, path);
    create(header.id, header.frames, header.slice_count);
    uint64_t restored = 0;
    for (uint32_t number = 0; number < slices(); ++number) {
        CacheSlice& slice = slices_[number];
        header_->slices[number].committed = header.slices[number].committed;
        for (uint32_t frame = 0; frame < header.slices[number].dumped_frames; ++frame, ++restored) {
            get(&slice.descriptors_[frame], sizeof(Descriptor));
            get(slice.frame(frame), page_bytes);
            // A dump holds no unused descriptor, so recovery must see this one as damaged and not pass it by.
            if (slice.descriptor(frame).sequence == 0) slice.spoil(frame);
        }
    }
    seal();
    log::info("restored {} dirty pages from {}", restored, path);
    return true;
}

void CacheMemory::end_recovery() {
    const std::string& path = options_.dump_path;
    if ((unlink(path.c_str()) != 0 && errno != ENOENT) || !sync_folder_of(path))
        throw Error("cannot remove the saved cache {} ({}); check state_dir", path, errno_text(errno));
    slices_[0].commit();
    options_.floor = slices_[0].committed();
    recovery_ended_ = true;
}

}  // namespace svc::cache
