#pragma once

#include "core/event.h"

namespace svc::cache {

inline constexpr EventKind destage_failed{
    4001, true, "Cached writes cannot reach the back end; they are kept and retried"};

}  // namespace svc::cache
