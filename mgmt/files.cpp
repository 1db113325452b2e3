#include "mgmt/files.h"

#include <fcntl.h>

#include <array>
#include <filesystem>

#include "core/error.h"
#include "core/file_descriptor.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

bool sync_parent(const std::string& path) {
    const std::string parent = std::filesystem::absolute(path).parent_path();
    const FileDescriptor directory(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return directory && ::fsync(directory.get()) == 0;
}

bool write_whole(int file, std::string_view bytes) {
    for (ssize_t written = 0; !bytes.empty(); bytes.remove_prefix(static_cast<size_t>(written)))
        if ((written = ::write(file, bytes.data(), bytes.size())) < 0) return false;
    return ::fsync(file) == 0;
}

}  // namespace

std::string read_small_file(const std::string& path, std::string_view purpose) {
    constexpr uint64_t max_bytes = 16 * mib;
    const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::string text;
    std::array<char, 65536> block{};
    for (ssize_t count = 1; count != 0;) {
        count = file ? ::read(file.get(), block.data(), block.size()) : -1;
        if (count < 0) throw Error("cannot read {}: {}", path, errno_text(errno));
        text.append(block.data(), static_cast<size_t>(count));
        if (text.size() > max_bytes)
            throw Error("{} is over {} MiB, too large for {}", path, max_bytes / mib, purpose);
    }
    return text;
}

void replace_private_file(const std::string& path, std::string_view text) {
    std::string partial = path + ".XXXXXX";
    const FileDescriptor file(::mkostemp(partial.data(), O_CLOEXEC));
    if (file && write_whole(file.get(), text) && ::rename(partial.c_str(), path.c_str()) == 0 &&
        sync_parent(path))
        return;
    const int cause = errno;
    if (file) ::unlink(partial.c_str());
    throw Error("cannot write {}: {}", path, errno_text(cause));
}

void remove_file(const std::string& path) {
    if (::unlink(path.c_str()) != 0 || !sync_parent(path))
        throw Error("cannot remove {}: {}", path, errno_text(errno));
}

}  // namespace svc::mgmt
