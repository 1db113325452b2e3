// The groups' records and states in etcd.
#pragma once

#include "mgmt/cluster/presence.h"
#include "mgmt/cluster/workers.h"
#include "mgmt/group/arbiter.h"

namespace svc::cluster {

// It has threads and connections of its own, so nothing that the configuration does can hold it up.
class EtcdArbiter final : public group::Arbiter {
public:
    using Post = std::function<void(std::function<void()>)>;

    EtcdArbiter(Context& context, const Presence& presence, uint32_t node);

    void set_post(Post post) { post_ = std::move(post); }
    void close() { etcd_.close(); }
    void stop();

    void read(std::function<void(std::optional<group::View>)> done) override;
    void propose(uint64_t revision, const group::Record& record, const group::States& changes,
                 std::function<void(bool)> done) override;
    void read_states(std::function<void(std::optional<group::States>)> done) override;
    // Of any group, for any thread. It blocks, and throws Error.
    group::States states_of(uint32_t group);

private:
    // `done` gets an empty result if `work` throws Error.
    template <class Result, class Work>
    void run_on(Workers& workers, std::function<void(Result)> done, Work work);
    // Throws Error unless etcd is the one that this node knows, and this process still has its seat.
    Outcome run(Txn txn, Deadline deadline);
    std::optional<group::States> fetch_states(uint32_t group);

    Context& context_;
    const Presence& presence_;
    const uint32_t node_;
    const uint32_t group_;
    Post post_;
    Etcd etcd_;
    uint64_t latest_revision_ = 0;  // Of the record.
    Workers record_thread_{1};
    Workers states_thread_{1};  // All the states may take longer to read than a lease lasts.
};

}  // namespace svc::cluster
