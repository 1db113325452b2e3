#include "tests/sim/origin.h"

#include <fmt/core.h>

#include <algorithm>

#include "tests/sim/world.h"

namespace svc::sim {

void Instant::confirm(Tick by) {
    confirmed = true;
    latest = std::min(latest, by);
    for (const auto& [history, sweep] : sweeps)
        history->writes[sweep].acknowledged = std::min(history->writes[sweep].acknowledged, by);
}

bool Instant::refuse() {
    for (const auto& [history, sweep] : sweeps) history->writes[sweep].refused = true;
    return !confirmed;
}

Origin::Origin(Instant& instant, History* source) : instant_(instant) {
    if (source != nullptr) sources_.push_back(source);
}

bool Origin::could_be(uint32_t cell, uint32_t value) {
    if (is_settled(cell)) return settled_.at(cell) == value;
    if (sources_.empty()) return true;
    return std::ranges::any_of(sources_, [&](History* source) {
        return source->may_be(cell, value, instant_.earliest, instant_.latest);
    });
}

void Origin::learn(uint32_t cell, uint32_t value, Tick end) {
    if (!instant_.confirmed) {
        say("a read of {} in sector {} shows that the copy from tick {} has started", describe_value(value),
            cell, instant_.earliest);
        instant_.confirm(end);
    }
    if (settled_.emplace(cell, value).second && sources_.size() == 1)
        sources_[0]->observe_within(cell, value, instant_.earliest, instant_.latest);
}

void Origin::on_forgiven(const History& source, History& kept) {
    const auto found = std::ranges::find(sources_, &source);
    if (found == sources_.end()) return;
    if (instant_.confirmed)
        *found = &kept;
    else
        sources_.push_back(&kept);
}

std::string Origin::describe(uint32_t cell) const {
    if (is_settled(cell)) return "a copy, found to be " + describe_value(guess(cell));
    if (sources_.empty()) return "anything";
    return fmt::format("a copy, from between {} and {}, of [{}\n  ]", instant_.earliest, instant_.latest,
                       sources_.back()->describe(cell, false));
}

}  // namespace svc::sim
