#include "mgmt/cluster/cluster.h"

#include <algorithm>
#include <set>

#include "core/log.h"
#include "mgmt/cluster/admission.h"
#include "mgmt/cluster/compactor.h"
#include "mgmt/cluster/etcd_arbiter.h"
#include "mgmt/cluster/following.h"
#include "mgmt/cluster/mail.h"

namespace svc::cluster {
namespace {

using namespace std::chrono_literals;

constexpr Patience start_patience = 2500ms;  // Two silent endpoints, and an answer from the third.
constexpr Patience commit_patience = 10s;

Membership admit(Context& context, const Options& options) {
    check_settings(context);
    if (!context.copy.membership().is_complete()) {
        found_or_join(context, options);
        check_settings(context);
    }
    restore_if_asked(context, options);
    return context.copy.membership();
}

Conflict lock_lost() {
    return Conflict("this node lost the cluster's command lock, so nothing was changed; try again");
}

}  // namespace

struct Cluster::Parts {
    Parts(const mgmt::Settings& settings, mgmt::Store& store, const Options& options)
        : context(settings, store, options.kinds), self(admit(context, options)) {}

    void do_chores(const Live& live) {
        mail.sort(live);
        presence.publish(live);
        // Here, and not by their holders, so that no failure can leave one behind.
        for (const KeyValue* lock : live.under(own_locks))
            if (!wants_lock(lock->key)) context.etcd.run({.then = {Operation::erase(lock->key)}});
        if (live.present.begin()->first == self.node) compactor.note_revision(live.outcome.revision);
    }

    bool wants_lock(const std::string& key) {
        const std::lock_guard lock(mutex);
        return wanted_locks.contains(key);
    }

    std::vector<Condition> under_lock(const std::string& key) const {
        std::vector<Condition> conditions = presence.warrant().conditions;
        conditions.push_back(Condition::exists(key));
        return conditions;
    }

    // Sends it until etcd says how it went. The first try may have reached etcd and the answer been lost.
    Outcome insist(const Txn& txn) {
        const Deadline deadline = after(commit_patience);
        for (bool sent = false;; std::this_thread::sleep_for(100ms)) {
            try {
                Outcome outcome = context.etcd.run(txn, deadline);
                outcome.repeated |= sent;
                return outcome;
            } catch (const Error& error) {
                sent |= dynamic_cast<const Unanswered*>(&error) != nullptr;
                if (!sent) throw;
                if (has_passed(deadline) || stopping)
                    throw Unanswered(
                        "{}; the change may or may not have been made, so look once etcd is back",
                        error.what());
            }
        }
    }

    Context context;
    const Membership self;  // As at the start.
    Presence presence{context, self.node};
    Observer observer{context, presence};
    EtcdArbiter arbiter{context, presence, self.node};
    Mail mail{context, presence, observer, self.node};
    Compactor compactor{context.etcd};
    std::atomic<bool> stopping = false;

