// Growing and shrinking vdisks.
#include <cmath>

#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/vdisks.h"
#include "mgmt/drafting.h"

namespace svc::mgmt {
namespace {

constexpr uint64_t max_vdisk_bytes = 256 * tib;
// The new size holds at once. This is only so that the next command finds the space free.
constexpr std::chrono::seconds trim_patience{8};

void check_blocks(uint64_t bytes, uint32_t block_bytes) {
    if (bytes % block_bytes != 0)
        throw Refusal(Code::invalid_value, "{} bytes are not a whole number of the vdisk's {}-byte blocks",
                      bytes, block_bytes);
}

// Each stays the same share of the vdisk.
void scale_warnings(vdisk::Draft& draft, const vdisk::Plan& before) {
    draft.edit_plan(before.serial, [&before](vdisk::Plan& plan) {
        for (vdisk::CopyPlan& copy : plan.copies) {
            const long double share =
                static_cast<long double>(before.find_copy(copy.id)->placement.thin.warning_sectors) /
                before.sectors;
            copy.placement.thin.warning_sectors = static_cast<uint64_t>(std::ceil(share * plan.sectors));
        }
    });
}

void expand_real(Job& job, const Vdisk& vdisk, const Arguments& arguments) {
    const uint64_t sectors = divide_up(arguments.size("rsize"), sector_bytes);
    const std::vector<uint64_t> copies = thin_copies(vdisk, arguments, "rsize");
    Drafting(job).commit([&](vdisk::Draft& draft) {
        for (const uint64_t copy : copies) draft.expand_real(vdisk.serial, copy, sectors);
    });
}

}  // namespace

void check_size(uint64_t bytes, uint64_t added_bytes, uint32_t block_bytes) {
    if (added_bytes > max_vdisk_bytes - bytes)
        throw Refusal(Code::limit_reached, "A vdisk may have at most {} TiB", max_vdisk_bytes / tib);
    check_blocks(added_bytes, block_bytes);
}

void expand_to(vdisk::Draft& draft, const Vdisk& vdisk, uint64_t sectors,
               const std::vector<uint64_t>& mdisks) {
    draft.expand(vdisk.serial, sectors, mdisks);
    scale_warnings(draft, vdisk.plan);
}

Reply expandvdisksize(Job& job, const Arguments& arguments) {
    arguments.refuse_together("size", "rsize");
    arguments.refuse_together("size", "copy");
    arguments.refuse_together("rsize", "mdisk");
    const Vdisk& vdisk = job.take(job.config.vdisks.named(arguments.object()));
    if (arguments.has("rsize")) {
        expand_real(job, vdisk, arguments);
        return {};
    }
    check_size(vdisk.bytes(), arguments.size(), vdisk.plan.block_bytes);
    if (vdisk.plan.replica) {
        if (arguments.has("mdisk"))
            throw Refusal(Code::conflicting_options, "The vdisk {} grows on two systems; leave out -mdisk",
                          vdisk.name);
        expand_relationship(job, vdisk, arguments.size() / sector_bytes);
        return {};
    }
    std::vector<uint64_t> pools;
    for (const vdisk::CopyPlan& copy : vdisk.plan.copies) pools.push_back(copy.pool);
    std::vector<uint64_t> mdisks;
    for (const vdisk::CopyRequest& request : copy_requests(job, pools, arguments))
        mdisks.insert(mdisks.end(), request.mdisks.begin(), request.mdisks.end());
    Drafting(job).commit([&](vdisk::Draft& draft) {
        expand_to(draft, vdisk, vdisk.plan.sectors + arguments.size() / sector_bytes, mdisks);
    });
    return {};
}

Reply shrinkvdisksize(Job& job, const Arguments& arguments) {
    const Vdisk& vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const uint64_t serial = vdisk.serial;
    const uint64_t bytes = arguments.size();
    if (bytes >= vdisk.bytes())
        throw Refusal(Code::invalid_value, "The vdisk {} has only {}; -size is how much to take away",
                      vdisk.name, capacity_text(vdisk.bytes()));
    check_blocks(bytes, vdisk.plan.block_bytes);
    Drafting(job).commit([&](vdisk::Draft& draft) {
        draft.shrink(serial, vdisk.plan.sectors - bytes / sector_bytes);
        scale_warnings(draft, vdisk.plan);
    });
    job.await(
        [&] {
            const Vdisk* now = job.config.vdisks.find(serial);
            return now == nullptr || (!now->plan.is_trimming() && now->plan.shed.empty());
        },
        trim_patience);
    return {};
}

}  // namespace svc::mgmt
