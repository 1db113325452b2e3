#include "mgmt/files.h"

#include <fcntl.h>

#include <array>
#include <filesystem>

#include "core/error.h"
#include "core/file_descriptor.h"
#include "mgmt/text.h"

namespace svc::mgmt {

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
    if (file) errno = ENOSPC;  // A short write sets none.
    if (!file || ::write(file.get(), text.data(), text.size()) != static_cast<ssize_t>(text.size()) ||
        ::fsync(file.get()) != 0 || ::rename(partial.c_str(), path.c_str()) != 0) {
        const int cause = errno;
        if (file) ::unlink(partial.c_str());
        throw Error("cannot write {}: {}", path, errno_text(cause));
    }
    const std::string folder = std::filesystem::path(path).parent_path();
    ::fsync(FileDescriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

}  // namespace svc::mgmt
