#include "mgmt/sampler.h"

#include <cmath>
#include <ctime>

#include "cache/cache.h"
#include "mgmt/home.h"

namespace svc::mgmt {
namespace {

void add_flow(Sample& sample, Sample::Index flow, const Tally& tally) {
    sample.values[flow] += tally.count();
    sample.values[flow + 1] += tally.bytes;
    sample.values[flow + 2] += tally.time;
}

void add_ports(Sample& sample, const scsi::Server& server) {
    for (const auto& [port, meter] : server.port_meters()) {
        add_flow(sample, Sample::vdisk_reads, meter.reads);
        add_flow(sample, Sample::vdisk_writes, meter.writes);
        // A node's ports are TCP's, iSER's, and then SRP's.
        const int place = port - scsi::first_relative_port(scsi::node_of_port(port));
        if (place > 1) continue;
        for (const Tally* tally : {&meter.reads, &meter.writes})
            add_flow(sample, place == 0 ? Sample::iscsi : Sample::iser, *tally);
    }
}

Nanos processor_time() {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * second + used.tv_nsec;
}

}  // namespace

void add_samples(std::vector<Sample>& sums, const std::vector<Sample>& part) {
    sums.resize(std::max(sums.size(), part.size()));
    for (size_t age = 0; age < part.size(); ++age)
        for (size_t index = 0; index < Sample::count; ++index)
            sums[age].values[index] += part[age].values[index];
}

Sampler::Sampler(Shard& shard, Home* home, const backend::Backend* back_end)
    : shard_(shard), home_(home), back_end_(back_end), last_totals_(totals()), timer_(shard) {
    await_next_second();
}

Sample Sampler::totals() const {
    Sample sample;
    sample.values[Sample::busy_time] = processor_time();
    sample.values[Sample::shard_time] = shard_.clock().now();
    if (back_end_ != nullptr) {
        add_flow(sample, Sample::mdisk_reads, back_end_->total_meter().reads);
        add_flow(sample, Sample::mdisk_writes, back_end_->total_meter().writes);
    }
    if (home_ == nullptr) return sample;
    add_ports(sample, *home_->scsi);
    const cache::Cache& cache = home_->volumes.cache();
    sample.values[Sample::dirty_pages] = cache.dirty_pages();
    sample.values[Sample::used_pages] = cache.total_pages() - cache.free_pages();
    sample.values[Sample::cache_pages] = cache.total_pages();
    return sample;
}

// On the second, so that all shards' samples are of the same time.
void Sampler::await_next_second() {
    timer_.start(second - shard_.now() % second, [this] { take_sample(); });
}

void Sampler::take_sample() {
    const Sample before = std::exchange(last_totals_, totals());
    Sample& sample = ring_[taken_++ % ring_.size()] = last_totals_;
    // The first one is short, and scaling it up would make a peak of very little.
    const uint64_t elapsed = sample.values[Sample::shard_time] - before.values[Sample::shard_time];
    const double seconds = std::max(1.0, static_cast<double>(elapsed) / second);
    for (size_t index = 0; index <= Sample::shard_time; ++index) {
        const auto growth = static_cast<double>(sample.values[index] - before.values[index]);
        sample.values[index] = std::llround(growth / seconds);
    }
    await_next_second();
}

std::vector<Sample> Sampler::samples() const {
    std::vector<Sample> list(std::min(taken_, ring_.size()));
    for (size_t age = 0; age < list.size(); ++age) list[age] = ring_[(taken_ - 1 - age) % ring_.size()];
    return list;
}

}  // namespace svc::mgmt
