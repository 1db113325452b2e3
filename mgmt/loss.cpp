#include "mgmt/loss.h"

namespace svc::mgmt {

Transaction loss_in(const Configuration& config, uint32_t io_group, const group::Loss& loss) {
    const std::set<uint64_t> named(loss.offline.begin(), loss.offline.end());
    Transaction transaction;
    for (const auto& [id, vdisk] : config.vdisks.by_id()) {
        if (vdisk.io_group() != io_group || vdisk.corrupt) continue;
        if (!named.contains(vdisk.serial) && !(loss.all_offline && vdisk.may_be_dirty())) continue;
        Vdisk marked = vdisk;
        marked.corrupt = true;
        transaction.put(marked);
    }
    return transaction;
}

std::string loss_text(bool vdisks_offline) {
    return vdisks_offline ? "cached vdisks are offline until recovervdisk"
                          : "as after a power cut, writes that no host had flushed may be gone";
}

}  // namespace svc::mgmt
