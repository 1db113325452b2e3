#include "drivers/backend/contents.h"

#include <blkid/blkid.h>
#include <sys/mman.h>

#include "core/error.h"
#include "core/file_descriptor.h"

namespace svc::backend {
namespace {

// A sparse file in memory, as large as the disk.
FileDescriptor stand_in_for(const DiskSample& sample) {
    FileDescriptor file(memfd_create("mdisk sample", MFD_CLOEXEC));
    bool good = file && ftruncate(file.get(), static_cast<off_t>(sample.disk_bytes)) == 0;
    for (const auto& [offset, bytes] : sample.pieces)
        good = good && pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
                           std::ssize(bytes);
    if (!good) throw Error("cannot look at what the mdisk holds: {}", errno_text(errno));
    return file;
}

}  // namespace

std::string describe_contents(const DiskSample& sample) {
    if (!sample.finding.empty()) return sample.finding;
    const FileDescriptor file = stand_in_for(sample);
    const std::unique_ptr<blkid_struct_probe, decltype(&blkid_free_probe)> probe(blkid_new_probe(),
                                                                                 blkid_free_probe);
    if (!probe || blkid_probe_set_device(probe.get(), file.get(), 0, 0) != 0)
        throw Error("libblkid cannot look at what the mdisk holds");
    blkid_probe_set_sectorsize(probe.get(), sample.block_bytes);
    blkid_probe_enable_partitions(probe.get(), 1);
    blkid_probe_set_superblocks_flags(probe.get(),
                                      BLKID_SUBLKS_TYPE | BLKID_SUBLKS_USAGE | BLKID_SUBLKS_BADCSUM);
    if (blkid_do_fullprobe(probe.get()) < 0) return "data that libblkid cannot make out";
    const auto value = [&](const char* name) {
        const char* text = "";
        blkid_probe_lookup_value(probe.get(), name, &text, nullptr);
        return std::string(text);
    };
    if (const std::string type = value("TYPE"); !type.empty())
        return fmt::format("{} ({})", value("USAGE") == "filesystem" ? "a file system" : "data", type);
    if (const std::string type = value("PTTYPE"); !type.empty())
        return fmt::format("a partition table ({})", type);
    return {};
}

}  // namespace svc::backend
