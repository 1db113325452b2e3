#include "mgmt/commands/copy_options.h"

#include <charconv>

namespace svc::mgmt {
namespace {

constexpr uint64_t default_warning_percent = 80;

// "12.5", without its sign.
std::optional<uint64_t> parse_percentage(std::string_view text, uint64_t whole_bytes) {
    double percent = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), percent, std::chars_format::fixed);
    if (error != std::errc() || end != text.end() || !(percent >= 0 && percent <= 100)) return std::nullopt;
    return static_cast<uint64_t>(static_cast<long double>(whole_bytes) * percent / 100);
}

}  // namespace

std::vector<Option> with_thin_options(std::vector<Option> options) {
    options.insert(
        options.end(),
        {{"rsize", "N%|SIZE",
          "Makes it thin, with this much space to begin with; 0 will do with -autoexpand."},
         {"autoexpand", "", "A thin copy takes space from its pool as it is written, and keeps -rsize free."},
         grain_option,
         warning_option,
         easy_tier_option});
    return options;
}

uint32_t rate_from(const Arguments& arguments, std::string_view option, uint32_t otherwise) {
    return arguments.has(option) ? static_cast<uint32_t>(arguments.number(option, 0, vdisk::max_rate))
                                 : otherwise;
}

uint64_t share_of(const Arguments& arguments, std::string_view option, uint64_t whole_bytes) {
    const std::string_view text = arguments.text(option);
    const auto bytes = text.ends_with('%')
                           ? parse_percentage(trimmed(text.substr(0, text.size() - 1)), whole_bytes)
                           : parse_size(text, arguments.unit());
    if (!bytes || *bytes > whole_bytes)
        throw Refusal(Code::invalid_value,
                      "-{} takes a percentage from 0% to 100%, or a size up to {}, not \"{}\"", option,
                      capacity_text(whole_bytes), text);
    return *bytes;
}

vdisk::Thin growing_thin(const Arguments& arguments, uint64_t bytes, uint64_t buffer_bytes) {
    const uint64_t grain_kib = arguments.has("grainsize") ? arguments.number("grainsize", 32, 256) : 256;
    const uint64_t warning_bytes = arguments.has("warning") ? share_of(arguments, "warning", bytes)
                                                            : bytes * default_warning_percent / 100;
    return {.grain_sectors = static_cast<uint32_t>(grain_kib * kib / sector_bytes),
            .autoexpand = true,
            .buffer_sectors = divide_up(buffer_bytes, sector_bytes),
            .warning_sectors = divide_up(warning_bytes, sector_bytes)};
}

vdisk::Thin thin_from(const Arguments& arguments, uint64_t bytes) {
    if (!arguments.has("rsize")) {
        for (const char* option : {"autoexpand", "grainsize", "warning"})
            if (arguments.has(option))
                throw Refusal(Code::option_missing,
                              "-{} is for a thin copy; give -rsize too, as in -rsize 2%", option);
        return {};
    }
    vdisk::Thin thin = growing_thin(arguments, bytes, share_of(arguments, "rsize", bytes));
    thin.autoexpand = arguments.has("autoexpand");
    return thin;
}

std::vector<vdisk::CopyRequest> copy_requests(Job& job, const std::vector<uint64_t>& pools,
                                              const Arguments& arguments, const vdisk::Thin& thin) {
    std::set<uint64_t> named;
    for (const std::string& name : arguments.list("mdisk")) {
        const Mdisk& mdisk = job.config.mdisks.named(name);
        if (std::ranges::count(pools, mdisk.pool) == 0 || mdisk.disk.mode != backend::MdiskMode::managed)
            throw Refusal(Code::unsuitable_object, "The mdisk {} is not a managed one of the pool {}",
                          mdisk.name, job.config.pools.at(pools.front()).name);
        named.insert(mdisk.serial);
    }
    std::vector<vdisk::CopyRequest> requests;
    for (const uint64_t pool : pools) {
        requests.push_back({.pool = job.use(job.config.pools.at(pool)).serial, .thin = thin});
        for (const uint64_t mdisk : named)
            if (job.config.mdisks.at(mdisk).pool == pool) requests.back().mdisks.push_back(mdisk);
    }
    return requests;
}

std::vector<const vdisk::CopyPlan*> listed_copies(const Vdisk& vdisk) {
    std::vector<const vdisk::CopyPlan*> copies;
    for (const vdisk::CopyPlan& copy : vdisk.plan.copies)
        if (!copy.migrant) copies.push_back(&copy);
    std::ranges::sort(copies, {}, &vdisk::CopyPlan::number);
    return copies;
}

std::vector<const vdisk::CopyPlan*> chosen_copies(const Vdisk& vdisk, const Arguments& arguments,
                                                  std::string_view option) {
    std::vector<const vdisk::CopyPlan*> copies = listed_copies(vdisk);
    if (!arguments.has(option)) return copies;
    const uint64_t number = arguments.number(option, 0, UINT32_MAX);
    std::erase_if(copies, [number](const vdisk::CopyPlan* copy) { return copy->number != number; });
    if (copies.empty())
        throw Refusal(Code::no_such_copy, "The vdisk {0} has no copy {1}; see lsvdiskcopy {0}", vdisk.name,
                      number);
    return copies;
}

std::vector<uint64_t> thin_copies(const Vdisk& vdisk, const Arguments& arguments, std::string_view option) {
    std::vector<uint64_t> ids;
    for (const vdisk::CopyPlan* copy : chosen_copies(vdisk, arguments))
        if (copy->placement.thin) ids.push_back(copy->id);
    if (ids.empty())
        throw Refusal(Code::unsuitable_object,
                      "-{} is for a thin copy, and this one of {} is thick; convert it with addvdiskcopy "
                      "-rsize 2% -autoexpand -autodelete",
                      option, vdisk.name);
    return ids;
}

}  // namespace svc::mgmt
