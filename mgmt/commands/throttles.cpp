// Making, changing and listing throttles.
#include "mgmt/commands/throttles.h"

#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

constexpr uint64_t max_iops = uint64_t{1} << 25;
constexpr uint64_t max_mib_per_second = uint64_t{1} << 20;

struct TargetType {
    std::string_view name;  // Also that of the option which names such an object.
    const Object* (*find)(const Configuration& config, uint64_t serial);
    const Object& (*named)(const Configuration& config, const std::string& name);
};

template <auto registry>
constexpr TargetType type_in(std::string_view name) {
    return {name,
            [](const Configuration& config, uint64_t serial) -> const Object* {
                return (config.*registry).find(serial);
            },
            [](const Configuration& config, const std::string& typed) -> const Object& {
                return (config.*registry).named(typed);
            }};
}

constexpr std::array target_types{
    type_in<&Configuration::vdisks>("vdisk"),
    type_in<&Configuration::hosts>("host"),
    type_in<&Configuration::host_clusters>("hostcluster"),
    type_in<&Configuration::pools>("mdiskgrp"),
};

bool is_void(const Throttle& throttle) { return throttle.iops == 0 && throttle.mib_per_second == 0; }

void apply_limits(Throttle& throttle, const Arguments& arguments) {
    if (arguments.has("iops")) throttle.iops = arguments.number("iops", 0, max_iops);
    if (arguments.has("bandwidth"))
        throttle.mib_per_second = arguments.number("bandwidth", 0, max_mib_per_second);
}

Reply mkthrottle(Job& job, const Arguments& arguments) {
    if (arguments.text("type") == "offload")
        throw Refusal(Code::invalid_value,
                      "Offloaded copies count against the throttles of their vdisks and hosts; make those");
    const TargetType& type = *std::ranges::find(target_types, arguments.text("type"), &TargetType::name);
    for (const TargetType& other : target_types)
        if (&other != &type && arguments.has(other.name))
            throw Refusal(Code::conflicting_options, "-type {0} takes -{0}, not -{1}", type.name, other.name);
    const Object& target = job.use(type.named(job.config, arguments.text(type.name)));
    if (const Throttle* existing = job.config.throttle_of(target.serial))
        throw Refusal(Code::already_exists, "{} has the throttle {} already; change that with chthrottle",
                      target.name, existing->name);
    Throttle throttle{job.new_object(job.config.throttles, arguments), target.serial};
    apply_limits(throttle, arguments);
    if (is_void(throttle)) throw Refusal(Code::option_missing, "Give -iops or -bandwidth, above 0");
    job.commit(Transaction().put(throttle));
    return Reply::created("Throttle", throttle.id);
}

Reply chthrottle(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    Throttle throttle = job.config.throttles.named(arguments.object());
    apply_name(throttle, job.config.throttles, arguments);
    apply_limits(throttle, arguments);
    if (is_void(throttle))
        throw Refusal(Code::invalid_value,
                      "That would leave {0} with no limit; remove it with rmthrottle {0}", throttle.name);
    job.commit(Transaction().put(throttle));
    return {};
}

Reply rmthrottle(Job& job, const Arguments& arguments) {
    job.commit(Transaction().erase(job.config.throttles.named(arguments.object())));
    return {};
}

std::string limit_text(const Throttle* throttle, uint64_t Throttle::*limit) {
    return throttle != nullptr && throttle->*limit != 0 ? std::to_string(throttle->*limit) : "";
}

void add_identity(Row& row, const Throttle* throttle) {
    row.add("throttle_id", id_text(throttle)).add("throttle_name", name_text(throttle));
}

void add_limits(Row& row, const Throttle* throttle) {
    row.add("IOPs_limit", limit_text(throttle, &Throttle::iops))
        .add("bandwidth_limit_MB", limit_text(throttle, &Throttle::mib_per_second));
}

Reply lsthrottle(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Throttle* throttle : chosen(job.config.throttles, arguments)) {
        Row& row = rows.emplace_back();
        add_identity(row, throttle);
        for (const TargetType& type : target_types)
            if (const Object* target = type.find(job.config, throttle->target))
                row.add("object_id", target->id)
                    .add("object_name", target->name)
                    .add("throttle_type", type.name);
        add_limits(row, throttle);
    }
    return listing(arguments, std::move(rows));
}

}  // namespace

void apply_rate(Job& job, const Vdisk& vdisk, const Arguments& arguments, Transaction& transaction) {
    const bool in_mib = arguments.has("unitmb");
    if (!arguments.has("rate") && !in_mib) return;
    const uint64_t rate = arguments.number("rate", 0, in_mib ? max_mib_per_second : max_iops);
    const Throttle* existing = job.config.throttle_of(vdisk.serial);
    if (existing == nullptr && rate == 0) return;
    Throttle throttle = existing != nullptr ? *existing : Throttle{job.config.throttles.unused(1).front()};
    if (existing == nullptr) throttle.serial = job.new_serial();
    throttle.target = vdisk.serial;
    (in_mib ? throttle.mib_per_second : throttle.iops) = rate;
    is_void(throttle) ? transaction.erase(throttle) : transaction.put(throttle);
}

void add_throttle_fields(Row& row, const Throttle* throttle) {
    add_identity(row, throttle);
    add_limits(row, throttle);
}

Subject throttle_commands() {
    const Option iops{"iops", "N",
                      "Commands a second that read, write or unmap, up to 33554432; 0 for no limit."};
    const Option bandwidth{"bandwidth", "MBPS", "MiB a second, up to 1048576; 0 for no limit."};
    return {"Throttles",
            {
                {"mkthrottle",
                 "Limit a vdisk, host, host cluster or pool. Each I/O group holds its vdisks to the limit.",
                 Role::administrator,
                 {{"type", "vdisk|host|hostcluster|mdiskgrp|offload",
                   "Give the option of that name too. `offload` is refused, as copies obey the other four.",
                   Need::required},
                  {"vdisk", "VDISK", "For all hosts together."},
                  {"host", "HOST", "For all its vdisks together."},
                  {"hostcluster", "CLUSTER", "For all its hosts together."},
                  {"mdiskgrp", "POOL", "For all its vdisks together."},
                  iops,
                  bandwidth,
                  {"name", "NAME", "By default `throttle` and a number."}},
                 {},
                 mkthrottle},
                {"chthrottle",
                 "Change a throttle, also for the commands that are waiting for it.",
                 Role::administrator,
                 {iops, bandwidth, {"name", "NAME", "The new name."}},
                 {"THROTTLE"},
                 chthrottle},
                {"rmthrottle", "Remove a throttle.", Role::administrator, {}, {"THROTTLE"}, rmthrottle},
                {"lsthrottle",
                 "List throttles, or show one.",
                 Role::monitor,
                 {},
                 {"THROTTLE", Need::optional},
                 lsthrottle},
            }};
}

}  // namespace svc::mgmt
