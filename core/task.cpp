#include "core/task.h"

#include <array>
#include <vector>

#include "core/page_span.h"

namespace svc {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t recycled_sizes = 1;  // None, so that the use of a dead frame is caught.
#else
constexpr size_t recycled_sizes = 64;
#endif

struct SpareFrames {
    ~SpareFrames() {
        for (const std::vector<void*>& frames : by_lines)
            for (void* frame : frames) ::operator delete(frame);
    }

    std::array<std::vector<void*>, recycled_sizes> by_lines;
};

thread_local SpareFrames spare;

}  // namespace

void* RecycledFrame::operator new(size_t bytes) {  // NOLINT(*-new-delete-overloads, cert-dcl54-cpp)
    const size_t lines = divide_up(bytes, cpu_line_bytes);
    if (lines >= spare.by_lines.size() || spare.by_lines[lines].empty())
        return ::operator new(lines* cpu_line_bytes);
    void* frame = spare.by_lines[lines].back();
    spare.by_lines[lines].pop_back();
    return frame;
}

void RecycledFrame::operator delete(void* frame, size_t bytes) {
    const size_t lines = divide_up(bytes, cpu_line_bytes);
    if (lines >= spare.by_lines.size()) return ::operator delete(frame);
    spare.by_lines[lines].push_back(frame);
}

}  // namespace svc
