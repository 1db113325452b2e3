// Partnerships with other systems.
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/partners.h"

namespace svc::mgmt {
namespace {

using namespace std::chrono_literals;
using fabric::Reach;

constexpr uint16_t usual_fabric_port = 7470;
constexpr uint64_t max_link_mbits = 1'000'000;

std::string id_of(uint64_t system) { return system != 0 ? fmt::format("{:016X}", system) : ""; }

std::string address_from(const std::string& typed) {
    try {
        const SocketAddress address = SocketAddress::parse(typed, usual_fabric_port);
        if (address.is_wildcard()) throw Error("{} is no address to connect to", typed);
        return address.text();
    } catch (const Error& error) {
        throw Refusal(Code::invalid_value, "-clusterip takes the other system's fabric address: {}",
                      error.what());
    }
}

// It takes long, so it comes before anything is looked up.
std::string secret_from(Job& job, const Arguments& arguments) {
    if (!arguments.has("chapsecret")) return "";
    if (arguments.text("chapsecret").empty())
        throw Refusal(Code::invalid_value, "-chapsecret must not be empty");
    std::string stretched;
    job.unlocked([&] { stretched = fabric::stretch_secret(arguments.text("chapsecret")); });
    return stretched;
}

void apply_addresses(const Job& job, Partnership& partnership, const Arguments& arguments) {
    if (!arguments.has("clusterip")) return;
    partnership.addresses.clear();
    partnership.nodes.clear();
    for (const std::string& typed : split(arguments.text("clusterip"), ","))
        partnership.addresses.push_back(address_from(typed));
    if (partnership.addresses.empty() || partnership.addresses.size() > max_nodes)
        throw Refusal(Code::invalid_value, "-clusterip takes from 1 to {} addresses", max_nodes);
    for (const auto& [id, other] : job.config.partnerships.by_id())
        for (const std::string& address : partnership.addresses)
            if (other.serial != partnership.serial &&
                std::ranges::count(other.addresses, address) + std::ranges::count(other.nodes, address) > 0)
                throw Refusal(Code::already_exists,
                              "The partnership {} has the address {}; use chpartnership", other.name,
                              address);
}

void apply_link(Partnership& partnership, const Arguments& arguments) {
    if (arguments.has("linkbandwidthmbits"))
        partnership.link_mbits =
            static_cast<uint32_t>(arguments.number("linkbandwidthmbits", 0, max_link_mbits));
    if (arguments.has("backgroundcopyrate"))
        partnership.copy_percent = static_cast<uint32_t>(arguments.number("backgroundcopyrate", 1, 100));
    if (arguments.text_or("compressed", "no") == "yes")
        throw Refusal(Code::invalid_value,
                      "Traffic between systems is not compressed; leave out -compressed");
    for (const size_t link : {0, 1})
        partnership.links.at(link) =
            arguments.text_or(link == 0 ? "link1" : "link2", partnership.links.at(link));
}

// So that the next command finds the partner, if that has made its side.
Reach await_contact(Job& job, uint64_t serial) {
    const auto start = std::chrono::steady_clock::now();
    while (true) {
        job.pause(20ms);
        const Partnership* partnership = job.config.partnerships.find(serial);
        if (partnership == nullptr) return Reach::stopped;
        const Reach reach = job.partners().contact(*partnership).reach;
        const auto patience = reach == Reach::identifying ? 5s : reach == Reach::unreachable ? 1s : 0s;
        if (std::chrono::steady_clock::now() - start >= patience) return reach;
    }
}

Reply mkippartnership(Job& job, const Arguments& arguments) {
    if (!job.settings.fabric_listen)
        throw Refusal(
            Code::wrong_state,
            "The node has no address for other systems; add [fabric] to its configuration file, with a "
            "line such as listen = \"192.0.2.1:{}\", and restart it",
            usual_fabric_port);
    const std::string secret = secret_from(job, arguments);
    Partnership partnership{job.new_object(job.config.partnerships, arguments)};
    partnership.stretched_secret = !secret.empty() ? secret : job.config.system.stretched_secret;
    if (partnership.stretched_secret.empty())
        throw Refusal(Code::option_missing,
                      "A partnership needs a secret; give -chapsecret, or first run chsystem -chapsecret "
                      "SECRET on both systems");
    apply_addresses(job, partnership, arguments);
    apply_link(partnership, arguments);
    job.commit(Transaction().put(partnership));
    if (await_contact(job, partnership.serial) != Reach::ourselves) return {};
    job.lock_cluster();
    job.commit(Transaction().erase(partnership));
    throw Refusal(Code::invalid_value, "{} is this system's own address; give that of the other",
                  arguments.text("clusterip"));
}

Reply chpartnership(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    arguments.refuse_together("start", "stop");
    const std::string secret = secret_from(job, arguments);
    Partnership partnership = job.take(named_partnership(job, arguments.object()));
    if (!secret.empty()) partnership.stretched_secret = secret;
    apply_addresses(job, partnership, arguments);
    apply_link(partnership, arguments);
    if (arguments.has("start") || arguments.has("stop")) partnership.stopped = arguments.has("stop");
    job.commit(Transaction().put(partnership));
    await_contact(job, partnership.serial);
    return {};
}

Reply chsystem(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    arguments.refuse_together("chapsecret", "nochapsecret");
    const std::string secret = secret_from(job, arguments);
    System system = job.config.system;
    system.stretched_secret = secret;
    job.commit(Transaction().put(system));
    return {};
}

Reply rmpartnership(Job& job, const Arguments& arguments) {
    const Partnership& partnership = job.take(named_partnership(job, arguments.object()));
    for (const auto& [id, relationship] : job.config.relationships.by_id())
        if (job.catalog().plan(relationship.vdisk).replica.partner == partnership.system)
            throw Refusal(Code::wrong_remote_state,
                          "The relationship {} needs this partnership; remove it first with rmrcrelationship",
                          relationship.name);
    for (const auto& [id, group] : job.config.remote_groups.by_id())
        if (group.partner == partnership.system)
            throw Refusal(
                Code::wrong_remote_state,
                "The consistency group {} needs this partnership; remove it first with rmrcconsistgrp",
                group.name);
    job.commit(Transaction().erase(partnership));
    return {};
}

std::string_view status_of(const Partnership& partnership, Reach reach) {
    if (reach == Reach::connected) return "fully_configured";
    if (partnership.stopped)
        return partnership.system != 0 ? "fully_configured_stopped" : "partially_configured_local_stopped";
    if (reach == Reach::partner_stopped) return "fully_configured_remote_stopped";
    return partnership.system == 0 || reach == Reach::no_partnership ? "partially_configured_local"
                                                                     : "not_present";
}

// Of this system itself, if there is no partnership.
Row partnership_row(Job& job, const Partnership* partnership, bool detailed) {
    const bool is_remote = partnership != nullptr;
    const Partnership listed = is_remote ? *partnership : Partnership();
    const auto if_remote = [is_remote](const auto& value) {
        return is_remote ? fmt::format("{}", value) : "";
    };
    const fabric::Contact contact = is_remote ? job.partners().contact(listed) : fabric::Contact();
    const SocketAddress address =
        is_remote ? SocketAddress::parse(listed.addresses.front()) : SocketAddress();
    Row row;
    row.add("id", id_of(is_remote ? listed.system : job.config.system.id))
        .add("name", is_remote ? listed.name : job.settings.system_name)
        .add("location", is_remote ? "remote" : "local")
        .add("partnership", if_remote(status_of(listed, contact.reach)))
        .add("type", if_remote(address.family() == AF_INET ? "ipv4" : "ipv6"))
        .add("cluster_ip", !is_remote                            ? ""
                           : address.port() == usual_fabric_port ? address.host()
                                                                 : address.text())
        .add("event_log_sequence", "")
        .add("detail", contact.detail);
    if (!detailed) return row;
    row.add("console_IP", !is_remote                          ? console_address(job.settings)
                          : contact.reach == Reach::connected ? console_of(job, listed.system)
                                                              : "")
        .add("link_bandwidth_mbits", if_remote(listed.link_mbits))
        .add("background_copy_rate", if_remote(listed.copy_percent))
        .add("compressed", if_remote("no"))
        .add("link1", listed.links[0])
        .add("link2", listed.links[1])
        .add("node_addresses", joined(listed.nodes.empty() ? listed.addresses : listed.nodes, ","));
    return row;
}

Reply lspartnership(Job& job, const Arguments& arguments) {
    const bool detailed = wants_details(arguments);
    if (const std::optional<std::string>& typed = arguments.operand()) {
        const bool is_local =
            lower_case(*typed) == lower_case(id_of(job.config.system.id)) ||
            (*typed == job.settings.system_name && !job.config.partnerships.has_name(*typed));
        const Partnership* named = is_local ? nullptr : &named_partnership(job, *typed, Code::no_such_object);
        return listing(arguments, {partnership_row(job, named, detailed)});
    }
    std::vector<Row> rows{partnership_row(job, nullptr, false)};
    for (const auto& [id, partnership] : job.config.partnerships.by_id())
        rows.push_back(partnership_row(job, &partnership, false));
    return Reply::list(std::move(rows));
}

}  // namespace

const Partnership& named_partnership(const Job& job, const std::string& typed, Code if_missing) {
    const std::string name(trimmed(typed));
    if (job.config.partnerships.has_name(name)) return job.config.partnerships.named(name);
    std::vector<std::string> names;
    for (const auto& [id, partnership] : job.config.partnerships.by_id()) {
        if (partnership.system != 0 && lower_case(id_of(partnership.system)) == lower_case(name))
            return partnership;
        for (const std::string& address : partnership.addresses)
            if (address == name || address == fmt::format("{}:{}", name, usual_fabric_port))
                return partnership;
        names.push_back(partnership.name);
    }
    const std::string advice = suggestion(name, names);
    throw Refusal(if_missing, "There is no partnership with {}{}", name,
                  advice.empty() ? "; see lspartnership" : advice);
}

void apply_allowed_partner(const Job& job, Vdisk& vdisk, const Arguments& arguments) {
    if (!arguments.has("allowpartner")) return;
    const std::string& typed = arguments.text("allowpartner");
    vdisk.open_to = lower_case(typed) == "none" ? 0 : partner_from(job, typed);
}

uint64_t partner_from(const Job& job, const std::string& typed) {
    const Partnership& partnership = named_partnership(job, typed);
    if (partnership.system == 0)
        throw Refusal(Code::wrong_remote_state,
                      "The partner {} has never been reached; see lspartnership on both systems",
                      partnership.name);
    return partnership.system;
}

Subject partnership_commands() {
    const std::vector<Option> link{
        {"linkbandwidthmbits", "N", "The megabits a second that the link has; by default 0, for no limit."},
        {"backgroundcopyrate", "PERCENT",
         "The share of that which first copies, resynchronizations and cycles may use; by default 100."},
        {"type", "ipv4|ipv6", "Accepted for SVC's clients; the address says which."},
        {"compressed", "yes|no", "Accepted for SVC's clients, if it is `no`."},
        {"link1", "NAME", "Only stored and listed, for SVC's clients."},
        {"link2", "NAME", "Likewise."}};
    const auto options = [&link](Need need, std::vector<Option> own) {
        own.push_back({"clusterip", "ADDRESS[:PORT],...",
                       "The `fabric.listen` of a node of the other system, which then names its other nodes. "
                       "Through NAT or a relay, give one for each node.",
                       need});
        own.push_back({"chapsecret", "SECRET",
                       "The same on both systems; at first that of chsystem, if it has set one."});
        own.insert(own.end(), link.begin(), link.end());
        return own;
    };
    return {
        "Partnerships",
        {{"mkippartnership",
          "Make this side of a partnership with another system. It is `fully_configured` once that has made "
          "its side, with the same secret.",
          Role::administrator,
          options(Need::required, {}),
          {},
          mkippartnership},
         {"chpartnership",
          "Change, stop or start this side of a partnership.",
          Role::administrator,
          options(Need::optional,
                  {{"start", "", "Connect again."},
                   {"stop", "", "Disconnect; its relationships act as if the link were cut."}}),
          {"SYSTEM"},
          chpartnership},
         {"chsystem",
          "Set the secret of partnerships that are made without -chapsecret, as Ansible makes them. Those "
          "that exist keep theirs.",
          Role::administrator,
          {{"chapsecret", "SECRET", "The same on both systems."}, {"nochapsecret", "", "Forget it."}},
          {},
          chsystem},
         {"rmpartnership",
          "Remove this side of a partnership that has no relationships or groups.",
          Role::administrator,
          {},
          {"SYSTEM"},
          rmpartnership},
         {"lspartnership",
          "List this system and its partners, or show one. `detail` says why one is not connected.",
          Role::monitor,
          {},
          {"SYSTEM", Need::optional},
          lspartnership}}};
}

}  // namespace svc::mgmt
