#include "mgmt/help/reference.h"

#include "core/error.h"
#include "mgmt/commands/multipath_stanza.h"

namespace svc::mgmt {

std::string reference_file(std::string_view name, std::string_view svcnode_usage) {
    if (name == "commands") return command_reference();
    if (name == "state-machines") return state_machine_reference();
    if (name == "svcctl.1") return svcctl_man_page();
    if (name == "svcnode.8") return svcnode_man_page(svcnode_usage);
    if (name == "bash-completion") return bash_completion();
    if (name == "multipath.conf")
        return fmt::format("# On each host, this goes in /etc/multipath/conf.d/svcnode.conf.\n{}",
                           multipath_stanza);
    throw Error(
        "--reference takes commands, state-machines, svcctl.1, svcnode.8, bash-completion or multipath.conf, "
        "not \"{}\"",
        name);
}

}  // namespace svc::mgmt
