#include "mgmt/sole_custodian.h"

namespace svc::mgmt {

SoleCustodian::SoleCustodian(Shard& shard, Volumes& volumes, scsi::Server& scsi, group::States stored,
                             std::function<void(Release)> on_released)
    : shard_(shard),
      volumes_(volumes),
      scsi_(scsi),
      stored_(std::move(stored)),
      on_released_(std::move(on_released)) {}

void SoleCustodian::start() {
    started_ = true;
    for (const auto& [serial, retirement] : retirements_) take_from_hosts(serial);
}

void SoleCustodian::add_vdisk(group::VdiskConfig config) {
    if (auto stored = stored_.extract(config.tenure)) config.disk.saved_state = std::move(stored.mapped());
    scsi_.add_disk(config.disk);
}

void SoleCustodian::retire_vdisk(uint64_t serial, bool keep_data) {
    if (!volumes_.has(serial)) return;
    const auto [entry, first] = retirements_.try_emplace(serial, shard_);
    entry->second.keep_data = keep_data;
    if (first && started_) take_from_hosts(serial);
}

void SoleCustodian::take_from_hosts(uint64_t serial) {
    scsi_.remove_disk(serial, [this, serial] { empty_and_release(serial); });
}

void SoleCustodian::empty_and_release(uint64_t serial) {
    const auto release = [this, serial] {
        volumes_.remove(serial, [this, serial](Status) {
            retirements_.erase(serial);
            on_released_({serial, serial});
        });
    };
    if (!retirements_.at(serial).keep_data) return release();
    volumes_.drain(serial, [this, serial, release](Status status) {
        if (status == Status::ok) return release();
        retirements_.at(serial).retry.start(second, [this, serial] { empty_and_release(serial); });
    });
}

}  // namespace svc::mgmt
