// Our own bugs stop the process, in release builds too. Bad input and failed hardware never come here.
#pragma once

#include <string_view>

namespace svc {
[[noreturn]] void panic(const char* file, int line, std::string_view what);
}

#define PANIC(what) ::svc::panic(__FILE__, __LINE__, what)
#define ASSERT(condition) (__builtin_expect(static_cast<bool>(condition), 1) ? void() : PANIC(#condition))
