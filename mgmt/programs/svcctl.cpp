// Sends one command to a node and prints the answer. Help, and mistakes in a command's form, need no node.
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "mgmt/command.h"
#include "mgmt/console/console.h"
#include "mgmt/health/support_bundle.h"
#include "mgmt/health/verdict.h"
#include "mgmt/help/help.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

constexpr const char* service_state_dir = "/var/lib/svcnode";

// Empty if neither the words nor the environment name one, and the service has never run here.
std::string take_socket_path(std::vector<std::string>& words) {
    const char* from_environment = std::getenv("SVCCTL_SOCKET");
    std::string path = from_environment != nullptr ? from_environment : "";
    const auto option = std::ranges::find_if(words, [](const std::string& word) {
        return word == "--socket" || word == "-socket" || word.starts_with("--socket=");
    });
    if (option != words.end()) {
        const size_t equals = option->find('=');
        const auto last = equals != std::string::npos ? option : option + 1;
        if (last == words.end()) throw Error("--socket needs a path, such as /var/lib/svcnode/control.sock");
        path = last == option ? option->substr(equals + 1) : *last;
        words.erase(option, last + 1);
    }
    path = std::string(trimmed(path));
    std::error_code absent;
    if (path.empty() && std::filesystem::is_directory(service_state_dir, absent)) path = service_state_dir;
    return std::filesystem::is_directory(path, absent) ? path + "/control.sock" : path;
}

void print(std::FILE* stream, const std::string& text) {
    if (std::fputs(text.c_str(), stream) == EOF || std::fflush(stream) != 0)
        throw Error("svcctl: cannot print the answer: {}", errno_text(errno));
}

Console console_on(std::FILE* stream, const std::string& socket_path) {
    Console console{[socket_path](const auto& words) { return ask_node(socket_path, words); },
                    [stream](const std::string& text) { print(stream, text); },
                    [](unsigned milliseconds) { ::usleep(milliseconds * 1000); }};
    // A serial line has no size.
    if (winsize size{}; ::ioctl(fileno(stream), TIOCGWINSZ, &size) == 0) {
        console.columns = size.ws_col > 0 ? size.ws_col : 80;
        console.lines = size.ws_row > 0 ? size.ws_row : 24;
    }
    return console;
}

[[noreturn]] void exit_with(const HealthVerdict& verdict) {
    std::fputs(verdict.text.c_str(), verdict.is_error ? stderr : stdout);
    std::exit(verdict.status);
}

// The node has another current folder.
void make_files_absolute(std::vector<std::string>& words, const Arguments& arguments) {
    for (const Option& option : arguments.command().options) {
        if (!names_a_file(option.value) || !arguments.has(option.name)) continue;
        const std::string& file = arguments.text(option.name);
        const auto given =
            std::ranges::adjacent_find(words, [&](const std::string& name, const std::string& value) {
                return lower_case(name).ends_with(fmt::format("-{}", option.name)) && trimmed(value) == file;
            });
        if (given != words.end() && !file.empty()) given[1] = std::filesystem::absolute(file);
    }
}

Answer run(std::vector<std::string> words) {
    const std::string socket_path = take_socket_path(words);
    if (words.empty()) return {true, help_for({"help"}).value()};
    if (words[0] == "--version" || words[0] == "-version" || words[0] == "version")
        return {false, "svcctl " SVC_VERSION "\n"};
    if (auto help = help_for(words)) return {false, std::move(*help)};
    if (asks_for_health(words)) exit_with(check_health(socket_path, words));
    const Arguments well_formed(words);
    if (socket_path.empty())
        throw Error(
            "{} needs a node; start svcnode.service, give --socket STATE_DIR/control.sock, or set "
            "SVCCTL_SOCKET",
            well_formed.command().name);
    if (well_formed.command().name == "top") {
        show_top(words, console_on(stdout, socket_path));
        return {};
    }
    if (well_formed.command().name == "supportbundle")
        return {false, save_support_bundle(socket_path, well_formed)};
    make_files_absolute(words, well_formed);
    Answer answer = ask_node(socket_path, words);
    if (answer.work.empty()) return answer;
    print(stdout, answer.text);
    follow(answer.work, console_on(stderr, socket_path));
    return {};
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