    const std::string own_locks = fmt::format("{}{}-", context.keys.locks(), presence.process());
    std::mutex mutex;
    std::set<std::string> wanted_locks;
    uint64_t locks_made = 0;
};

CommandLock::CommandLock(CommandLock&& other) noexcept
    : cluster_(std::exchange(other.cluster_, nullptr)), key_(std::move(other.key_)) {}

CommandLock::~CommandLock() {
    if (cluster_ == nullptr) return;
    Cluster::Parts& parts = *cluster_->parts_;
    const std::lock_guard lock(parts.mutex);
    parts.wanted_locks.erase(key_);
    parts.observer.wake();
}

Cluster::Cluster(const mgmt::Settings& settings, mgmt::Store& store, const Options& options)
    : parts_(std::make_unique<Parts>(settings, store, options)) {
    try {
        const uint32_t group = group::group_of(node_id());
        if (parts_->observer.look(start_patience)->at(parts_->context.keys.record(group)).modified == 0)
            log::warning(
                "I/O group {} cannot serve until its node that served last starts with the file restore-etcd "
                "in its state_dir",
                group);
    } catch (const Unreachable& error) {
        log::warning("starting from this node's copy of the configuration: {}", error.what());
    } catch (const Error&) {
        stop();
        throw;
    }
    parts_->context.copy.take_update();  // The caller has yet to load the store.
}

Cluster::~Cluster() { stop(); }

void Cluster::start(Listener listener) {
    parts_->mail.start(std::move(listener.on_question));
    parts_->observer.start(listener, [this](const Live& live) { parts_->do_chores(live); });
}

void Cluster::stop() {
    if (parts_->stopping.exchange(true)) return;
    parts_->arbiter.close();
    parts_->observer.stop();
    parts_->mail.stop();
    parts_->arbiter.stop();
    try {
        Etcd etcd(parts_->context.endpoints);
        parts_->presence.give_up(etcd);
    } catch (const Error& error) {
        log::info("other nodes will miss this one only when its lease lapses: {}", error.what());
    }
}

uint32_t Cluster::node_id() const { return parts_->self.node; }
uint64_t Cluster::system_id() const { return parts_->self.system_id; }
std::array<std::byte, 32> Cluster::secret() const { return parts_->self.secret; }
std::string Cluster::fault() const { return parts_->observer.fault(); }

std::vector<NodeInfo> Cluster::nodes() const {
    std::map<uint32_t, Status> present = parts_->observer.picture()->present;
    present[node_id()] = parts_->presence.status();
    const Roster roster = parts_->context.copy.membership().roster;
    std::vector<NodeInfo> nodes;
    for (const RosterEntry& entry : roster.nodes) {
        const bool is_present = present.contains(entry.id);
        const Status& status = present[entry.id];
        nodes.push_back({entry.id, entry.name, SocketAddress::parse(entry.fabric), is_present,
                         status.standing, status.detail, status.applied});
    }
    return nodes;
}

void Cluster::publish(std::string standing, std::string detail) {
    if (parts_->presence.set_standing(std::move(standing), std::move(detail))) parts_->observer.wake();
}

void Cluster::catch_up() { parts_->observer.look(); }
std::optional<Update> Cluster::take_update() { return parts_->context.copy.take_update(); }
uint64_t Cluster::sequence() const { return parts_->context.copy.taken_sequence(); }

void Cluster::note_applied(uint64_t sequence) {
    if (parts_->presence.set_applied(sequence)) parts_->observer.wake();
}

std::vector<uint32_t> Cluster::wait_until_applied(uint64_t sequence, Patience patience) {
    const auto laggards = [&](const Live& live) {
        std::vector<uint32_t> nodes;
        for (const auto& [node, status] : live.present)
            if (node != node_id() && status.applied < sequence) nodes.push_back(node);
        return nodes;
    };
    // A node that becomes present after the commit has read it.
    const auto live = parts_->observer.wait_for(
        [&](const Live& now) { return now.head.sequence >= sequence && laggards(now).empty(); },
        after(patience));
    return laggards(live ? *live : *parts_->observer.picture());
}

// Each applicant puts a key under its lease, and the oldest key has the lock.
CommandLock Cluster::lock(Patience patience) {
    Parts& parts = *parts_;
    const Deadline deadline = after(patience);
    std::unique_lock guard(parts.mutex);
    const std::string key = parts.own_locks + std::to_string(++parts.locks_made);
    parts.wanted_locks.insert(key);
    guard.unlock();
    CommandLock lock(*this, key);

    const auto oldest = [&parts](const Live& live) {
        const auto locks = live.under(parts.context.keys.locks());
        return *std::min_element(locks.begin(), locks.end(),
                                 [](const auto* a, const auto* b) { return a->created < b->created; });
    };
    const auto is_settled = [&](const Live& live) {
        return live.outcome.find(key) == nullptr || oldest(live)->key == key;
    };
    while (true) {
        // A look puts right a lapsed presence, and says what is wrong with etcd.
        const Observer::Picture live = parts.observer.look();
        if (live->outcome.find(key) == nullptr) {
            const std::string presence = parts.context.keys.presence(node_id());
            Txn txn{parts.presence.warrant().conditions,
                    {Operation::put(key, parts.context.settings.name, live->at(presence).lease)}};
            txn.conditions.push_back(Condition::exists(presence));
            parts.context.etcd.run(txn);
        } else if (oldest(*live)->key == key) {
            return lock;
        } else if (has_passed(deadline)) {
            throw Error("a command on {} is still changing the configuration; try again when it has ended",
                        oldest(*live)->value);
        } else {
            parts.observer.wait_for(is_settled, std::min(deadline, after(Etcd::usual_patience)));
        }
    }
}

uint64_t Cluster::commit(const CommandLock& lock, const Changes& changes) {
    Context& context = parts_->context;
    const auto no_follower = parts_->observer.hold_copy();
    Membership membership = context.copy.membership();
    const Position previous = membership.position;
    if (previous.sequence != sequence())
        throw Conflict("another node has changed the configuration meanwhile; try again");

    const bool whole = ConfigLog::is_long(previous);
    Records records = whole ? context.copy.load() : Records{};
    overlay(records, changes, whole);
    context.copy.check_kinds(records);
    std::vector<Condition> conditions = parts_->under_lock(lock.key_);
    conditions.push_back(Condition::holds(context.keys.head(), encode(previous)));
    auto staged = context.log.stage(previous, records, whole, conditions);
    if (!staged) throw lock_lost();

    const std::string entry = context.keys.entry(staged->position.sequence);
    staged->txn.otherwise = {Operation::get(entry), Operation::get(context.keys.head())};
    if (const Outcome outcome = parts_->insist(staged->txn); !outcome.succeeded) {
        const KeyValue* made = outcome.find(entry);
        const KeyValue* head = outcome.find(context.keys.head());
        if (outcome.repeated && made == nullptr && (head == nullptr || head->value != encode(previous)))
            throw Unanswered(
                "etcd's answer was lost, so the change may or may not have been made; look before you try "
                "again");
        if (made == nullptr || decode<Entry>(made->value).position != staged->position) throw lock_lost();
    }

    membership.position = staged->position;
    try {
        context.copy.save_own(membership, changes);
    } catch (const Error& error) {
        throw Error("the cluster has made the change, but this node has yet to: {}", error.what());
    }
    return membership.position.sequence;
}

void Cluster::remove_node(const CommandLock& lock, uint32_t node) {
    const Keys& keys = parts_->context.keys;
    for (bool tried = false;; tried = true) {
        const Observer::Picture live = parts_->observer.look();
        Roster roster = live->roster;
        if (std::erase_if(roster.nodes, [node](const RosterEntry& entry) { return entry.id == node; }) == 0)
            return;
        if (tried && live->outcome.find(lock.key_) == nullptr) throw lock_lost();
        ++roster.version;
        Txn txn{parts_->under_lock(lock.key_),
                {Operation::put(keys.roster(), encode(roster)), Operation::erase(keys.seat(node)),
                 Operation::erase(keys.presence(node))}};
        txn.conditions.push_back(Condition::unchanged(keys.roster(), live->at(keys.roster()).modified));
        // A node that has removed itself cannot look again.
        if (parts_->insist(txn).succeeded && node == node_id()) return;
    }
}

std::string Cluster::ask(uint32_t node, const std::string& question, Patience patience) {
    return parts_->mail.ask(node, question, after(patience));
}

group::Arbiter& Cluster::arbiter(std::function<void(std::function<void()>)> post) {
    parts_->arbiter.set_post(std::move(post));
    return parts_->arbiter;
}

group::View Cluster::read_record(uint32_t group) {
    const Observer::Picture live = parts_->observer.look();
    const KeyValue& record = live->at(parts_->context.keys.record(group));
    if (record.modified != 0) return {decode<group::Record>(record.value), record.modified};
    // It was lost with etcd, so any node of the group may have a cache that is needed.
    group::Record unknown{
        .epoch = live->identity->era, .drained = false, .ups = true, .lease = parts_->context.settings.lease};
    for (const RosterEntry& node : live->roster.nodes)
        if (group::group_of(node.id) == group) unknown.caches.push_back({node.id});
    return {unknown};
}

group::States Cluster::read_states(uint32_t group) { return parts_->arbiter.states_of(group); }

bool Cluster::swap_record(uint32_t group, uint64_t revision, const group::Record& record) {
    const std::string key = parts_->context.keys.record(group);
    Txn txn{
        parts_->presence.warrant().conditions, {Operation::put(key, encode(record))}, {Operation::get(key)}};
    txn.conditions.push_back(Condition::unchanged(key, revision));
    const Outcome outcome = parts_->insist(txn);
    return outcome.succeeded ||
           (outcome.repeated && !outcome.found.empty() && outcome.found.front().value == encode(record));
}

}  // namespace svc::cluster
