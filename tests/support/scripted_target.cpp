#include "tests/support/scripted_target.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace svc::test {
namespace {

constexpr size_t arena_pages = 1024;
constexpr uint8_t check_condition = 0x02;
constexpr size_t pattern_period = 4099;  // A prime, so that no slip by a page or a sector goes unseen.

// Calls `visit(position, expected)` for each run of the pattern.
template <class Visit>
void walk_pattern(size_t size, uint64_t tag, uint32_t offset, Visit visit) {
    static const auto cycle = [] {
        std::array<std::byte, pattern_period> bytes{};
        SeededRandom(0).fill(bytes);
        return bytes;
    }();
    for (size_t position = 0; position < size;) {
        const size_t phase = (tag % pattern_period * 61 + offset + position) % pattern_period;
        const auto run = std::span(cycle).subspan(phase, std::min(pattern_period - phase, size - position));
        visit(position, run);
        position += run.size();
    }
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, uint64_t tag, uint32_t offset) {
    walk_pattern(bytes.size(), tag, offset, [&](size_t at, std::span<const std::byte> run) {
        std::memcpy(&bytes[at], run.data(), run.size());
    });
}

bool has_pattern(std::span<const std::byte> bytes, uint64_t tag, uint32_t offset) {
    bool equal = true;
    walk_pattern(bytes.size(), tag, offset, [&](size_t at, std::span<const std::byte> run) {
        equal = equal && std::memcmp(&bytes[at], run.data(), run.size()) == 0;
    });
    return equal;
}

class ScriptedTarget::Job {
public:
    Job(ScriptedTarget& target, Session& owner, scsi::Task& submitted)
        : session(owner), task(submitted), target_(target), pause_(target.shard_) {
        script_ = *read_struct<Script>(std::as_bytes(std::span(task.cdb)));
        wanted_ = std::min(script_.wanted_bytes.get(), max_wanted_bytes);
        length_ = std::min(wanted_, std::max(task.in_bytes, task.out_bytes));
    }

    void proceed() {
        if (script_.holds) return;
        if (target_.erratic && dice().one_in(2))
            pause_.start(static_cast<Nanos>(dice().below(millisecond)), [this] { step(); });
        else
            step();
    }

    void release() {
        if (std::exchange(script_.holds, 0) && !ended_) step();
    }

    void abort() {
        // Too late: it has all its data, and its status precedes the answer to the abort.
        if (pause_.running() && offset_ == length_ && dice().one_in(2)) return;
        if (ended_ || std::exchange(aborted_, true) || (script_.holds && target_.held_tasks_linger)) return;
        pause_.cancel();
        if (moving_)
            call([&] { task.cancel_transfer(); });
        else
            step();
    }

    void on_retired() {
        ASSERT(ended_ && !calling_);
        give_back_pages();
    }

    Session& session;
    scsi::Task& task;

private:
    SeededRandom& dice() const { return target_.shard_.dice; }

    void call(const auto& transport) {
        calling_ = true;
        transport();
        calling_ = false;
    }

    void step() {
        if (aborted_) {
            ended_ = true;
            return call([&] { task.drop(); });
        }
        if (offset_ == length_) return respond({});
        const uint32_t left = length_ - offset_;
        take_pages(target_.erratic && dice().one_in(2) ? 1 + static_cast<uint32_t>(dice().below(left))
                                                       : left);
        const auto done = [this](bool moved) { on_moved(moved); };
        moving_ = true;
        if (task.out_bytes > 0) return call([&] { task.receive(offset_, piece_, done); });
        for_each_run([&](std::span<std::byte> run, uint32_t offset) { fill_pattern(run, task.tag, offset); });
        if (piece_.size < left || (target_.erratic && dice().one_in(3)))
            return call([&] { task.send(offset_, piece_, done); });
        moving_ = false;
        respond(piece_);
    }

    void on_moved(bool moved) {
        ASSERT(std::exchange(moving_, false) && !calling_);
        if (moved && task.out_bytes > 0) {
            for_each_run([&](std::span<std::byte> run, uint32_t offset) {
                if (!has_pattern(run, task.tag, offset)) ++target_.corrupt_pieces;
            });
            if (offset_ + piece_.size == length_) ++target_.writes_received;
        }
        offset_ = moved ? offset_ + piece_.size : length_;
        if (!moved) script_.sense_bytes = 18;
        give_back_pages();
        if (aborted_)
            step();
        else
            proceed();
    }

    void respond(PageSpan data) {
        ended_ = true;
        sense_.resize(std::min<size_t>(script_.sense_bytes, 96));
        fill_pattern(sense_, task.tag);
        const bool writes = task.out_bytes > 0;
        call([&] {
            task.respond({.status = sense_.empty() ? uint8_t{0} : check_condition,
                          .sense = sense_,
                          .wanted_in_bytes = writes ? 0 : wanted_,
                          .wanted_out_bytes = writes ? wanted_ : 0,
                          .data_offset = offset_,
                          .data = data});
        });
    }

    void for_each_run(const auto& visit) {
        uint32_t offset = offset_;
        piece_.for_each_run([&](std::span<std::byte> run) {
            visit(run, offset);
            offset += static_cast<uint32_t>(run.size());
        });
    }

