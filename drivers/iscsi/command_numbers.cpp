#include "drivers/iscsi/command_numbers.h"

#include <algorithm>
#include <bit>

#include "drivers/iscsi/mover.h"

namespace svc::iscsi {

CommandNumbers::Verdict CommandNumbers::take_unusual(const Header& request) {
    const uint32_t number = request.sn.get();
    if (number - expected_ >= promised_) return Verdict::outside_window;
    for (; expected_ != number; advance())
        if (std::ranges::none_of(aborts_, [this](const Abort& abort) { return abort.covers(expected_); }))
            return Verdict::after_gap;
    advance();
    const auto hits = [&](const Abort& abort) {
        return abort.covers(number) && (!abort.lun || *abort.lun == request.lun.get());
    };
    const bool aborted = request.opcode() == Opcode::command && std::ranges::any_of(aborts_, hits);
    std::erase_if(aborts_, [this](const Abort& abort) { return distance(expected_, abort.end) <= 0; });
    return aborted ? Verdict::aborted : Verdict::in_turn;
}

// A number far from the window says nothing, and must not silence the commands to come.
uint32_t CommandNumbers::overtaken_by(const Header& request) const {
    const uint32_t ahead = request.sn.get() - expected_;
    return ahead <= command_capacity ? ahead : 0;
}

bool CommandNumbers::abort_overtaken_task(const Header& request) {
    const uint32_t victim = std::bit_cast<TaskRequestHeader>(request).victim_sn.get();
    if (victim - expected_ >= overtaken_by(request)) return false;
    aborts_.push_back({victim, victim + 1, std::nullopt});
    return true;
}

void CommandNumbers::abort_overtaken_tasks(const Header& request, std::optional<uint64_t> lun) {
    if (overtaken_by(request) > 0) aborts_.push_back({expected_, request.sn.get(), lun});
}

}  // namespace svc::iscsi
