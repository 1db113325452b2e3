#pragma once

#include <cstddef>

namespace svc::test {

// How often this thread has taken memory from the heap, in C libraries too.
size_t allocations();

}  // namespace svc::test
