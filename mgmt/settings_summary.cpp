// The settings as `svcnode --check` prints them.
#include <fmt/format.h>

#include "drivers/backend/backend.h"
#include "mgmt/settings.h"

namespace svc::mgmt {
namespace {

std::string cluster_summary(const Settings& settings) {
    const EtcdSettings& etcd = settings.etcd;
    std::string text;
    for (const std::string& endpoint : etcd.endpoints) text += fmt::format("etcd {}\n", endpoint);
    if (!etcd.ca_file.empty()) text += fmt::format("etcd_ca {}\n", etcd.ca_file);
    if (!etcd.cert_file.empty())
        text += fmt::format("etcd_cert {}\netcd_key {}\n", etcd.cert_file, etcd.key_file);
    return text + fmt::format("io_group {}\nlease {}ms\nfabric {} over {}, reached at {}\n",
                              settings.io_group, settings.lease / millisecond, settings.fabric_listen->text(),
                              settings.fabric_provider, settings.fabric_advertise->text());
}

}  // namespace

std::string settings_summary(const Settings& settings) {
    std::string text =
        fmt::format("name {}\nsystem {}\nstate_dir {}\ncores {}\ncache {} MiB in {}, {} a UPS\n",
                    settings.name, settings.system_name, settings.state_dir,
                    settings.cores.empty() ? "any" : fmt::to_string(fmt::join(settings.cores, " ")),
                    settings.cache_bytes / mib, settings.memory_dir, settings.ups ? "with" : "without");
    for (const auto& address : settings.iscsi) text += fmt::format("iscsi {}\n", address.text());
    for (const auto& address : settings.iser) text += fmt::format("iser {}\n", address.text());
    for (const auto& address : settings.srp) text += fmt::format("srp {}\n", address.text());
    if (settings.rest) text += fmt::format("rest {}\n", settings.rest->text());
    if (settings.metrics) text += fmt::format("metrics {}\n", settings.metrics->text());
    for (const std::string& path : settings.paths)
        text += fmt::format("path {}\n", backend::is_url(path) ? "(an iSCSI URL)" : path);
    if (!settings.initiator_name.empty()) text += fmt::format("initiator_name {}\n", settings.initiator_name);
    const backend::Timeouts& timeouts = settings.timeouts;
    text +=
        fmt::format("io_timeout {}ms\nno_path_timeout {}ms\nprobe_interval {}ms\n", timeouts.io / millisecond,
                    timeouts.no_path / millisecond, timeouts.probe / millisecond);
    if (settings.clustered()) text += cluster_summary(settings);
    if (!settings.clustered() && settings.fabric_listen)
        text += fmt::format("fabric {}\n", settings.fabric_listen->text());
    return text + "The file is valid.\n";
}

}  // namespace svc::mgmt
