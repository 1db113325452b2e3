#include "tests/support/toy_target.h"

#include <algorithm>
#include <utility>

namespace svc::test {

class ToyTarget::ToyNexus final : public scsi::Nexus {
public:
    ToyNexus(ToyTarget& target, std::string ports, Callback evict)
        : name(std::move(ports)), target_(target), evict_(evict) {}

    void submit(scsi::Task& task) override {
        ASSERT(!closed_ && !target_.calling_);
        target_.last_cdb = task.cdb;
        target_.last_attribute = task.attribute;
        Job& job = jobs.emplace_back(task, *read_struct<ToyCdb>(std::as_bytes(std::span(task.cdb))));
        if (task.lun != sick_lun || !target_.sick_) step(job);
    }

    void retire(scsi::Task& task) override {
        const auto job = std::ranges::find(jobs, &task, [](const Job& each) { return &each.task; });
        ASSERT(!target_.calling_ && job != jobs.end() && job->stage == Stage::ended);
        jobs.erase(job);
        for (ToyNexus& nexus : target_.nexuses_) nexus.check_soon();
    }

    void manage(scsi::TaskManagement& request) override {
        using Function = scsi::TaskManagement::Function;
        using Result = scsi::TaskManagement::Result;
        ASSERT(!closed_);
        const bool one_task = request.function == Function::abort_task;
        request.result = one_task ? Result::no_such_task : Result::complete;
        for (ToyNexus& nexus : target_.nexuses_) {
            if (&nexus != this && request.function != Function::lun_reset) continue;
            for (Job& job : nexus.jobs) {
                if (one_task && job.task.tag != request.victim_tag) continue;
                if (job.stage != Stage::ended) request.result = Result::complete;
                nexus.abort(job);
            }
        }
        requests_.push_back(&request);
        check_soon();
    }

    void close(Callback closed) override {
        ASSERT(!closed_ && !target_.calling_);
        closed_ = closed;
        wait_cancel(evicting_);
        for (Job& job : jobs) abort(job);
        check_soon();
    }

    void evict() {
        if (!closed_ && !evicting_.linked()) target_.shard_.run_queue().sched_async(evicting_, evict_);
    }

    void check_soon() {
        if (!checking_.linked()) target_.shard_.run_queue().sched_async(checking_, [this] { check(); });
    }

    enum class Stage : uint8_t { waiting, moving, ended };
    struct Job {
        Job(scsi::Task& submitted, const ToyCdb& command) : task(submitted), cdb(command) {}

        scsi::Task& task;
        ToyCdb cdb;
        Stage stage = Stage::waiting;
        uint32_t moved = 0;
        bool aborted = false;
    };

    void step(Job& job) {
        const bool writes = job.cdb.operation == ToyCdb::write;
        const uint32_t wanted = job.cdb.operation == ToyCdb::nothing ? 0 : job.cdb.bytes.get();
        if (job.cdb.operation > ToyCdb::write || uint64_t{job.cdb.offset.get()} + wanted > disk_bytes)
            return fail(job);
        const uint32_t left = std::min(wanted, writes ? job.task.out_bytes : job.task.in_bytes) - job.moved;
        const uint32_t most = job.cdb.piece_bytes.get();
        const uint32_t size = most > 0 ? std::min(left, std::max(most, wanted / 16)) : left;
        const PageSpan piece =
            target_.disk.span(0, disk_bytes).subspan(job.cdb.offset.get() + job.moved, size);
        if (writes && left == 0) return end(job, {.wanted_out_bytes = wanted});
        if (!writes && size == left)
            return end(job, {.wanted_in_bytes = wanted, .data_offset = job.moved, .data = piece});
        job.stage = Stage::moving;
        const auto done = [this, &job, size](bool moved) { on_moved(job, size, moved); };
        call([&] {
            writes ? job.task.receive(job.moved, piece, done) : job.task.send(job.moved, piece, done);
        });
    }