    void take_pages(uint32_t bytes) {
        piece_ = {nullptr, target_.erratic ? static_cast<uint32_t>(dice().below(page_bytes)) : 0, bytes};
        std::vector<std::byte*>& free = target_.free_pages_;
        for (uint32_t i = 0; i < piece_.page_count(); ++i) {
            if (free.empty() || (target_.erratic && dice().one_in(16))) {
                pages_.push_back(unregistered_.emplace_back(page_bytes).data());
            } else {
                pages_.push_back(free.back());
                free.pop_back();
            }
        }
        piece_.pages = pages_.data();
    }

    void give_back_pages() {
        const std::span<std::byte> arena = target_.pages();
        for (; !pages_.empty(); pages_.pop_back()) {
            std::byte* page = pages_.back();
            ASSERT(!target_.fabric_.may_touch({page, page_bytes}));
            if (page >= arena.data() && page < arena.data() + arena.size())
                target_.free_pages_.push_back(page);
        }
        unregistered_.clear();
    }

    ScriptedTarget& target_;
    Timer pause_;
    Script script_;
    uint32_t wanted_ = 0;
    uint32_t length_ = 0;
    uint32_t offset_ = 0;
    PageSpan piece_;
    std::vector<std::byte*> pages_;
    std::vector<std::vector<std::byte>> unregistered_;
    std::vector<std::byte> sense_;
    bool calling_ = false;
    bool moving_ = false;
    bool aborted_ = false;
    bool ended_ = false;
};

class ScriptedTarget::Session final : public scsi::Nexus {
public:
    Session(ScriptedTarget& target, std::string ports, Callback on_evict)
        : name(std::move(ports)), target_(target), evict_(on_evict) {}

    void submit(scsi::Task& task) override {
        ASSERT(!closed_);
        target_.last_attribute = task.attribute;
        target_.last_cdb = task.cdb;
        target_.jobs_.emplace_back(target_, *this, task).proceed();
    }

    void retire(scsi::Task& task) override {
        const auto job =
            std::ranges::find_if(target_.jobs_, [&](const Job& each) { return &each.task == &task; });
        ASSERT(job != target_.jobs_.end() && &job->session == this);
        job->on_retired();
        for (Session& session : target_.sessions_) session.forget(*job);
        target_.jobs_.erase(job);
    }

    void manage(scsi::TaskManagement& request) override {
        using enum scsi::TaskManagement::Function;
        ASSERT(!closed_);
        const bool everyones = request.function == lun_reset || request.function == clear_task_set;
        if (request.function == clear_aca) request.result = scsi::TaskManagement::Result::rejected;
        abort_and_wait(request.done, [&](const Job& job) {
            return request.function != clear_aca && job.task.lun == request.lun &&
                   (everyones || &job.session == this) &&
                   (request.function != abort_task || job.task.tag == request.victim_tag);
        });
    }

    void close(Callback closed) override {
        ASSERT(!std::exchange(closed_, closed));
        wait_cancel(evicting_);
        abort_and_wait([] {}, [&](const Job& job) { return &job.session == this; });
    }

    void evict() {
        if (!closed_ && !evicting_.linked()) target_.shard_.run_queue().sched_async(evicting_, evict_);
    }

    std::string name;

private:
    struct Wait {
        std::set<const Job*> victims;
        Callback done;
        WaitEntry entry;
    };

    void abort_and_wait(Callback done, const auto& affects) {
        Wait& wait = waits_.emplace_back();
        wait.done = done;
        for (Job& job : target_.jobs_) {
            if (!affects(job)) continue;
            wait.victims.insert(&job);
            job.abort();
        }
        if (wait.victims.empty()) finish_later(wait);
    }

    void forget(const Job& job) {
        for (Wait& wait : waits_)
            if (wait.victims.erase(&job) > 0 && wait.victims.empty()) finish_later(wait);
    }

    void finish_later(Wait& wait) {
        target_.shard_.run_queue().sched_async(wait.entry, [this, &wait] {
            wait.done();
            waits_.remove_if([&](const Wait& each) { return &each == &wait; });
            if (!closed_ || !waits_.empty()) return;
            const Callback closed = closed_;
            target_.sessions_.remove_if([this](const Session& each) { return &each == this; });
            closed();
        });
    }

    ScriptedTarget& target_;
    Callback evict_;
    WaitEntry evicting_;
    Callback closed_;
    std::list<Wait> waits_;
};

ScriptedTarget::ScriptedTarget(TestShard& shard, const FakeFabric& fabric)
    : shard_(shard), fabric_(fabric), arena_(arena_pages) {
    for (size_t page = arena_pages; page-- > 0;) free_pages_.push_back(&pages()[page * page_bytes]);
}

ScriptedTarget::~ScriptedTarget() = default;

std::optional<scsi::ChapSecrets> ScriptedTarget::recognize(const scsi::InitiatorPort& initiator,
                                                           std::string_view) {
    if (strangers.contains(initiator.name)) return std::nullopt;
    return scsi::ChapSecrets{};
}

scsi::Nexus* ScriptedTarget::open_nexus(const scsi::InitiatorPort& initiator, const scsi::TargetPort& port,
                                        Callback evict) {
    if (strangers.contains(initiator.name)) return nullptr;
    const std::string name = initiator.name + port.name;
    ASSERT(std::ranges::count(sessions_, name, &Session::name) == 0);
    return &sessions_.emplace_back(*this, name, evict);
}

void ScriptedTarget::release_held() {
    for (Job& job : jobs_) job.release();
}

void ScriptedTarget::evict_all() {
    for (Session& session : sessions_) session.evict();
}

}  // namespace svc::test
