#include "tests/sim/scripts.h"

#include "tests/sim/node.h"
#include "tests/sim/trial.h"

namespace svc::sim {
namespace {

void random_faults(const std::string& folder) {
    Trial& trial = *new Trial(Plan::draw(), folder);
    trial.run_faults();
    trial.finish();
}

constexpr std::array all{Script{"random", random_faults}};

}  // namespace

std::span<const Script> scripts() { return all; }

}  // namespace svc::sim
