#include "core/error.h"

#include <system_error>

namespace svc {

std::string errno_text(int number) { return std::generic_category().message(number); }

}  // namespace svc
