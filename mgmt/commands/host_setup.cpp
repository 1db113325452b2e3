// hostsetup: the script that attaches a Linux host. It holds no secret, and may be run again.
#include "mgmt/commands/hosts.h"
#include "mgmt/commands/multipath_stanza.h"

namespace svc::mgmt {
namespace {

constexpr uint32_t iser_default_luns = 512;

std::vector<std::string> port_names(const Host& host, scsi::Protocol protocol) {
    std::vector<std::string> names;
    for (const scsi::HostPort& port : host.ports)
        if (port.protocol == protocol) names.push_back(port.name);
    return names;
}

std::string chap_checks(const scsi::ChapSecrets& chap) {
    std::string lines;
    if (!chap.host.empty()) lines += ": \"${CHAP_SECRET:?set it to what was given as -chapsecret}\"\n";
    if (!chap.target.empty())
        lines += ": \"${TARGET_CHAP_SECRET:?set it to what was given as -targetchapsecret}\"\n";
    return lines;
}

std::string chap_settings(const scsi::ChapSecrets& chap) {
    std::string lines;
    const auto set = [&lines](std::string_view key, std::string_view value) {
        lines += fmt::format("    iscsiadm \"$@\" -o update -n node.session.auth.{} -v {}\n", key, value);
    };
    // Empty values too, to replace what an earlier script left.
    const bool one_way = !chap.host.empty();
    const bool mutual = one_way && !chap.target.empty();
    set("authmethod", one_way ? "CHAP" : "None");
    set("username", one_way ? "\"$initiator\"" : "''");
    set("password", one_way ? "\"$CHAP_SECRET\"" : "''");
    set("username_in", mutual ? "\"$target\"" : "''");
    set("password_in", mutual ? "\"$TARGET_CHAP_SECRET\"" : "''");
    return lines;
}

std::string iser_module(const LunTable& luns) {
    std::string lines = fmt::format(R"sh(# ib_iser skips LUNs from {} on unless told otherwise.
mkdir -p /etc/modprobe.d
echo 'options ib_iser max_lun={}' >/etc/modprobe.d/svcnode-iser.conf
)sh",
                                    iser_default_luns, scsi::max_lun + 1);
    if (!luns.empty() && luns.rbegin()->first >= iser_default_luns)
        lines +=
            fmt::format(R"sh(grep -qsx {} /sys/module/ib_iser/parameters/max_lun || modprobe -r ib_iser ||
    {{ echo "ib_iser is in use; reload it to see every LUN." >&2 && failed=1; }}
)sh",
                        scsi::max_lun + 1);
    return lines + "modprobe ib_iser\n";
}

std::string iscsi_part(const Job& job, const Host& host) {
    std::vector<std::string> names = port_names(host, scsi::Protocol::iscsi);
    if (names.empty()) return "";
    std::string logins;
    bool has_iser_module = false;
    for (const cluster::NodeInfo& node : job.nodes()) {
        const NodeProfile profile = job.profile(node.id);
        if (profile.iscsi.empty() && profile.iser.empty()) continue;
        logins += fmt::format("target={}\n", shell_quoted(target_name(job.config.system, node.id)));
        for (const std::string& portal : profile.iscsi)
            logins += fmt::format("iscsi_login default {}\n", shell_quoted(portal));
        if (!profile.iser.empty() && !std::exchange(has_iser_module, true))
            logins += iser_module(job.config.luns_of(host));
        for (const std::string& portal : profile.iser)
            logins += fmt::format("iscsi_login iser {}\n", shell_quoted(portal));
    }
    if (logins.empty()) return "";
    for (std::string& name : names) name = shell_quoted(name);
    return fmt::format(R"sh(
# iSCSI and iSER, through open-iscsi, which logs in again at each boot.
initiator=$(sed -n 's/^InitiatorName=//p' /etc/iscsi/initiatorname.iscsi | tr '[:upper:]' '[:lower:]')
case $initiator in
{names}) ;;
*) echo "This machine is $initiator, which the host does not have; add it with addhostport." >&2 && exit 1 ;;
esac
{checks}iscsi_login() {{
    set -- -m node -T "$target" -I "$1" -p "$2"
    iscsiadm "$@" >/dev/null 2>&1 || iscsiadm "$@" -o new
{settings}    iscsiadm "$@" -o update -n node.startup -v automatic
    iscsiadm "$@" --login || [ $? = 15 ] || failed=1 # 15: logged in already.
}}
{logins})sh",
                       fmt::arg("names", joined(names, " | ")), fmt::arg("checks", chap_checks(host.chap)),
                       fmt::arg("settings", chap_settings(host.chap)), fmt::arg("logins", logins));
}

