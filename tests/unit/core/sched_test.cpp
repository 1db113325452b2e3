#include "core/sched.h"

#include <algorithm>
#include <catch2/catch.hpp>
#include <deque>
#include <utility>

#include "core/pool.h"
#include "core/range_lock.h"
#include "tests/support/test_shard.h"

namespace svc {
namespace {

// The semaphore as the paper describes it, in plain containers.
struct SemaphoreModel {
    struct Waiter {
        size_t client;
        uint32_t units;
    };

    bool try_take(uint32_t units) {
        if (!waiting.empty() || count < units) return false;
        count -= units;
        return true;
    }
    void signal(uint32_t units) {
        for (count += units; !waiting.empty() && waiting.front().units <= count; waiting.pop_front()) {
            count -= waiting.front().units;
            runnable.push_back(waiting.front());
        }
    }
    void wake_first() {
        runnable.push_back({waiting.front().client, 0});
        waiting.pop_front();
    }
    bool cancel(size_t client) {
        for (std::deque<Waiter>* queue : {&waiting, &runnable}) {
            const auto found = std::ranges::find(*queue, client, &Waiter::client);
            if (found == queue->end()) continue;
            const uint32_t refund = queue == &runnable ? found->units : 0;
            queue->erase(found);
            signal(refund);
            return true;
        }
        return false;
    }

    int64_t count = 0;
    std::deque<Waiter> waiting;
    std::deque<Waiter> runnable;
};

TEST_CASE("The semaphore does what its model does, whatever the order of operations", "[sched][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 50U));
    CAPTURE(seed);
    test::SeededRandom dice(seed);
    RunQueue run_queue;
    WaitChannel channel(run_queue, 4);
    SemaphoreModel model{.count = 4};
    std::array<WaitEntry, 6> entries;
    std::vector<size_t> resumed;

    for (int step = 0; step < 300; ++step) {
        const size_t client = dice.below(entries.size());
        WaitEntry& entry = entries[client];
        const auto units = static_cast<uint32_t>(1 + dice.below(5));
        const Callback resume = [&resumed, client] { resumed.push_back(client); };
        switch (dice.below(12)) {
            case 0: REQUIRE(channel.sched_try_n(units) == model.try_take(units)); break;
            case 1:
            case 2:
                channel.sched_signal_n(units);
                model.signal(units);
                break;
            case 3: REQUIRE(wait_cancel(entry) == model.cancel(client)); break;
            case 4:
                REQUIRE(channel.sched_signal_first() == !model.waiting.empty());
                if (!model.waiting.empty()) model.wake_first();
                model.signal(0);
                break;
            case 5:
                channel.sched_signal_all();
                while (!model.waiting.empty()) model.wake_first();
                break;
            case 6:
                if (entry.linked()) break;
                run_queue.sched_async(entry, resume);
                model.runnable.push_back({client, 0});
                break;
            case 7: {
                REQUIRE(resumed.empty());  // Nothing runs anywhere but here.
                std::vector<size_t> expected;
                for (const auto& waiter : std::exchange(model.runnable, {}))
                    expected.push_back(waiter.client);
                run_queue.sched_run();
                REQUIRE(std::exchange(resumed, {}) == expected);
                break;
            }
            default:
                if (entry.linked()) break;
                const bool granted = model.try_take(units);
                REQUIRE(channel.sched_wait_n(units, entry, resume) == granted);
                if (!granted) model.waiting.push_back({client, units});
        }
        REQUIRE(channel.count() == model.count);
    }
}

TEST_CASE("A callback that queues itself cannot hold the run queue", "[sched]") {
    struct Spinner {
        void spin() {
            run_queue.sched_async(entry, [this] { spin(); });
        }
        RunQueue run_queue;
        WaitEntry entry;
    } spinner;
    spinner.spin();
    CHECK(spinner.run_queue.sched_run() > 1);
    CHECK_FALSE(spinner.run_queue.empty());
}

TEST_CASE("An overdrawn semaphore grants nothing until the debt is repaid", "[sched]") {
    RunQueue run_queue;
    WaitChannel channel(run_queue, 1);
    channel.overdraw(3);
    channel.sched_signal_n(2);
    CHECK_FALSE(channel.sched_try());
    channel.sched_signal();
    CHECK(channel.sched_try());
}

TEST_CASE("A pool hands what is given back to the next in line", "[pool]") {
    RunQueue run_queue;
    Pool<int> pool(run_queue, 1);
    REQUIRE(pool.slots().sched_try());
    int& item = pool.take(7);
    WaitEntry entry;
    int* received = nullptr;
    REQUIRE_FALSE(pool.slots().sched_wait(entry, [&] { received = &pool.take(); }));
    pool.give_back(item);
    run_queue.sched_run();
    CHECK(received == &item);
    CHECK(pool.in_use() == 1);
}

TEST_CASE("A range is held exactly when no earlier hold conflicts with it", "[range_lock][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 20U));
    CAPTURE(seed);
    test::SeededRandom dice(seed);
    RunQueue run_queue;
    RangeLock lock(run_queue);
    struct Client {
        RangeHold hold;
        bool holding = false;
    };
    std::array<Client, 8> clients;
    std::vector<Client*> arrivals;
    for (int step = 0; step < 200; ++step) {
        Client& client = clients[dice.below(clients.size())];
        if (std::erase(arrivals, &client) > 0) {
            lock.release(client.hold);
        } else {
            const uint64_t begin = dice.below(12);
            const auto mode = dice.one_in(2) ? RangeLock::Mode::shared : RangeLock::Mode::exclusive;
            client.holding = lock.acquire(client.hold, begin, begin + 1 + dice.below(5), mode,
                                          [&client] { client.holding = true; });
            arrivals.push_back(&client);
        }
        if (dice.one_in(2)) continue;
        run_queue.sched_run();
        for (auto each = arrivals.begin(); each != arrivals.end(); ++each) {
            const RangeHold& hold = (*each)->hold;
            REQUIRE((*each)->holding == std::none_of(arrivals.begin(), each, [&hold](const Client* earlier) {
                        const RangeHold& other = earlier->hold;
                        return (hold.exclusive || other.exclusive) &&
                               std::max(hold.begin, other.begin) < std::min(hold.end, other.end);
                    }));
        }
    }
}

TEST_CASE("Each timer fires once, at its last deadline, unless it is cancelled", "[timer][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 20U));
    CAPTURE(seed);
    test::TestShard shard(seed);
    std::deque<Timer> timers;
    std::array<Nanos, 20> due{};
    while (timers.size() < due.size()) timers.emplace_back(shard);
    for (int step = 0; step < 300; ++step) {
        const size_t which = shard.dice.below(due.size());
        const auto delay = static_cast<Nanos>(1 + shard.dice.below(100));
        due[which] = shard.now() + delay;
        timers[which].start(delay,
                            [&shard, &mine = due[which]] { REQUIRE(std::exchange(mine, 0) == shard.now()); });
        const size_t victim = shard.dice.below(4 * due.size());
        if (victim < due.size()) {
            timers[victim].cancel();
            due[victim] = 0;
        }
        shard.advance(static_cast<Nanos>(shard.dice.below(5)));
    }
    shard.advance(100);
    CHECK(due == decltype(due){});
}

}  // namespace
}  // namespace svc
