// Sends one command to a node and prints the answer. Help, and mistakes in a command's form, need no node.
#include <cstdio>
#include <cstdlib>

#include "core/error.h"
#include "mgmt/command.h"
#include "mgmt/control_socket.h"

namespace svc::mgmt {
namespace {

std::string take_socket_path(std::vector<std::string>& words) {
    constexpr std::string_view joined_form = "--socket=";
    if (!words.empty() && words[0].starts_with(joined_form)) {
        words.insert(words.begin() + 1, words[0].substr(joined_form.size()));
        words[0] = "--socket";
    }
    if (words.empty() || words[0] != "--socket") {
        const char* from_environment = std::getenv("SVCCTL_SOCKET");
        return from_environment != nullptr ? from_environment : "";
    }
    if (words.size() < 2) throw Error("--socket needs a path, such as /var/lib/svcnode/control.sock");
    std::string path = words[1];
    words.erase(words.begin(), words.begin() + 2);
    return path;
}

Answer run(std::vector<std::string> words) {
    const std::string socket_path = take_socket_path(words);
    if (words.empty()) return {true, help_for({"help"}).value()};
    if (words[0] == "--version") return {false, "svcctl " SVC_VERSION "\n"};
    if (auto help = help_for(words)) return {false, std::move(*help)};
    const Arguments well_formed(words);
    if (socket_path.empty())
        throw Error("no node is named; give --socket STATE_DIR/control.sock before {}, or set SVCCTL_SOCKET",
                    well_formed.command().name);
    return ask_node(socket_path, words);
}

}  // namespace
}  // namespace svc::mgmt

int main(int count, char** words) {
    svc::mgmt::Answer answer;
    try {
        answer = svc::mgmt::run({words + 1, words + count});
    } catch (const std::exception& error) {
        answer = {true, error.what()};
    }
    if (answer.refused && !answer.text.ends_with('\n')) answer.text += '\n';
    std::FILE* stream = answer.refused ? stderr : stdout;
    if (std::fputs(answer.text.c_str(), stream) == EOF || std::fflush(stream) != 0) {
        std::perror("svcctl: cannot print the answer");
        return EXIT_FAILURE;
    }
    return answer.refused ? EXIT_FAILURE : EXIT_SUCCESS;
}
