// How a host's multipathd should treat vdisks. docs/hosts.md gives the reasons.
#pragma once

#include <string_view>

namespace svc::mgmt {

inline constexpr std::string_view multipath_stanza = R"(devices {
    device {
        vendor "SVCNODE"
        product "VDISK"
        hardware_handler "1 alua"
        prio alua
        path_grouping_policy group_by_prio
        path_checker tur
        failback immediate
        fast_io_fail_tmo 5
        no_path_retry 60
    }
}
)";

}  // namespace svc::mgmt
