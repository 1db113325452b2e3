// lsprogress, which svcctl polls for -wait.
#include "mgmt/commands/progress.h"

#include "mgmt/commands/copies.h"
#include "mgmt/commands/flashcopy.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

std::vector<Progress> removals(Job& job, const Followed& /*followed*/) {
    std::vector<Progress> list;
    for (const auto& [serial, retiree] : job.config.retirees)
        list.push_back(
            {.object = retiree,
             .total_bytes = retiree.bytes(),
             .detail = fmt::format("{} has yet to let go of it", io_group_name(retiree.io_group()))});
    for (const uint64_t serial : job.config.discarded_vdisks) {
        const Vdisk& snapshot = job.config.vdisks.at(serial);
        list.push_back({.object = snapshot,
                        .total_bytes = snapshot.bytes(),
                        .detail = "older snapshots are taking its data"});
    }
    return list;
}

constexpr std::array providers{
    ProgressProvider{"removal", removals},       ProgressProvider{"preparation", preparations},
    ProgressProvider{"flashcopy", flash_copies}, ProgressProvider{"cleaning", cleanings},
    ProgressProvider{"sync", synchronizations},  ProgressProvider{"migration", migrations},
    ProgressProvider{"evacuation", evacuations}, ProgressProvider{"remotecopy", remote_copies},
};

Row progress_row(std::string_view type, const std::string& work, const Progress& progress) {
    constexpr std::array states{"running", "paused", "done", "failed"};
    const bool is_done = progress.state == Progress::State::done;
    const uint64_t total = progress.total_bytes;
    const uint64_t done = is_done ? total : std::min(progress.done_bytes, total);
    Row row;
    row.add("work", work)
        .add("type", type)
        .add("object_id", progress.object.id)
        .add("object_name", progress.object.name)
        .add("status", states.at(static_cast<size_t>(progress.state)))
        .add("progress", is_done ? 100 : std::min<uint64_t>(99, done * 100 / std::max<uint64_t>(total, 1)))
        .add_capacity("done_capacity", done)
        .add_capacity("total_capacity", total)
        .add("detail", progress.detail);
    return row;
}

Reply lsprogress(Job& job, const Arguments& arguments) {
    const std::vector<std::string> named = arguments.list("work");
    std::vector<Row> rows;
    for (const ProgressProvider& provider : providers) {
        Followed followed;
        for (const std::string& work : named)
            if (const auto serial = parse_number(work.substr(work.find_last_not_of("0123456789") + 1));
                serial && work == work_name(provider.type, *serial))
                followed.insert(*serial);
        // A provider may have to ask other nodes.
        if (!named.empty() && followed.empty()) continue;
        for (const Progress& progress : provider.list(job, followed))
            if (named.empty() || followed.contains(progress.object.serial))
                rows.push_back(
                    progress_row(provider.type, work_name(provider.type, progress.object.serial), progress));
    }
    return Reply::list(std::move(rows));
}

}  // namespace

Subject progress_commands() {
    return {"Background work",
            {{"lsprogress",
              "List the work that goes on in the background. Its `status` is `running`, `paused`, `done` or "
              "`failed`; most work leaves the list once it is done.",
              Role::monitor,
              {{"work", "WORK:...", "Only these, as the field `work` names them."}},
              {},
              lsprogress}}};
}

}  // namespace svc::mgmt
