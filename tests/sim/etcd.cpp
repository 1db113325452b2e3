#include "tests/sim/etcd.h"

#include <algorithm>

namespace svc::sim {
namespace {

const Counter landed_unheard("rare paths", "a proposal landed, but was reported as failed");
const Counter lost_race("rare paths", "a proposal lost its compare-and-swap");

Nanos timeout() { return spread(10 * millisecond, 3 * second); }

}  // namespace

class Etcd::Client final : public group::Arbiter {
public:
    Client(Etcd& etcd, Process& process) : etcd_(etcd), process_(process) {}

    void read(std::function<void(std::optional<group::View>)> done) override {
        fetch(std::move(done), [this] {
            etcd_.on_read(process_.node);
            return group::View{etcd_.record_, etcd_.revision_,
                               etcd_.is_present(group::partner_of(process_.node))};
        });
    }

    void read_states(std::function<void(std::optional<group::States>)> done) override {
        fetch(std::move(done), [this] { return etcd_.states_; });
    }

    void propose(uint64_t revision, const group::Record& record, const group::States& changes,
                 std::function<void(bool)> done) override {
        etcd_.on_proposal(process_.node);
        process_.step();
        ASSERT(changes.size() <= max_changed_states);
        const Action refuse = [done] { done(false); };
        if (!etcd_.reaches(process_)) return process_.post_after(timeout(), refuse);
        const bool doubtful = one_in(etcd_.doubt_odds);
        if (doubtful) process_.post_after(timeout(), refuse);
        after(doubtful ? spread(millisecond, 8 * second) : etcd_.delay(), [=, this] {
            const bool won = swap(revision, record, changes);
            const bool heard = !doubtful && etcd_.reaches(process_);
            if (won && !heard) landed_unheard();
            if (heard) process_.post_after(etcd_.delay(), [done, won] { done(won); });
            if (!heard && !doubtful) process_.post_after(timeout(), refuse);
        });
    }

private:
    template <class Done, class Get>
    void fetch(Done done, Get get) {
        process_.step();
        after(etcd_.delay(), [this, done = std::move(done), get] {
            if (!etcd_.reaches(process_))
                return process_.post_after(timeout(), [done] { done(std::nullopt); });
            const Nanos delay = one_in(4 * etcd_.doubt_odds) ? timeout() : etcd_.delay();
            process_.post_after(delay, [done, value = get()] { done(value); });
        });
    }

    bool swap(uint64_t revision, const group::Record& record, const group::States& changes) {
        if (revision != etcd_.revision_) {
            lost_race();
            return false;
        }
        say("etcd takes node {}'s proposal, with {} states", process_.node, changes.size());
        etcd_.write_record(record);
        for (const auto& [tenure, state] : changes) {
            etcd_.states_[tenure] = state;
            if (state.empty()) etcd_.states_.erase(tenure);
        }
        return true;
    }

    Etcd& etcd_;
    Process& process_;
};

group::Arbiter& Etcd::connect(Process& process) {
    clients_[place_of(process.node)] = &process;
    return *new Client(*this, process);
}

bool Etcd::is_present(uint32_t node) {
    const Process* const client = clients_[place_of(node)];
    Nanos& until = present_until_[place_of(node)];
    if (client != nullptr && client->awake() && reaches(*client)) until = now() + between(1, 3 * second);
    return now() < until;
}

void Etcd::request(Process& process, const Action& action, const Action& done) {
    after(reaches(process) ? delay() : 300 * millisecond, [this, &process, action, done] {
        if (!reaches(process)) return process.alive() ? request(process, action, done) : void();
        action();
        process.post_after(delay(), done);
    });
}

void Etcd::write_record(const group::Record& record) {
    const bool same_hands = std::ranges::equal(record.caches, record_.caches, {}, &group::ListedCache::cache,
                                               &group::ListedCache::cache);
    if (record.epoch < record_.epoch + (same_hands ? 0 : 1))
        fail("the epoch went from {} to {}", record_.epoch, record.epoch);
    record_ = record;
    ++revision_;
    if (!tracing()) return;
    std::string listed;
    for (const group::ListedCache& each : record.caches)
        listed += fmt::format(
            ", node {} with {:04x} ({})", each.node, each.cache >> 48,
            std::array{"abandoned", "lost", "damaged", "current"}[static_cast<size_t>(each.condition)]);
    say("the record has epoch {}{}{}{}", record.epoch, listed, record.drained ? ", drained" : "",
        record.contested ? ", contested" : "");
}

void Etcd::commit(Version next) {
    versions.push_back(std::move(next));
    on_commit();
}

}  // namespace svc::sim
