// Node: remote copy, between the SCSI server and the cache.
#include "core/plain_pages.h"
#include "tests/sim/node.h"
#include "vdisk/replicator.h"

namespace svc::sim {
namespace {

// The simulator's vdisks cannot fill a cache, so this stands for the wait for its pages.
class PageShortage final : public BlockDevice {
public:
    PageShortage(Process& process, cache::Volume& volume)
        : process_(process), pages_(process.shard.run_queue(), volume, volume.buffers()) {}

    void submit(BlockIo& io) override {
        if (waiting_.empty() && !one_in(odds_)) return pages_.submit(io);
        if (waiting_.empty()) {
            process_.post_after(spread(10 * millisecond, 2 * second), [this] {
                while (!waiting_.empty()) pages_.submit(waiting_.pop_front());
            });
        }
        waiting_.push_back(io);
    }
    uint64_t sectors() const override { return pages_.sectors(); }
    bool online() const override { return pages_.online(); }

private:
    Process& process_;
    PlainPages pages_;
    List<BlockIo> waiting_;
    const uint64_t odds_ = one_of({0, 0, 8, 64});
};

}  // namespace

void Node::start_replicator() { replicator = new vdisk::Replicator(process.shard, estate, wall_time); }

BlockDevice& Node::front_of(uint64_t vdisk, cache::Volume& volume) {
    if (replicator == nullptr) return volume;
    return replicator->attach(vdisk, volume, *new PageShortage(process, volume));
}

void Node::remove_front(uint64_t vdisk, const Action& done) {
    if (replicator == nullptr) return done();
    replicator->detach(vdisk, [kept = new Action(done)] { (*kept)(); });
}

}  // namespace svc::sim
