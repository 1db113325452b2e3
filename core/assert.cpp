#include "core/assert.h"

#include <cstdio>
#include <cstdlib>

namespace svc {

void panic(const char* file, int line, std::string_view what) {
    // Not through the log, whose thread may never run again.
    std::fprintf(stderr, "internal error at %s:%d: %.*s\n", file, line, static_cast<int>(what.size()),
                 what.data());
    std::abort();
}

}  // namespace svc
