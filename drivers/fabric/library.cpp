#include "drivers/fabric/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "core/error.h"

namespace svc::fabric {
namespace {

// Before main, because setenv is not safe once there are threads.
[[gnu::constructor]] void set_library_options() {
    // Or libinfinipath takes over SIGSEGV, SIGABRT, SIGTERM and more, to write backtrace files and exit.
    setenv("IPATH_NO_BACKTRACE", "1", 1);  // NOLINT(concurrency-mt-unsafe)
    // Or the verbs provider patches mmap and its kin, for a cache that one registration has no use for.
    setenv("FI_MR_CACHE_MONITOR", "disabled", 1);  // NOLINT(concurrency-mt-unsafe)
}

template <class Function>
void find(void* handle, const char* name, Function& function) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (!function) throw Error("libfabric.so.1 lacks {}; install libfabric 1.17 or later", name);
}

Library load() {
    void* handle = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_LOCAL);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the text for each thread.
    if (!handle) throw Error("cannot load libfabric: {}; install the package libfabric1", dlerror());
    Library loaded{};
    find(handle, "fi_getinfo", loaded.getinfo);
    find(handle, "fi_dupinfo", loaded.dupinfo);
    find(handle, "fi_freeinfo", loaded.freeinfo);
    find(handle, "fi_fabric", loaded.fabric);
    find(handle, "fi_strerror", loaded.strerror);
    return loaded;
}

}  // namespace

const Library& library() {
    static const Library loaded = load();
    return loaded;
}

void check(ssize_t result, std::string_view what) {
    if (result < 0) throw Error("cannot {}: {}", what, library().strerror(static_cast<int>(-result)));
}

void close_all_descriptors_on_exec() { close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC); }

}  // namespace svc::fabric
