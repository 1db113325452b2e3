// What the linker puts in the place of the product's own, or of the C library's.
#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "core/assert.h"
#include "core/log.h"
#include "tests/sim/process.h"

namespace svc {

void panic(const char* file, int line, std::string_view what) {
    const sim::Process* const process = sim::Process::running();
    sim::fail("node {}: internal error at {}:{}: {}", process ? process->node : 0, file, line, what);
}

void log::write(Level /*level*/, fmt::string_view format, fmt::format_args arguments) {
    const sim::Process* const process = sim::Process::running();
    if (sim::tracing())
        sim::say("node {} logs: {}", process ? process->node : 0, fmt::vformat(format, arguments));
}

}  // namespace svc

#if !SVC_SANITIZED
// Freed memory is spoilt, so that most uses of it fail at once.
void operator delete(
    void* block) noexcept {  // NOLINT(misc-new-delete-overloads,cert-dcl54-cpp): `new` is malloc.
    static void* (*const volatile spoil)(void*, int, size_t) = std::memset;  // Or it would be optimized away.
    if (block != nullptr) spoil(block, 0xdb, std::min<size_t>(malloc_usable_size(block), 4096));
    std::free(block);
}
void operator delete(void* block, size_t /*size*/) noexcept { operator delete(block); }
#endif

// The cache's memory and dump are real files. Filling and syncing them would take longer than all the rest.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are those of ld --wrap.
extern "C" {
void* __real_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset);
void* __wrap_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
    return __real_mmap(address, size, protection, flags & ~MAP_POPULATE, file, offset);
}
int __wrap_madvise(void* /*address*/, size_t /*size*/, int /*advice*/) { return 0; }
int __wrap_posix_fallocate(int /*file*/, off_t /*offset*/, off_t /*size*/) { return 0; }
int __wrap_fsync(int /*file*/) { return 0; }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
