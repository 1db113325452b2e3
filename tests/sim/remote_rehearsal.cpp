#include "tests/sim/remote_rehearsal.h"

namespace svc::sim {
namespace {

using vdisk::Draft;
using vdisk::FlashPlan;

const Counter checked("remote copy", "a snapshot of a secondary was checked");
const Counter amid_update("remote copy", "a secondary was snapshotted in the middle of an update");

}  // namespace

Rehearsal::Rehearsal(RemoteSystem& secondary) : system_(secondary) {
    for (const uint64_t vdisk : system_.vdisks) {
        const uint64_t target = system_.create_like(vdisk);
        if (target == 0) return;
        targets_.push_back(target);
    }
    RemoteSystem::Promise promise = system_.promise();
    if (!start()) return;
    promise.latest = moment();
    promise_ = promise;
}

bool Rehearsal::start() {
    Management& management = system_.site.management;
    const uint64_t group = management.new_serial();
    const uint32_t rate = one_of({0U, 0U, 20U, vdisk::default_rate});
    std::vector<uint64_t> maps;
    const bool is_starting = system_.tie("rehearse", [&](Draft& draft) {
        for (size_t member = 0; member < targets_.size(); ++member)
            draft.add_flash({.serial = maps.emplace_back(management.new_serial()),
                             .source = system_.vdisks[member],
                             .target = targets_[member],
                             .group = group,
                             .rate = rate});
        draft.start(maps, false, now() / second);
    });
    if (!is_starting) return false;
    if (system_.replica().frozen) amid_update();
    const auto first = [&]() -> const FlashPlan& { return system_.catalog().flash(maps[0]); };
    system_.await("a FlashCopy does not start", [&] { return first().phase != FlashPlan::Phase::starting; });
    return !first().refused;
}

void Rehearsal::finish() {
    if (const std::optional<Image> image = promise_ ? system_.enter().hosts.read(targets_) : std::nullopt) {
        system_.check(*image, *promise_, "a snapshot");
        checked();
    }
    for (const uint64_t target : targets_) system_.enter().site.admin.remove(target, true);
}

}  // namespace svc::sim
