#include "mgmt/meter_reader.h"

namespace svc::mgmt {

MeterReader::MeterReader(Shards& shards, Storage& storage, Homes& homes)
    : shards_(shards), storage_(storage), homes_(homes) {
    for (uint32_t number = 0; number < shards.size(); ++number) {
        Reactor& reactor = shards.reactor(number);
        reactor.call([&] {
            samplers_.emplace_back(reactor.shard(), number < homes.size() ? &homes[number] : nullptr,
                                   number == 0 ? &storage.backend() : nullptr);
        });
    }
}

std::vector<Reading> MeterReader::readings(const Question& question) const {
    const bool is_about_one = question.subject != 0;
    MeterSums sums{.first = is_about_one ? question.subject : question.from,
                   .last = is_about_one ? question.subject : UINT64_MAX,
                   .most = max_readings};
    if (question.from == 0) sums.by_serial[0] = {};
    for (const Home& home : homes_)
        home.reactor.call([&] {
            if (question.from == 0)
                for (const auto& [port, meter] : home.scsi->port_meters()) sums.by_serial[0] += meter;
            if ((question.metered & metered_vdisks) != 0) home.scsi->add_disk_meters(sums);
            if ((question.metered & metered_hosts) != 0) home.scsi->add_host_meters(sums);
        });
    if ((question.metered & metered_mdisks) != 0)
        shards_.reactor().call([&] { storage_.backend().add_meters(sums); });

    std::vector<Reading> list;
    for (const auto& [serial, meter] : sums.by_serial)
        if (list.size() < max_readings) list.push_back({serial, meter});
    return list;
}

std::vector<Sample> MeterReader::samples() const {
    std::vector<Sample> sums;
    for (uint32_t number = 0; number < samplers_.size(); ++number) {
        std::vector<Sample> part;
        shards_.reactor(number).call([&] { part = samplers_[number].samples(); });
        add_samples(sums, part);
    }
    return sums;
}

}  // namespace svc::mgmt
