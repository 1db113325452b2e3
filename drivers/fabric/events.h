#pragma once

#include "core/event.h"

namespace svc::fabric::events {

inline constexpr EventKind refused{5201, true, "A connection between nodes was refused"};
inline constexpr EventKind damaged{5202, false, "Damaged data arrived from the partner node"};

}  // namespace svc::fabric::events
