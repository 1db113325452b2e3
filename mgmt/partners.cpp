#include "mgmt/partners.h"

#include "core/endian.h"
#include "mgmt/commands/remote_orders.h"
#include "mgmt/group_custodian.h"
#include "mgmt/job.h"
#include "mgmt/replication.h"

namespace svc::mgmt {
namespace {

using namespace std::chrono_literals;

constexpr size_t max_unanswered = 32;

// Questions go out on dialled wires, and answers on the others.
struct CallHeader {
    Be64 id;
    Be32 patience_ms;
};

// Nothing, in place of an answer, says that the node is too busy or is stopping, and has done nothing.
void send(Wire& wire, uint64_t id, std::chrono::milliseconds patience, const std::string& text) {
    CallHeader header{};
    header.id.set(id);
    header.patience_ms.set(static_cast<uint32_t>(patience.count()));
    std::string message(reinterpret_cast<const char*>(&header), sizeof header);
    if (text.size() <= max_io_bytes) message += text;
    wire.send(Wire::Topic::commands, std::as_bytes(std::span(message)), {});
}

fabric::Partnership as_dialled(const Partnership& partnership) {
    fabric::Partnership dialled{.key = partnership.serial,
                                .stretched_secret = partnership.stretched_secret,
                                .partner = partnership.system,
                                .stopped = partnership.stopped};
    std::set<std::string> addresses(partnership.addresses.begin(), partnership.addresses.end());
    addresses.insert(partnership.nodes.begin(), partnership.nodes.end());
    for (const std::string& address : addresses) dialled.addresses.push_back(SocketAddress::parse(address));
    return dialled;
}

// Nothing unless the partner has said something new.
std::optional<Partnership> as_introduced(const Configuration& config, Partnership partnership,
                                         const fabric::SiteIdentity& partner) {
    const Partnership* known = config.partnership_with(partner.id);
    if (partnership.system == 0 ? known != nullptr : partnership.system != partner.id) return std::nullopt;
    bool is_new = std::exchange(partnership.system, partner.id) != partner.id;
    if (is_object_name(partner.name) && !config.partnerships.has_name(partner.name)) {
        partnership.name = partner.name;
        is_new = true;
    }
    std::vector<std::string> nodes;
    for (const SocketAddress& node : partner.nodes)
        if (nodes.size() < max_nodes) nodes.push_back(node.text());
    if (!nodes.empty()) is_new |= std::exchange(partnership.nodes, nodes) != nodes;
    return is_new ? std::optional(partnership) : std::nullopt;
}

}  // namespace

Partners::Partners(Node& node)
    : node_(node),
      dispatcher_("answer partner systems", 1min, [this] { dispatch_calls(); }),
      reviewer_("store what partner systems say of themselves", 2s,
                [this] { node_.with_job([this](Job& job) { review(job); }); }) {}

Partners::~Partners() { stop_calls(); }

fabric::SiteIdentity Partners::identity() const {
    fabric::SiteIdentity self{node_.system_id_, node_.settings_.system_name};
    if (node_.cluster_)
        for (const cluster::NodeInfo& node : node_.cluster_->nodes()) self.nodes.push_back(node.fabric);
    return self;
}

void Partners::start() {
    if (!node_.settings_.fabric_listen) return;
    const fabric::SitesConfig config{
        .listen = *node_.settings_.fabric_listen,
        .self = identity(),
        .link = node_.group_ != nullptr ? &node_.group_->link() : nullptr,
        .on_contact = [this](uint64_t /*key*/, const fabric::Contact& /*contact*/) { reviewer_.wake(); }};
    node_.shards_.reactor().call([&] {
        sites_ = std::make_unique<fabric::Sites>(node_.shards_.reactor(), config);
        sites_->set_receiver(Wire::Topic::copies, node_.replication_->replicator());
        sites_->set_receiver(Wire::Topic::commands, *this);
    });
    node_.with_job([this](Job& /*job*/) { follow_partnerships(); });
    dispatcher_.start();
    reviewer_.start();
}

void Partners::follow_partnerships() {
    std::vector<fabric::Partnership> all;
    for (const auto& [id, partnership] : node_.config_.partnerships.by_id())
        all.push_back(as_dialled(partnership));
    share_bandwidth();
    node_.shards_.reactor().call([&] {
        if (sites_ && !has_hung_up_) sites_->set_partnerships(all);
    });
}

void Partners::stop_calls() {
    is_stopping_ = true;
    reviewer_.stop();
    dispatcher_.stop();
    answering_.clear();
}

void Partners::hang_up() {
    node_.shards_.reactor().call([this] {
        has_hung_up_ = true;
        if (sites_) sites_->set_partnerships({});
    });
}

fabric::Contact Partners::contact(const Partnership& partnership) const {
    fabric::Contact contact{.detail = "this node has no [fabric] listen address in its configuration file"};
    node_.shards_.reactor().call([&] {
        if (sites_) contact = sites_->contact(partnership.serial);
    });
    return contact;
}

void Partners::review(Job& job) {
    if (job.config.partnerships.size() == 0) return;
    const fabric::SiteIdentity self = identity();
    job.on_shard([&] { sites_->set_self(self); });
    share_bandwidth();
    const auto news = [&]() -> std::optional<Partnership> {
        for (const auto& [id, partnership] : job.config.partnerships.by_id())
            if (const fabric::Contact now = contact(partnership); now.partner)
                if (auto introduced = as_introduced(job.config, partnership, *now.partner)) return introduced;
        return std::nullopt;
    };
    if (!news()) return;
    job.lock_cluster();
    if (const std::optional<Partnership> introduced = news()) job.commit(Transaction().put(*introduced));
}

// In equal parts, among the nodes that have something to send.
void Partners::share_bandwidth() {
    const Configuration& config = node_.config_;
    std::set<uint32_t> absent;
    if (node_.cluster_)
        for (const cluster::NodeInfo& node : node_.cluster_->nodes())
            if (!node.present) absent.insert(node.id);
    std::map<uint64_t, std::set<uint32_t>> senders;
    for (const auto& [id, relationship] : config.relationships.by_id()) {
        const Vdisk& vdisk = config.vdisks.at(relationship.vdisk);
        const vdisk::Replica& replica = vdisk.plan.replica;
        if (replica.role == vdisk::Replica::Role::primary && replica.running)
            senders[replica.partner].insert(absent.contains(vdisk.node) ? group::partner_of(vdisk.node)
                                                                        : vdisk.node);
    }
    node_.shards_.reactor().call([&] {
        for (const auto& [id, partnership] : config.partnerships.by_id()) {
            std::set<uint32_t>& nodes = senders[partnership.system];
            nodes.insert(node_.id_);
            const uint64_t bytes_per_second =
                uint64_t{partnership.link_mbits} * 1'000'000 / 8 * partnership.copy_percent / 100;
            node_.replication_->replicator().set_bandwidth(partnership.system,
                                                           bytes_per_second / nodes.size());
        }
    });
}

// That which has been open longest.
Wire* Partners::dialled_wire(uint64_t partner) const {
    for (const auto& [number, wire] : wires_)
        if (wire->is_dialled() && wire->partner() == partner) return wire;
    return nullptr;
}

bool Partners::await_wire(uint64_t partner, std::chrono::milliseconds patience) {
    for (const Time deadline = std::chrono::steady_clock::now() + patience;;
         std::this_thread::sleep_for(20ms)) {
        bool has_wire = false;
        node_.shards_.reactor().call([&] { has_wire = dialled_wire(partner) != nullptr; });
        if (has_wire || std::chrono::steady_clock::now() >= deadline) return has_wire;
    }
}

std::string Partners::call(uint64_t partner, const std::string& question,
                           std::chrono::milliseconds patience) {
    uint64_t id = 0;
    std::future<std::optional<std::string>> answer;
    node_.shards_.reactor().call([&] {
        Wire* wire = dialled_wire(partner);
        if (wire == nullptr) return;
        id = ++last_number_;
        answer = outgoing_.try_emplace(id, wire).first->second.answer.get_future();
        send(*wire, id, patience, question);
    });
    if (id == 0) throw NoAnswer("cannot be reached", false);
    if (answer.wait_for(patience) != std::future_status::ready) {
        node_.shards_.reactor().call([&] { outgoing_.erase(id); });
        throw NoAnswer("has not answered in time", true);
    }
    const std::optional<std::string> text = answer.get();
    if (!text) throw NoAnswer("was cut off before it answered", true);
    if (text->empty()) throw NoAnswer("is stopping, or has too many commands to run", false);
    return *text;
}

void Partners::on_open(Wire& wire) { wires_[++last_number_] = &wire; }

void Partners::on_close(Wire& wire) {
    std::erase_if(wires_, [&](const auto& entry) { return entry.second == &wire; });
    for (auto call = outgoing_.begin(); call != outgoing_.end();) {
        const bool is_lost = call->second.wire == &wire;
        if (is_lost) call->second.answer.set_value(std::nullopt);
        call = is_lost ? outgoing_.erase(call) : std::next(call);
    }
}

void Partners::on_message(Wire& wire, std::span<const std::byte> message) {
    const std::optional<CallHeader> header = read_struct<CallHeader>(message);
    if (!header) return wire.close();
    const uint64_t id = header->id.get();
    std::string text(reinterpret_cast<const char*>(message.data()) + sizeof *header,
                     message.size() - sizeof *header);
    if (wire.is_dialled()) {
        if (const auto call = outgoing_.find(id); call != outgoing_.end() && call->second.wire == &wire)
            outgoing_.extract(call).mapped().answer.set_value(std::move(text));
        return;
    }
    if (is_stopping_ || unanswered_ == max_unanswered) return send(wire, id, {}, "");
    ++unanswered_;
    const auto numbered = std::ranges::find(wires_, &wire, [](const auto& entry) { return entry.second; });
    const Time deadline =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(header->patience_ms.get());
    incoming_.add({numbered->first, id, wire.partner(), deadline, std::move(text)});
    dispatcher_.wake();
}

// A thread for each, as one may wait a minute. They are not made on the shard, whose core they would inherit.
void Partners::dispatch_calls() {
    std::erase_if(answering_, [](const std::future<void>& each) {
        return each.wait_for(0s) == std::future_status::ready;
    });
    for (const Incoming& call : incoming_.items()) {
        answering_.push_back(std::async(std::launch::async, [this, call] { answer(call); }));
        incoming_.drop_first(1);
    }
}

void Partners::answer(const Incoming& call) {
    std::string text;
    node_.with_job([&](Job& job) { text = answer_partner(job, call.partner, call.question, call.deadline); });
    node_.shards_.reactor().post([this, number = call.wire, id = call.id, text] {
        --unanswered_;
        if (wires_.contains(number)) send(*wires_.at(number), id, {}, text);
    });
}

}  // namespace svc::mgmt
