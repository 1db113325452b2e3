// The display of top. It leaves the terminal's modes alone, so Ctrl-C has nothing to undo.
#include "core/error.h"
#include "mgmt/command.h"
#include "mgmt/console/console.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

// It overwrites the last one, as clearing first would flicker. It neither wraps nor scrolls.
std::string screen_of(const std::string& table, const Console& console) {
    std::vector<std::string> lines = split(table, "\n");
    lines.resize(std::min<size_t>(lines.size(), console.lines - 1));
    std::string screen = "\x1b[H";
    for (size_t number = 0; number < lines.size(); ++number)
        screen += fmt::format("{}{}\x1b[m\x1b[K\n", number == 0 ? "\x1b[1m" : "",
                              lines[number].substr(0, console.columns - 1));
    return screen + "\x1b[J";
}

}  // namespace

void show_top(const std::vector<std::string>& words, const Console& console) {
    const Arguments arguments(words);
    const bool is_json = arguments.format().json;
    const bool redraws = console.columns > 0 && !is_json;
    uint64_t count = redraws ? UINT64_MAX : 1;
    if (arguments.has("count")) count = arguments.number("count", 1, UINT32_MAX);
    for (uint64_t frame = 0; frame < count; ++frame) {
        const Answer answer = console.ask(words);
        if (answer.refused) throw Error("{}", answer.text);
        if (redraws)
            console.print(screen_of(answer.text, console));
        else
            console.print((frame > 0 && !is_json ? "\n" : "") + answer.text);
    }
}

}  // namespace svc::mgmt
