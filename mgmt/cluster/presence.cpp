#include "mgmt/cluster/presence.h"

#include <sys/stat.h>

#include <fstream>

#include "core/random.h"

namespace svc::cluster {
namespace {

constexpr size_t max_detail_bytes = 1024;

// The directory is locked, so an earlier process with the same place is dead.
std::string place_of(const std::string& state_dir) {
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    struct stat status {};
    if (boot.empty() || ::stat(state_dir.c_str(), &status) != 0) return std::to_string(SystemRandom().next());
    return fmt::format("{} {} {}", boot, status.st_dev, status.st_ino);
}

}  // namespace

Presence::Presence(Context& context, uint32_t node)
    : context_(context),
      node_(node),
      process_(SystemRandom().next()),
      status_{process_, place_of(context.settings.state_dir)} {}

Status Presence::status() const {
    const std::lock_guard lock(mutex_);
    return status_;
}

bool Presence::set_standing(std::string standing, std::string detail) {
    detail.resize(std::min(detail.size(), max_detail_bytes));
    const std::lock_guard lock(mutex_);
    if (status_.standing == standing && status_.detail == detail) return false;
    status_.standing = std::move(standing);
    status_.detail = std::move(detail);
    return true;
}

bool Presence::set_applied(uint64_t sequence) {
    const std::lock_guard lock(mutex_);
    if (sequence <= status_.applied) return false;
    status_.applied = sequence;
    return true;
}

Expelled Presence::rival() const {
    return Expelled(
        "another process is running as node {} of cluster {}, from a copy of {}; stop it, or give a new node "
        "an empty state_dir",
        node_, context_.settings.system_name, context_.settings.state_dir);
}

Presence::Result Presence::maintain(const Live& live) {
    const Keys& keys = context_.keys;
    const std::string own_seat = std::to_string(process_);
    const KeyValue& seat = live.at(keys.seat(node_));
    const bool has_seat = seat.value == own_seat;
    if (!has_seat && seated_at_ != 0) {
        if (live.outcome.revision < seated_at_) return Result::changed;  // Another thread has read later.
        throw rival();
    }
    if (has_seat) seated_at_ = seat.modified;
    if (!has_seat || !live.present.contains(node_)) return take(live);

    const std::lock_guard lock(mutex_);
    warrant_ = {{Condition::unchanged(keys.identity(), live.at(keys.identity()).modified),
                 Condition::holds(keys.seat(node_), own_seat)},
                live.outcome.etcd_id,
                live.at(keys.presence(node_)).lease};
    suspension_.clear();
    return Result::present;
}

Presence::Result Presence::take(const Live& live) {
    const Keys& keys = context_.keys;
    const auto holder = live.present.find(node_);
    if (holder != live.present.end() && holder->second.place != status().place) {
        // etcd starts every lease afresh after an outage, and may grant longer ones than are asked for.
        if (!rival_must_lapse_by_ || has_passed(last_contested_ + term))
            rival_must_lapse_by_ = after(2 * context_.etcd.grant(term).term);
        last_contested_ = after({});
        if (has_passed(*rival_must_lapse_by_)) throw rival();
        return Result::contested;
    }

    // It counts only once a read has shown it, which also covers an answer that is lost.
    const uint64_t lease = context_.etcd.grant(term).id;
    Txn txn{.then = {Operation::put(keys.seat(node_), std::to_string(process_)),
                     Operation::put(keys.presence(node_), encode(status()), lease)}};
    for (const std::string& key : {keys.identity(), keys.roster(), keys.seat(node_)})
        txn.conditions.push_back(Condition::unchanged(key, live.at(key).modified));
    const Outcome outcome = context_.etcd.run(txn);
    // With it go the dead process's locks and questions.
    if (holder != live.present.end() && outcome.succeeded)
        context_.etcd.revoke(live.at(keys.presence(node_)).lease);
    return Result::changed;
}

void Presence::publish(const Live& live) {
    const std::string key = context_.keys.presence(node_);
    const KeyValue& published = live.at(key);
    if (const std::string text = encode(status()); text != published.value)
        context_.etcd.run(
            {{Condition::unchanged(key, published.modified)}, {Operation::put(key, text, published.lease)}});
}

bool Presence::renew() {
    std::unique_lock lock(mutex_);
    const uint64_t lease = warrant_.lease;
    lock.unlock();
    if (lease == 0 || context_.etcd.renew(lease)) return true;
    lock.lock();
    if (warrant_.lease == lease) warrant_.lease = 0;
    return false;
}

void Presence::give_up(Etcd& etcd) {
    std::unique_lock lock(mutex_);
    const uint64_t lease = std::exchange(warrant_.lease, 0);
    suspension_ = "the node is stopping";
    lock.unlock();
    if (lease != 0) etcd.revoke(lease, after(std::chrono::seconds(1)));
}

Warrant Presence::warrant() const {
    const std::lock_guard lock(mutex_);
    if (!suspension_.empty()) throw Error("{}", suspension_);
    return warrant_;
}

void Presence::suspend(std::string reason) {
    const std::lock_guard lock(mutex_);
    suspension_ = std::move(reason);
}

}  // namespace svc::cluster
