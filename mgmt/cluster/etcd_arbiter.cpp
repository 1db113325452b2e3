#include "mgmt/cluster/etcd_arbiter.h"

namespace svc::cluster {
namespace {

// Counted from the call, so that calls cannot pile up behind a silent etcd.
constexpr Patience patience{3000};
constexpr uint64_t states_a_page = 64;

}  // namespace

EtcdArbiter::EtcdArbiter(Context& context, const Presence& presence, uint32_t node)
    : context_(context),
      presence_(presence),
      node_(node),
      group_(group::group_of(node)),
      etcd_(context.endpoints) {}

void EtcdArbiter::stop() {
    close();
    record_thread_.stop();
    states_thread_.stop();
}

template <class Result, class Work>
void EtcdArbiter::run_on(Workers& workers, std::function<void(Result)> done, Work work) {
    workers.add([this, done = std::move(done), work = std::move(work), deadline = after(patience)]() mutable {
        Result result{};
        try {
            result = work(deadline);
        } catch (const Error&) {
            result = {};  // The observer meets the same fault, and logs it once.
        }
        post_([done = std::move(done), result = std::move(result)]() mutable { done(std::move(result)); });
    });
}

Outcome EtcdArbiter::run(Txn txn, Deadline deadline) {
    const Warrant warrant = presence_.warrant();
    txn.conditions.insert(txn.conditions.end(), warrant.conditions.begin(), warrant.conditions.end());
    Outcome outcome = etcd_.run(txn, deadline);
    if (outcome.etcd_id != warrant.etcd_id) throw Error("etcd has been replaced");
    return outcome;
}

void EtcdArbiter::read(std::function<void(std::optional<group::View>)> done) {
    run_on(record_thread_, std::move(done), [this](Deadline deadline) -> std::optional<group::View> {
        const std::string key = context_.keys.record(group_);
        const std::string partner = context_.keys.presence(group::partner_of(node_));
        const Outcome outcome = run({.then = {Operation::get(key), Operation::get(partner)}}, deadline);
        const KeyValue* record = outcome.find(key);
        if (record == nullptr || record->modified < latest_revision_) return std::nullopt;
        latest_revision_ = record->modified;
        return group::View{decode<group::Record>(record->value), record->modified,
                           outcome.find(partner) != nullptr};
    });
}

void EtcdArbiter::propose(uint64_t revision, const group::Record& record, const group::States& changes,
                          std::function<void(bool)> done) {
    run_on(record_thread_, std::move(done), [this, revision, record, changes](Deadline deadline) {
        const Keys& keys = context_.keys;
        Txn txn{{Condition::exists(keys.record(group_)), Condition::unchanged(keys.record(group_), revision)},
                {Operation::put(keys.record(group_), encode(record))}};
        if (!changes.empty()) txn.then.push_back(Operation::put(keys.states_changed(group_), ""));
        for (const auto& [tenure, state] : changes) {
            const std::string key = keys.states(group_) + std::to_string(tenure);
            txn.then.push_back(
                state.empty()
                    ? Operation::erase(key)
                    : Operation::put(key, {reinterpret_cast<const char*>(state.data()), state.size()}));
        }
        const Outcome outcome = run(std::move(txn), deadline);
        if (outcome.succeeded) latest_revision_ = outcome.revision;
        return outcome.succeeded;
    });
}

void EtcdArbiter::read_states(std::function<void(std::optional<group::States>)> done) {
    run_on(states_thread_, std::move(done), [this](Deadline) { return std::optional(states_of(group_)); });
}

group::States EtcdArbiter::states_of(uint32_t group) {
    for (const Deadline deadline = after(patience); !has_passed(deadline);)
        if (auto states = fetch_states(group)) return std::move(*states);
    throw Error("the reservations of I/O group {} keep changing; try again", group);
}

// Nothing if they changed between two pages. To read at a fixed revision would depend on etcd's history.
std::optional<group::States> EtcdArbiter::fetch_states(uint32_t group) {
    const std::string prefix = context_.keys.states(group);
    const std::string changed = context_.keys.states_changed(group);
    const Outcome start = run({.then = {Operation::get(changed)}}, after(patience));
    if (!start.succeeded) throw Error("this process has lost its seat");
    const Condition unchanged =
        Condition::unchanged(changed, start.found.empty() ? 0 : start.found.front().modified);

    group::States states;
    for (std::string from = prefix;;) {
        const Outcome page =
            run({{unchanged}, {Operation::get(from, end_of(prefix), states_a_page)}}, after(patience));
        if (!page.succeeded) return std::nullopt;
        for (const KeyValue& entry : page.found) {
            const auto bytes = std::as_bytes(std::span(entry.value));
            states[mgmt::parse_number(entry.key.substr(prefix.size())).value_or(0)].assign(bytes.begin(),
                                                                                           bytes.end());
        }
        if (!page.more) return states;
        from = just_after(page.found.back().key);
    }
}

}  // namespace svc::cluster