// An initiator port's ID is an extension that the host chooses, then the GUID of its adapter's port.
std::string srp_logins(const Job& job, const Host& host) {
    std::string logins;
    for (const std::string& id : port_names(host, scsi::Protocol::srp)) {
        for (const cluster::NodeInfo& node : job.nodes()) {
            for (const NodeProfile::SrpPort& each : job.profile(node.id).srp) {
                const srp::PortConfig port =
                    srp_port(job.config.system, node.id, each.place, rdma::Address::parse(each.address));
                const std::string line =
                    fmt::format("{},initiator_ext={}", srp::add_target_line(port), id.substr(0, 16));
                logins += fmt::format("srp_login {} {}\n", id.substr(16), shell_quoted(line));
            }
        }
    }
    return logins;
}

std::string srp_part(const Job& job, const Host& host) {
    const std::string logins = srp_logins(job, host);
    if (logins.empty()) return "";
    return fmt::format(R"sh(
# SRP. srp_daemon cannot discover this target, so a script writes to add_target, and systemd runs it at boot.
mkdir -p /usr/local/sbin /etc/systemd/system
cat >/usr/local/sbin/{unit} <<'END'
#!/bin/sh
modprobe ib_srp || exit
failed=0
srp_login() {{ # The GUID of a port of this machine, and the line for its add_target.
    for adapter in /sys/class/infiniband_srp/*; do
        device=$(cat "$adapter/ibdev") port=$(cat "$adapter/port") id_ext=${{2#*id_ext=}}
        [ "$(tr -d : <"/sys/class/infiniband/$device/ports/$port/gids/0" | cut -c17-32)" = "$1" ] || continue
        for known in /sys/class/scsi_host/*; do
            login=$(cd "$known" && cat local_ib_device local_ib_port id_ext ioc_guid 2>/dev/null | tr '\n' ' ')
            [ "$login" != "$device $port 0x${{id_ext%%,*}} 0x{guid:016x} " ] || return 0
        done
        echo "$2" >"$adapter/add_target" && return
    done
    echo "No port with the GUID $1 could log in to $2" >&2
    failed=1
}}
{logins}exit "$failed"
END
chmod +x /usr/local/sbin/{unit}
cat >/etc/systemd/system/{unit}.service <<'END'
[Unit]
Description=SRP logins to svcnode
Wants=network-online.target remote-fs-pre.target
After=network-online.target rdma-hw.target
Before=remote-fs-pre.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/{unit}
[Install]
WantedBy=multi-user.target
END
if [ -d /run/systemd/system ]; then systemctl enable {unit}.service; fi
/usr/local/sbin/{unit} || failed=1
)sh",
                       fmt::arg("unit", fmt::format("svcnode-srp-{:016x}", job.config.system.id)),
                       fmt::arg("guid", ioc_guid(job.config.system)), fmt::arg("logins", logins));
}

// Before the logins, so that the first path already makes a device with these settings.
constexpr std::string_view multipath_part = R"sh(
# multipathd joins the paths to a vdisk, prefers those of the node that owns it, and holds I/O while that fails over.
mkdir -p /etc/multipath/conf.d
cat >/etc/multipath/conf.d/svcnode.conf <<'END'
{}END
if command -v multipathd >/dev/null; then
    multipathd reconfigure >/dev/null 2>&1 || echo "Start multipathd, or this host will not fail over." >&2
else
    echo "Install multipath-tools, or this host will not fail over." >&2
fi
)sh";

}  // namespace

Reply hostsetup(Job& job, const Arguments& arguments) {
    const Host& host = job.config.hosts.named(arguments.object());
    const std::string logins = iscsi_part(job, host) + srp_part(job, host);
    if (logins.empty())
        throw Refusal(
            Code::unsuitable_object,
            "The host {} has no port of a transport that a node listens on; see addhostport, and [listen] "
            "in the configuration file",
            host.name);
    return Reply::message(
        fmt::format(R"sh(#!/bin/sh
# Attaches the host {} to the system {}. Run it on that host, as root.
set -e
failed=0
{}{}
# A vdisk appears once for each login. With several, use it through multipathd.
exit "$failed")sh",
                    host.name, job.settings.system_name,
                    job.cluster() != nullptr ? fmt::format(multipath_part, multipath_stanza) : "", logins));
}

}  // namespace svc::mgmt
