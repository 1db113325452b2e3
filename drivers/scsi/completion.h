// Waiting for several things at once, for task management and configuration: this allocates.
#pragma once

#include <functional>
#include <list>
#include <memory>

#include "core/sched.h"

namespace svc::scsi {

// Whoever is waited for keeps a copy until it has finished.
using Completion = std::shared_ptr<void>;

class Completions {
public:
    explicit Completions(RunQueue& run_queue) : run_queue_(run_queue) {}
    Completions(const Completions&) = delete;
    Completions& operator=(const Completions&) = delete;
    ~Completions() {
        // One function may hold another's completion.
        for (Entry& entry : entries_) entry.function = nullptr;
    }

    // `done` runs from the run queue once the last copy of the result is gone.
    Completion make(std::function<void()> done) {
        const auto entry = keep(std::move(done));
        return {&*entry, [this, entry](void*) { run_queue_.sched_async(entry->wait, runner(entry)); }};
    }

    // `granted` runs from the run queue, holding a unit of the channel.
    void after(WaitChannel& channel, std::function<void()> granted) {
        const auto entry = keep(std::move(granted));
        if (channel.sched_wait(entry->wait, runner(entry)))
            run_queue_.sched_async(entry->wait, runner(entry));
    }

private:
    struct Entry {
        std::function<void()> function;
        WaitEntry wait;
    };
    using Position = std::list<Entry>::iterator;

    Position keep(std::function<void()> function) {
        const auto entry = entries_.emplace(entries_.end());
        entry->function = std::move(function);
        return entry;
    }

    Callback runner(Position entry) {
        return [this, entry] {
            const std::function<void()> function = std::move(entry->function);
            entries_.erase(entry);
            function();
        };
    }

    RunQueue& run_queue_;
    std::list<Entry> entries_;
};

}  // namespace svc::scsi
