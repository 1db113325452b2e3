// The command table, and svcnode's usage, as man pages.
#include <fmt/core.h>

#include "mgmt/command.h"
#include "mgmt/help/reference.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

// One line of text. What stands between backquotes is bold.
std::string roff_line(std::string_view text) {
    std::string line = "\\&";  // Or a leading dot would make a request.
    bool bold = false;
    for (const char letter : text) {
        switch (letter) {
            case '\\': line += "\\e"; break;
            case '-': line += "\\-"; break;
            case '\'': line += "\\(aq"; break;
            case '`':
                bold = !bold;
                line += bold ? "\\fB" : "\\fR";
                break;
            default: line += letter;
        }
    }
    return line + "\n";
}

std::string roff_entry(std::string_view term, std::string_view meaning) {
    return ".TP\n" + roff_line(fmt::format("`{}`", trimmed(term))) + roff_line(trimmed(meaning));
}

std::string roff_options(const std::vector<Option>& options) {
    std::string text;
    for (const Option& option : options)
        text += roff_entry(fmt::format("-{} {}", option.name, option.value), option.help);
    return text;
}

std::string roff_opening(std::string_view program, int section, std::string_view summary) {
    return fmt::format(".TH {0} {1} \"\" \"svcnode " SVC_VERSION "\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {2}\n",
                       program, section, summary);
}

std::string roff_closing(std::string_view other_page) {
    return ".SH SEE ALSO\n" +
           roff_line(fmt::format("{}, and the manual, which starts at /usr/share/doc/svcnode/README.md.",
                                 other_page));
}

}  // namespace

std::string svcctl_man_page() {
    std::string page = roff_opening("svcctl", 1, "manage a SAN volume controller") + R"(.SH SYNOPSIS
\fBsvcctl\fR [\fB\-\-socket\fR \fIPATH\fR] \fICOMMAND\fR [\fB\-\fIoption value\fR]... [\fIobject\fR]
.SH DESCRIPTION
Sends one command to a node, and prints the answer.
An object is a name or an id. Units are powers of 1024. Letter case matters only in objects' names and in secrets.
A command happens wholly or not at all, and has taken effect for hosts when it returns.
.PP
The node's socket is \fB\-\-socket\fR, or else \fBSVCCTL_SOCKET\fR, or else /var/lib/svcnode/control.sock.
Only root and the node's user may open it.
.SH EXIT STATUS
0 on success. 1 on a refusal, whose code and reason go to standard error. A command that has others says so below.
.SH OPTIONS
Every command takes:
)";
    page += roff_options(common_options()) + ".PP\nEvery \\fBls\\fR command also takes:\n" +
            roff_options(listing_options());
    for (const Subject& subject : command_table()) {
        page += ".SH\n" + roff_line(subject.title);
        for (const Command& command : subject.commands)
            page += fmt::format(".SS {}\n{}.PP\n{}{}", command.name, roff_line(usage_line(command)),
                                roff_line(command.help), roff_options(command.options));
    }
    return page + roff_closing("`svcnode`(8)");
}

// `usage` starts with its forms. An option is an indented line, with two spaces or more before its meaning.
std::string svcnode_man_page(std::string_view usage) {
    std::string page = roff_opening("svcnode", 8, "run a node of a SAN volume controller") + ".SH SYNOPSIS\n";
    const size_t forms_end = usage.find("\n\n");
    const size_t forms_start = usage.find(' ');
    for (const std::string& form : split(usage.substr(forms_start, forms_end - forms_start), "\n"))
        page += roff_line(form) + ".br\n";
    page += ".SH DESCRIPTION\n";
    usage.remove_prefix(forms_end + 2);
    for (size_t end = 0; (end = usage.find('\n')) != std::string_view::npos; usage.remove_prefix(end + 1)) {
        const std::string_view line = usage.substr(0, end);
        const size_t gap = std::min(line.find("  ", 2), line.size());
        if (line.starts_with("  -"))
            page += roff_entry(line.substr(0, gap), line.substr(gap));
        else
            page += line.empty() ? ".PP\n" : roff_line(trimmed(line));
    }
    return page + ".SH FILES\n" +
           roff_entry("/etc/svcnode/svcnode.toml", "The configuration of the package's svcnode.service.") +
           roff_entry("/var/lib/svcnode",
                      "Its state_dir, which says where each vdisk lies. No removal deletes it.") +
           roff_entry("/dev/shm/svcnode-*",
                      "The cache. It may hold writes that no array has yet, so never delete it.") +
           roff_closing("`svcctl`(1)");
}

}  // namespace svc::mgmt
