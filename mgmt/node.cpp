// Node: changing the configuration, running commands, and stopping.
#include "mgmt/node.h"

#include "cache/cache.h"
#include "core/log.h"
#include "mgmt/audit_log.h"
#include "mgmt/events.h"
#include "mgmt/group_custodian.h"
#include "mgmt/health/inspector.h"
#include "mgmt/health/problems.h"
#include "mgmt/job.h"
#include "mgmt/loss.h"
#include "mgmt/meter_reader.h"
#include "mgmt/partners.h"
#include "mgmt/replication.h"
#include "mgmt/rescue/copy_keeper.h"
#include "mgmt/rescue/rebirth.h"

namespace svc::mgmt {
namespace {

constexpr std::chrono::minutes busy_patience{5};
constexpr std::chrono::seconds passing_patience{10};
constexpr std::chrono::minutes idle_interval{1};  // Of workers that are woken for all that they do.

// Without etcd, this node would not hear that a user has been locked or removed.
void check_may_change(const Job& job) {
    job.check_caller();
    if (job.caller.user == 0 || job.cluster() == nullptr) return;
    if (const std::string fault = job.cluster()->fault(); !fault.empty())
        throw Error(
            "Over REST this node only lists and shows, as {}; use another node, or svcctl on this one",
            fault);
}

}  // namespace

Node::Node(Settings settings, Process process)
    : settings_(std::move(settings)),
      process_(std::move(process)),
      directory_(settings_.state_dir),
      store_(rescue::finish_recovery(open_sqlite_store(directory_.database(), settings_.clustered()),
                                     settings_)),
      config_(*store_),
      next_serial_(config_.system.next_serial),
      local_(load_local_facts(*store_)),
      events_(*store_),
      audit_(std::make_unique<AuditLog>(settings_.state_dir)),
      errand_runner_("do what the I/O group needs of etcd", idle_interval, [this] { run_errands(); }),
      follower_("follow the cluster", idle_interval, [this] { follow_cluster(); }),
      shards_(events_, settings_.cores) {
    // A member's database is only a copy of what etcd has.
    if (store_->load(membership_kind).empty()) directory_.check_changes(config_.system.changes);
}

Node::~Node() {
    stop_workers();
    plan_keeper_.stop();
    shards_.stop();
}

std::vector<StoreChange> Node::with_counters(Transaction transaction) const {
    System system = config_.system;
    // etcd takes a key only once in a transaction.
    std::erase_if(transaction.changes, [&system](const StoreChange& change) {
        if (change.kind != System::kind || !change.record) return false;
        system = parse_record<System>(*change.record);
        return true;
    });
    system.id = system_id_;
    system.next_serial = next_serial_;
    system.changes = config_.system.changes + 1;
    return std::move(transaction.put(system).changes);
}

std::vector<StoreChange> Node::store_alone(Transaction transaction) {
    std::vector<StoreChange> records = with_counters(std::move(transaction));
    store_->commit(records);
    directory_.note_changes(config_.system.changes + 1);
    if (copy_keeper_) copy_keeper_->note(records);
    return records;
}

std::shared_ptr<Pending> Node::apply(const std::vector<StoreChange>& records) {
    const Changes changes = config_.apply(records);
    if (cluster_) copy_keeper_->note(records);
    next_serial_ = std::max(next_serial_, config_.system.next_serial);
    auto pending = std::make_shared<Pending>();
    if (!reconciler_) return pending;  // It begins with everything.

    const Reconciler::Token token(pending.get(), [this, pending, done = pending->add()](void*) {
        done();
        follower_.wake();
    });
    if (cluster_) unfinished_.push_back({cluster_->sequence(), token});
    space_.apply(changes);
    tell_event_log(changes);
    reconciler_->apply(changes, token);
    plan_keeper_.review_pools();
    if (partners_ && !changes.partnerships.empty()) partners_->follow_partnerships();
    changed_.notify_all();
    return pending;
}

void Node::tell_event_log(const Changes& changes) {
    const auto tell = [this](const auto& list) {
        for (const auto& [before, after] : list)
            after ? events_.name_object(*after) : events_.forget_object(before->serial);
    };
    tell(changes.mdisks);
    tell(changes.pools);
    tell(changes.vdisks);
    tell(changes.retirees);  // Their last requests may raise events too.
    tell(changes.hosts);
    for (const auto& [before, after] : changes.vdisks) {
        if (!after || after->corrupt == (before && before->corrupt)) continue;
        const EventObject vdisk{EventObject::Type::vdisk, after->serial};
        if (after->corrupt) {
            events_.raise(vdisk_corrupt, vdisk, "run recovervdisk, then check or restore its data");
        } else {
            events_.clear(vdisk_corrupt, vdisk);
            events_.raise(vdisk_recovered, vdisk, "");
        }
    }
}

// Durably, because nothing else would tell of the loss once it is committed. Corrupt vdisks have their own
// events.
void Node::announce_loss(const group::Loss& loss) {
    if (loss.whole_cache) events_.raise(cache_lost, {}, loss_text(loss.all_offline));
    for (const auto& [serial, retiree] : config_.retirees)
        if (retiree.keep_data && retiree.io_group() == group::group_of(id_) && !loss.whole_cache &&
            (loss.all_offline || std::ranges::count(loss.offline, serial) > 0))
            events_.raise(
                cache_lost, {},
                fmt::format("the image {}, which is being handed back, may lack writes", retiree.name));
    events_.flush();
}

void Node::with_job(const std::function<void(Job&)>& work) {
    const auto deadline = std::chrono::steady_clock::now() + busy_patience;
    std::unique_lock lock(mutex_);
    while (true) {
        try {
            Job job(*this, lock);
            return work(job);
        } catch (const Job::Busy& busy) {
            if (changed_.wait_until(lock, deadline) == std::cv_status::timeout)
                throw Error("Another command is still working on {}; try again when it has ended", busy.name);
        }
    }
}

Reply Node::run(const Arguments& arguments, const Caller& caller, bool& failed_midway) {
    const Command& command = arguments.command();
    const auto deadline = std::chrono::steady_clock::now() + passing_patience;
    std::optional<Reply> reply;
    while (!reply) {
        with_job([&](Job& job) {
            job.caller = caller;
            if (!command.is_read_only()) check_may_change(job);
            if (command.changes_configuration()) job.lock_cluster();
            try {
                reply = command.run(job, arguments);
            } catch (const Error& error) {
                failed_midway |= job.has_begun_changes();
                if (dynamic_cast<const PassingRefusal*>(&error) == nullptr || job.has_committed() ||
                    std::chrono::steady_clock::now() > deadline)
                    throw;
                job.pause(std::chrono::milliseconds(20));
            }
            job.conclude();
        });
    }
    return std::move(*reply);
}

Reply Node::run_audited(const Arguments& arguments, const Caller& caller) {
    const bool is_read_only = arguments.command().is_read_only();
    bool failed_midway = false;
    try {
        authorize(caller, arguments);
        Reply reply = run(arguments, caller, failed_midway);
        if (is_read_only) return reply;
        const Field* id = reply.shape == Reply::Shape::message ? reply.rows.front().find("id") : nullptr;
        audit_->record(caller, arguments, id != nullptr ? id->value : "", 0);
        return reply;
    } catch (const Error& error) {
        const auto* refusal = dynamic_cast<const Refusal*>(&error);
        const Code code = refusal != nullptr ? refusal->code : Code::failed;
        if (is_read_only && code != Code::not_authorized) throw;
        if (failed_midway)
            audit_->record(caller, arguments, "", static_cast<uint32_t>(code));
        else
            audit_->record_refusal(caller, arguments, static_cast<uint32_t>(code));
        throw;
    }
}

void Node::inspect(const std::function<void(const Configuration&)>& look) {
    const std::lock_guard lock(mutex_);
    look(config_);
}

Answer Node::execute(const std::vector<std::string>& words, const Caller& caller) {
    try {
        const Arguments arguments(words);
        Reply reply = run_audited(arguments, caller);
        if (arguments.has("filtervalue")) filter_rows(reply.rows, arguments.text("filtervalue"));
        if (reply.rows.size() > reply.last_rows)
            reply.rows.erase(reply.rows.begin(), reply.rows.end() - static_cast<ptrdiff_t>(reply.last_rows));
        return {false, render(reply, arguments.format()),
                arguments.has("wait") ? joined(reply.work, ":") : ""};
    } catch (const Refusal& refusal) {
        return {true, refusal.what()};
    } catch (const Error& error) {
        return {true, Refusal(Code::failed, "{}", error.what()).what()};
    }
}

Report Node::answer(const Question& question) {
    if (question.topic == Question::Topic::stop) {
        if (process_.stop) process_.stop("");
        return {id_};
    }
    if (!serving_) throw Error("The node {} is still starting", settings_.name);
    if (question.topic == Question::Topic::meters)
        return {.node = id_, .readings = meters_->readings(question), .taken = SystemClock().now()};
    if (question.topic == Question::Topic::samples) return {.node = id_, .samples = meters_->samples()};
    Report report = reporter_->answer(question);
    if (question.topic == Question::Topic::alerts)
        add_alerts(report, question.from, events_, shards_.reactor(), storage_->backend());
    if (question.topic == Question::Topic::cache && group_ != nullptr)
        shards_.reactor().call([&] {
            report.cache.copied_pages = homes_.front().volumes.cache().mirror().held_frames();
            report.cache.is_mirrored = group_->member().paired();
        });
    if (question.topic == Question::Topic::standing && group_ != nullptr)
        shards_.reactor().call(
            [&] { report.online = group_->member().standing() == group::Standing::online; });
    return report;
}

void Node::stop_workers() {
    if (cluster_) {
        cluster_->stop();
        plan_keeper_.stop();  // A single node's last writes may yet need space.
    }
    if (partners_) partners_->stop_calls();
    if (inspector_) inspector_->stop();
    housekeeper_.stop();
    errand_runner_.stop();
    follower_.stop();
}

Status Node::drain_cache() {
    std::vector<Status> results(homes_.size());
    Pending drains;
    for (size_t number = 0; number < homes_.size(); ++number) {
        Home& home = homes_[number];
        home.reactor.call([&] {
            home.volumes.cache().drain([&result = results[number], done = drains.add()](Status status) {
                result = status;
                done();
            });
        });
    }
    drains.wait();
    return std::ranges::max(results);
}

// Copies that were cut off by the back end's stop would take that for a failure.
void Node::end_background_work() {
    Pending stops;
    shards_.reactor().call([&] { storage_->deactivate_all([&stops] { return stops.add(); }); });
    stops.wait();
}

bool Node::quiesce() {
    stop_workers();
    if (cluster_ && !cache_is_spare_) return false;
    if (front_end_ && !cluster_) {
        Pending logouts;
        front_end_->stop(logouts);
        logouts.wait();
    }
    // A partner's writes must not arrive behind the drain.
    if (partners_) partners_->hang_up();
    if (replication_ && !cluster_) replication_->detach_all();
    const Status drained = recovered_ && !cluster_ ? drain_cache() : Status::ok;
    if (drained != Status::ok)
        log::warning("the back end cannot take the cache's data: {}", describe(drained));
    if (recovered_ && !cluster_ && drained == Status::ok) end_background_work();
    plan_keeper_.stop();
    if (copy_keeper_) copy_keeper_->stop(recovered_ && !cluster_ && drained == Status::ok);
    if (storage_) shards_.reactor().call_and_wait([this](Callback done) { storage_->backend().stop(done); });
    return drained == Status::ok;
}

void Node::halt(bool drained) {
    shards_.stop();
    ::unlink(control_socket().c_str());
    const std::lock_guard lock(memory_mutex_);
    halted_ = true;
    // What the last run left is as much at risk as this run's own.
    if (!memory_ && !drained && local_.dirty_cache != 0 && ::access(local_.cache_path.c_str(), F_OK) == 0)
        map_cache_memory(local_.cache_path);
    if (!memory_) return;
    // Memory that the store does not know of is new and empty.
    if (local_.dirty_cache == memory_->id()) {
        LocalFacts facts = local_;
        facts.dirty_cache = 0;
        drained&& recovered_ ? store_local_facts(facts) : memory_->dump();
    }
    memory_->remove();
}

}  // namespace svc::mgmt
