#pragma once

#include "core/event.h"

namespace svc::fabric::events {

inline constexpr EventKind refused{5201, true, "A connection between nodes was refused"};
inline constexpr EventKind damaged{5202, false, "Damaged data arrived from the partner node"};
inline constexpr EventKind wrong_secret{5211, true, "A partner system has another secret"};
inline constexpr EventKind other_protocol{5212, true,
                                          "A partner system speaks another version of the protocol"};
inline constexpr EventKind partner_lost{5213, true, "A partner system cannot be reached"};

}  // namespace svc::fabric::events
