// Questions between nodes. They pass through etcd, as only partners have a link.
#pragma once

#include "mgmt/cluster/observer.h"
#include "mgmt/cluster/workers.h"

namespace svc::cluster {

class Mail {
public:
    Mail(Context& context, Presence& presence, Observer& observer, uint32_t node)
        : context_(context), presence_(presence), observer_(observer), node_(node) {}

    void start(std::function<std::string(const std::string&)> on_question) {
        on_question_ = std::move(on_question);
    }
    void stop() { answerers_.stop(); }

    std::string ask(uint32_t node, const std::string& question, Deadline deadline);
    // On the observer's thread: takes up new questions, and clears away answers that nobody waits for.
    void sort(const Live& live);

private:
    void send(const std::string& key, const Letter& letter, Deadline deadline);
    void answer(const std::string& id, const Letter& question);
    void deliver(const std::string& key, const Letter& answer, uint32_t node);

    Context& context_;
    Presence& presence_;
    Observer& observer_;
    const uint32_t node_;
    std::function<std::string(const std::string&)> on_question_;

    std::mutex mutex_;
    std::set<std::string> awaited_;  // Answers' keys.
    std::set<std::string> opened_;   // The observer's: questions' keys, until they are seen to be gone.
    std::mutex sending_;
    uint64_t last_asked_revision_ = 0;
    Etcd replies_{context_.endpoints};  // Never closed, as the question may be what stops the node.
    Workers answerers_{4};
};

}  // namespace svc::cluster
