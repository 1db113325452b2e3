#include "core/state_machine.h"

#include <fmt/core.h>

namespace svc {

void panic_on_illegal_event(const MachineInfo& machine, uint8_t state, uint8_t event) {
    PANIC(fmt::format("{}: {} is illegal in {}", machine.name, machine.events[event], machine.states[state]));
}

}  // namespace svc
