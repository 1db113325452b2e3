#include "tests/unit/allocation/counter.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SVC_HAS_ALLOCATION_HOOK
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SVC_HAS_ALLOCATION_HOOK
#endif
#endif

namespace {
thread_local size_t count = 0;
}

size_t svc::test::allocations() { return count; }

extern "C" {

#ifdef SVC_HAS_ALLOCATION_HOOK

void __sanitizer_malloc_hook(const volatile void*, size_t) { ++count; }

#else

// Every form of `new` ends in one of these.
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t items, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return ++count, __libc_malloc(bytes); }
void* calloc(size_t items, size_t bytes) noexcept { return ++count, __libc_calloc(items, bytes); }
void* realloc(void* memory, size_t bytes) noexcept { return ++count, __libc_realloc(memory, bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
    return ++count, __libc_memalign(alignment, bytes);
}

#endif
}