    std::string name;
    std::list<Job> jobs;

private:
    void call(const auto& transport_call) {
        target_.calling_ = true;
        transport_call();
        target_.calling_ = false;
    }

    void on_moved(Job& job, uint32_t size, bool moved) {
        ASSERT(!target_.calling_ && job.stage == Stage::moving);
        job.stage = Stage::waiting;
        if (job.aborted) return drop(job);
        if (!moved) return fail(job);
        if (job.cdb.operation == ToyCdb::write) target_.received_bytes += size;
        job.moved += size;
        step(job);
    }

    void end(Job& job, const scsi::Response& response) {
        job.stage = Stage::ended;
        call([&] { job.task.respond(response); });
    }

    void fail(Job& job) {
        static constexpr std::array<std::byte, sense_bytes> sense{std::byte{0x70}};
        end(job, {.status = check_condition, .sense = sense});
    }

    void drop(Job& job) {
        job.stage = Stage::ended;
        call([&] { job.task.drop(); });
    }

    void abort(Job& job) {
        if (std::exchange(job.aborted, true)) return;
        if (job.stage == Stage::waiting)
            drop(job);
        else if (job.stage == Stage::moving)
            call([&] { job.task.cancel_transfer(); });
    }

    void check() {
        const auto has_victim = [](const ToyNexus& nexus) {
            return std::ranges::any_of(nexus.jobs, &Job::aborted);
        };
        if (!requests_.empty() &&
            (target_.requests_held_ || std::ranges::any_of(target_.nexuses_, has_victim)))
            return;
        for (scsi::TaskManagement* request : std::exchange(requests_, {})) request->done();
        if (!closed_ || !jobs.empty() || target_.closes_held_) return;
        const Callback closed = closed_;
        target_.nexuses_.remove_if([this](const ToyNexus& nexus) { return &nexus == this; });
        closed();
    }

    ToyTarget& target_;
    Callback evict_;
    Callback closed_;
    std::vector<scsi::TaskManagement*> requests_;
    WaitEntry checking_;
    WaitEntry evicting_;
};

ToyTarget::ToyTarget(Shard& shard) : shard_(shard) {}

ToyTarget::~ToyTarget() { ASSERT(nexuses_.empty()); }

std::optional<scsi::ChapSecrets> ToyTarget::recognize(const scsi::InitiatorPort& initiator,
                                                      std::string_view /*address*/) {
    const auto host = hosts.find(initiator.name);
    return host == hosts.end() ? std::nullopt : std::optional(host->second);
}

scsi::Nexus* ToyTarget::open_nexus(const scsi::InitiatorPort& initiator, const scsi::TargetPort& port,
                                   Callback evict) {
    if (!hosts.contains(initiator.name)) return nullptr;
    const std::string ports = initiator.name + "," + std::to_string(initiator.isid) + "," + port.name;
    ASSERT(std::ranges::count(nexuses_, ports, &ToyNexus::name) == 0);
    return &nexuses_.emplace_back(*this, ports, evict);
}

void ToyTarget::heal() {
    sick_ = false;
    for (ToyNexus& nexus : nexuses_)
        for (ToyNexus::Job& job : nexus.jobs)
            if (job.stage == ToyNexus::Stage::waiting) nexus.step(job);
}

void ToyTarget::evict_all() {
    for (ToyNexus& nexus : nexuses_) nexus.evict();
}

void ToyTarget::hold_closes(bool held) {
    closes_held_ = held;
    for (ToyNexus& nexus : nexuses_) nexus.check_soon();
}

void ToyTarget::hold_requests(bool held) {
    requests_held_ = held;
    for (ToyNexus& nexus : nexuses_) nexus.check_soon();
}

size_t ToyTarget::nexus_count() const { return nexuses_.size(); }

size_t ToyTarget::task_count() const {
    size_t count = 0;
    for (const ToyNexus& nexus : nexuses_) count += nexus.jobs.size();
    return count;
}

}  // namespace svc::test
