// One command while it runs. It holds the node's lock, except while it waits for hosts or disks; what it
// works on meanwhile is kept from other commands by `take` and `use`.
//
// A handler checks everything, then commits one transaction, then tells the shard. If `take` or `use` finds
// an object busy, the handler is run again from its start once that changes, so call them before any effect.
#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <type_traits>
#include <vector>

#include "mgmt/command.h"
#include "mgmt/node.h"

namespace svc::mgmt {

class Job {
public:
    struct Busy {
        std::string name;
    };

    Job(Node& node, std::unique_lock<std::mutex>& lock);
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job();

    // For an object that the command changes or removes.
    template <class T>
    const T& take(const T& object) {
        claim(object, true);
        return object;
    }
    // For one that must only stay as it is.
    template <class T>
    const T& use(const T& object) {
        claim(object, false);
        return object;
    }

    bool has_claimed(const Object& object) const;
    // By any command.
    bool is_claimed(const Object& object) const { return node_.claims_.contains(object.serial); }

    // An id, a serial and a name, from -name if it was given, for a new object. Until the commit, other
    // commands may be given the same id and name, so do not wait in between.
    Object new_object(const RegistryBase& registry, const Arguments& arguments);
    uint64_t new_serial() { return node_.next_serial_++; }
    // Throws Error, and then nothing has changed.
    void commit(Transaction transaction) { node_.commit(std::move(transaction)); }

    // Runs `work`, which must not block, on the shard and returns its result.
    template <class Work>
    auto on_shard(Work work) {
        if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
            reactor().call(work);
        } else {
            std::invoke_result_t<Work> result{};
            reactor().call([&] { result = work(); });
            return result;
        }
    }
    // The same for each of many objects. Hosts' requests get their turn between batches.
    template <class T, class Work>
    auto on_shard_each(const std::vector<const T*>& objects, Work work) {
        constexpr size_t batch = 256;
        std::vector<std::invoke_result_t<Work, const T&>> results;
        results.reserve(objects.size());
        while (results.size() < objects.size()) {
            const size_t end = std::min(results.size() + batch, objects.size());
            reactor().call([&] {
                while (results.size() < end) results.push_back(work(*objects[results.size()]));
            });
        }
        return results;
    }
    // Lets other commands run during `work`, which must not touch `config`.
    void unlocked(const std::function<void()>& work);
    // Runs `start` on the shard at once, then lets other commands run until all that it added has ended.
    void start_and_wait(const std::function<void(Pending&)>& start);
    // For the back end's calls that block: one at a time, while other commands run.
    void with_back_end(const std::function<void(backend::Backend&)>& work);

    const Settings& settings;
    const Configuration& config;
    EventLog& events;
    Storage& storage() { return *node_.storage_; }
    FrontEnd& front_end() { return *node_.front_end_; }
    scsi::Server& scsi() { return front_end().scsi(); }
    Reactor& reactor() { return node_.shard_.reactor(); }
    Space& space() { return node_.space_; }

private:
    void claim(const Object& object, bool exclusive);

    Node& node_;
    std::unique_lock<std::mutex>& lock_;
    std::vector<Claims::iterator> claims_;
    bool has_waited_ = false;
};

// Renames `object`, a copy that is about to be committed, if -name was given.
void apply_name(Object& object, const RegistryBase& registry, const Arguments& arguments);

}  // namespace svc::mgmt
