// Node: running commands, and stopping.
#include "mgmt/node.h"

#include "cache/cache.h"
#include "core/log.h"
#include "mgmt/job.h"

namespace svc::mgmt {
namespace {

constexpr std::chrono::minutes busy_patience{5};

}  // namespace

Node::Node(Settings settings)
    : settings_(std::move(settings)),
      directory_(settings_.state_dir),
      store_(open_sqlite_store(directory_.database())),
      config_(*store_),
      space_(config_),
      next_serial_(config_.system.next_serial),
      events_(*store_),
      shard_(events_, settings_.core),
      disk_states_(*store_, shard_.reactor()) {
    directory_.check_changes(config_.system.changes);
}

Node::~Node() { shard_.stop(); }

void Node::commit(Transaction transaction) {
    System system = transaction.system.value_or(config_.system);
    system.next_serial = next_serial_;
    system.changes = config_.system.changes + 1;
    transaction.changes.push_back(put(system));
    store_->commit(transaction.changes);
    directory_.note_changes(system.changes);
    config_.put(system);
    for (const auto& step : transaction.steps) step(config_);
    for (const Object& object : transaction.named) events_.name_object(object);
    for (const uint64_t serial : transaction.removed) events_.forget_object(serial);
}

Reply Node::run(const Arguments& arguments) {
    const auto deadline = std::chrono::steady_clock::now() + busy_patience;
    std::unique_lock lock(mutex_);
    while (true) {
        try {
            Job job(*this, lock);
            return arguments.command().run(job, arguments);
        } catch (const Job::Busy& busy) {
            if (claims_released_.wait_until(lock, deadline) == std::cv_status::timeout)
                throw Error("Another command is still working on {}; try again when it has ended", busy.name);
        }
    }
}

Answer Node::execute(const std::vector<std::string>& words) {
    try {
        const Arguments arguments(words);
        Reply reply = run(arguments);
        if (arguments.has("filtervalue")) filter_rows(reply.rows, arguments.text("filtervalue"));
        return {false, render(reply, arguments.format())};
    } catch (const Refusal& refusal) {
        return {true, refusal.what()};
    } catch (const Error& error) {
        return {true, Refusal(Code::failed, "{}", error.what()).what()};
    }
}

bool Node::quiesce() {
    Reactor& reactor = shard_.reactor();
    if (front_end_) {
        Pending logouts;
        reactor.call([&] { front_end_->stop(logouts); });
        logouts.wait();
    }
    Status drained = Status::ok;
    if (recovered_) {
        reactor.call_and_wait([&](Callback done) {
            storage_->cache().drain([&drained, done](Status status) {
                drained = status;
                done();
            });
        });
    }
    if (drained != Status::ok)
        log::warning("the back end cannot take the cache's data: {}", describe(drained));
    if (storage_) reactor.call_and_wait([this](Callback done) { storage_->backend().stop(done); });
    return drained == Status::ok;
}

void Node::halt(bool drained) {
    const std::lock_guard between_commands(mutex_);
    shard_.stop();
    ::unlink(control_socket().c_str());
    if (!memory_) return;
    // Memory that the store does not know of is new and empty.
    if (config_.system.dirty_cache == memory_->id()) {
        System system = config_.system;
        system.dirty_cache = 0;
        drained&& recovered_ ? commit({.system = system}) : memory_->dump();
    }
    memory_->remove();
}

}  // namespace svc::mgmt
