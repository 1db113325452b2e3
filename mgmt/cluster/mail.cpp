#include "mgmt/cluster/mail.h"

#include "core/log.h"
#include "core/random.h"

namespace svc::cluster {
namespace {

constexpr size_t max_text_bytes = mgmt::mib;

void check_size(const std::string& text) {
    if (text.size() > max_text_bytes)
        throw Error("a message between nodes has {} bytes, over the limit of {}", text.size(),
                    max_text_bytes);
}

}  // namespace

std::string Mail::ask(uint32_t node, const std::string& question, Deadline deadline) {
    check_size(question);
    // Afresh, as the node may just have restarted.
    Observer::Picture live = observer_.look(std::chrono::ceil<Patience>(deadline - after({})));
    if (!live->present.contains(node)) throw Error("node {} is offline", node);
    const uint64_t process = live->present.at(node).process;

    const std::string id = std::to_string(SystemRandom().next());
    const std::string question_key = context_.keys.questions(node) + id;
    const std::string answer_key = context_.keys.answers(node_) + id;
    const auto has_left = [&](const Live& now) {
        return !now.present.contains(node) || now.present.at(node).process != process;
    };
    {
        const std::lock_guard lock(mutex_);
        awaited_.insert(answer_key);
    }
    const std::shared_ptr<void> forget(nullptr, [&](void*) {
        const std::lock_guard lock(mutex_);
        awaited_.erase(answer_key);
        observer_.wake();
    });
    send(question_key, {process, node_, false, question}, deadline);
    live = observer_.wait_for(
        [&](const Live& now) { return now.outcome.find(answer_key) != nullptr || has_left(now); }, deadline);

    if (const KeyValue* found = live ? live->outcome.find(answer_key) : nullptr) {
        auto answer = decode<Letter>(found->value);
        if (answer.failed) throw Error("{}", answer.text);
        return std::move(answer.text);
    }
    context_.etcd.run({.then = {Operation::erase(question_key)}}, after(std::chrono::seconds(1)));
    throw Error("node {} {}", node, live ? "went offline before it answered" : "has not answered in time");
}

// Each question moves the sender's own key on, so that a request that is repeated cannot ask it again.
void Mail::send(const std::string& key, const Letter& letter, Deadline deadline) {
    const std::string last_asked = context_.keys.asked_by(node_);
    const std::lock_guard one_at_a_time(sending_);
    while (true) {
        const Warrant warrant = presence_.warrant();
        Txn txn{warrant.conditions,
                {Operation::put(key, encode(letter), warrant.lease), Operation::put(last_asked, key)},
                {Operation::get(last_asked)}};
        txn.conditions.push_back(Condition::unchanged(last_asked, last_asked_revision_));
        const Outcome outcome = context_.etcd.run(txn, deadline);
        const KeyValue* last = outcome.find(last_asked);
        last_asked_revision_ = outcome.succeeded ? outcome.revision : last != nullptr ? last->modified : 0;
        if (outcome.succeeded || (last != nullptr && last->value == key)) return;
    }
}

void Mail::sort(const Live& live) {
    const std::string questions = context_.keys.questions(node_);
    std::erase_if(opened_, [&live](const std::string& key) { return live.outcome.find(key) == nullptr; });
    for (const KeyValue* entry : live.under(questions))
        if (opened_.insert(entry->key).second)
            answerers_.add(
                [this, id = entry->key.substr(questions.size()), question = decode<Letter>(entry->value)] {
                    try {
                        answer(id, question);
                    } catch (const Error& error) {
                        log::warning("cannot answer node {}: {}", question.sender, error.what());
                    }
                });

    for (const KeyValue* entry : live.under(context_.keys.answers(node_))) {
        std::unique_lock lock(mutex_);
        if (awaited_.contains(entry->key)) continue;
        lock.unlock();
        context_.etcd.run({.then = {Operation::erase(entry->key)}});
    }
}

void Mail::answer(const std::string& id, const Letter& question) {
    const Keys& keys = context_.keys;
    const std::string key = keys.questions(node_) + id;
    const Outcome taken = context_.etcd.run({{Condition::exists(key)}, {Operation::erase(key)}});
    if (!taken.succeeded || question.process != presence_.process()) return;

    Letter answer{.sender = node_};
    try {
        if (!on_question_) throw Error("node {} takes no questions", node_);
        answer.text = on_question_(question.text);
        check_size(answer.text);
    } catch (const Error& error) {
        answer = {0, node_, true, error.what()};
    }
    deliver(keys.answers(question.sender) + id, answer, question.sender);
}

// Under the asker's lease, so that it outlasts a node that answers and stops.
void Mail::deliver(const std::string& key, const Letter& answer, uint32_t node) {
    const Keys& keys = context_.keys;
    const uint64_t lease = observer_.picture()->at(keys.presence(node)).lease;
    if (lease != 0)
        replies_.run(
            {.then = {Operation::put(key, encode(answer), lease), Operation::put(keys.answered(), "")}},
            after(std::chrono::seconds(2)));
}

}  // namespace svc::cluster
