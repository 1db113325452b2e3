#include "tests/sim/hosts.h"

#include "tests/sim/node.h"
#include "tests/sim/site.h"

namespace svc::sim {
namespace {

using Kind = Order::Kind;
using Result = HostCommand::Result;
using Function = scsi::TaskManagement::Function;

constexpr size_t queue_depth = 32;
constexpr size_t remembered_writes = 12;

}  // namespace

void Hosts::on_node_up(uint32_t node) {
    for (uint32_t path = place_of(node); path < sessions_.size(); path += 2)
        after(spread(100 * microsecond, 100 * millisecond), [this, path] { log_in(path); });
}

void Hosts::on_node_gone(uint32_t node) {
    for (uint32_t path = place_of(node); path < sessions_.size(); path += 2) sessions_[path] = nullptr;
    logged_out_[place_of(node)] = {};
}

void Hosts::log_in(uint32_t path) {
    Node* const node = site_.machine(node_of(path)).node;
    if (node == nullptr) return;
    node->process.post([this, node, path] {
        if (sessions_[path] != nullptr || !node->accepts_logins()) return;
        auto* const session = new Session{node->process, path};
        session->nexus = node->target().open_nexus({scsi::Protocol::iscsi, name_of(path / 2), 1},
                                                   node->port(), [this, session] { close(*session); });
        sessions_[path] = session;
        // As Linux's scan would, these take the attentions of a new login.
        for (const auto& [serial, stack] : node->stacks) send(path, {Kind::flush, serial});
    });
}

void Hosts::close(Session& session) {
    if (std::exchange(session.closing, true)) return;
    say("host {} logs out of node {}", session.path / 2, session.process.node);
    std::erase_if(session.commands, [](const HostCommand* command) { return !command->submitted; });
    session.nexus->close([this, &session] {
        if (!session.commands.empty() || session.managing > 0)
            fail("a login was closed before its commands had ended");
        // The host takes the end of its logout for the end of its commands.
        for (HostCommand* command : session.dropped) command->give_up();
        sessions_[session.path] = nullptr;
        after(spread(100 * microsecond, second), [this, path = session.path] { log_in(path); });
        const uint32_t place = place_of(session.process.node);
        if (logged_out_[place] && sessions_[session.path ^ 2] == nullptr)
            std::exchange(logged_out_[place], {})();
    });
}

void Hosts::log_out_of(uint32_t node, Action done) {
    const uint32_t place = place_of(node);
    if (sessions_[place] == nullptr && sessions_[place + 2] == nullptr) return done();
    logged_out_[place] = std::move(done);
    for (Session* session : {sessions_[place], sessions_[place + 2]})
        if (session != nullptr) session->process.post([this, session] { close(*session); });
}

void Hosts::log_out() {
    if (Session* const session = sessions_[below(sessions_.size())])
        session->process.post([this, session] { close(*session); });
}

HostCommand* Hosts::send(uint32_t path, const Order& order) {
    Session* const session = sessions_[path];
    if (session == nullptr || session->closing || session->commands.size() >= queue_depth) return nullptr;
    auto* const command = new HostCommand(site_, *session, order);
    session->commands.push_back(command);
    session->process.post([session, command] {
        command->submitted = !session->closing;
        if (command->submitted) session->nexus->submit(*command);
    });
    return command;
}

const HostCommand& Hosts::insist(uint32_t path, const Order& order) {
    for (const Nanos deadline = now() + 60 * second; now() < deadline;) {
        const HostCommand* const command = send(path, order);
        if (command != nullptr) {
            run_until([command] { return command->result != Result::pending; }, deadline - now());
            if (command->result == Result::good || command->result == Result::conflict ||
                (command->result == Result::no_space && site_.management.may_lack_space(order.vdisk)))
                return *command;
            if (command->result == Result::failed && site_.management.is_incomplete(order.vdisk))
                return *command;
            if (command->result == Result::attention) continue;
        }
        run_for(500 * millisecond);
    }
    fail("no service: vdisk {} fails through node {}{}", order.vdisk, node_of(path), site_.describe());
}

void Hosts::try_again(uint32_t path, const Order& order) {
    after(0, [=, this] {
        if (!quiet) send(path, order);
    });
}

void Hosts::burst(uint32_t commands, Nanos duration) {
    for (uint32_t i = 0; i < commands; ++i) {
        after(between(0, duration), [this] {
            if (quiet) return;
            if (in_place_of_command) return in_place_of_command();
            const uint32_t path = below(sessions_.size());
            const Order order = draw_order();
            if (send(path, order) == nullptr) send(path ^ 1, order);
        });
    }
}

Order Hosts::draw_order() {
    // A host may be behind the times.
    const auto& versions = site_.etcd.versions;
    const Configuration& known =
        versions[versions.size() - (versions.size() > 2 && one_in(8) ? 2 : 1)].vdisks;
    const VdiskRecord& vdisk = std::next(known.begin(), static_cast<ptrdiff_t>(below(known.size())))->second;
    Order order{.vdisk = vdisk.serial};
    if (site_.plan.reservations && one_in(5)) {
        order.kind =
            one_of({Kind::register_key, Kind::register_key, Kind::register_key, Kind::reserve, Kind::release,
                    Kind::preempt, Kind::read_keys, Kind::read_keys, Kind::read_reservation});
        return order;
    }
    order.kind = one_in(5)
                     ? one_of({Kind::write_fua, Kind::write_fua, Kind::write_atomic, Kind::compare_and_write,
                               Kind::compare_and_write, Kind::unmap, Kind::flush})
                     : one_of({Kind::read, Kind::write});
    if (order.kind == Kind::flush) return order;
    draw_range(order, vdisk.plan.sectors);
    if (site_.plan.layered && one_in(6)) draw_thin_order(order, vdisk.plan.sectors);
    if (order.kind == Kind::compare_and_write) order.count = 1;
    if (order.kind == Kind::write_atomic) order.count = std::min(order.count, 256U);
    if (order.changes_data()) {
        recent_.push_back(order);
        if (recent_.size() > remembered_writes) recent_.erase(recent_.begin());
    }
    return order;
}

// Only whole grains give space back.
void Hosts::draw_thin_order(Order& order, uint64_t sectors) const {
    order.kind = one_of({Kind::unmap, Kind::unmap, Kind::write_zeros, Kind::lba_status});
    if (order.first >= sectors || one_in(3)) return;
    const uint32_t grain = one_of({64, 128, 512});
    order.first -= order.first % grain;
    order.count = std::min<uint64_t>(grain * one_of({1, 1, 2}), sectors - order.first);
}

// Most commands go where others have just been, for that is where orders can go wrong.
void Hosts::draw_range(Order& order, uint64_t sectors) {
    const bool large = site_.plan.heavy ? one_in(order.kind == Kind::write ? 4 : 24) : one_in(40);
    const int64_t count =
        large ? spread(64, site_.plan.heavy ? 4096 : 512) : one_of<int64_t>({8, 8, spread(1, 32)});
    int64_t first = one_in(2)
                        ? between(0, sectors - 1)
                        : one_of<int64_t>({0, sectors > 512 ? 500 : 100, static_cast<int64_t>(sectors) - 8});
    // Its pools could not hold a grain for each write.
    if (site_.plan.vast)
        first = std::min<int64_t>(first - first % 32768 + first % 700, static_cast<int64_t>(sectors) - 1);
    first = std::clamp<int64_t>(first, 0, static_cast<int64_t>(sectors) - 1);
    if (one_in(2)) first -= first % page_sectors;
    if (!recent_.empty() && !large && !one_in(4)) {
        const Order& other = recent_[below(recent_.size())];
        // A copy and its source meet at equal addresses.
        if (site_.plan.layered && other.first < sectors && one_in(2)) {
            first = other.first;
        } else if (other.vdisk == order.vdisk || order.kind == Kind::read) {
            sectors = std::max<uint64_t>(other.vdisk == order.vdisk ? sectors : 0, other.first + other.count);
            order.vdisk = other.vdisk;
            first = other.first + (one_in(2) ? 0 : below(other.count));
        }
    }
    order.first = static_cast<uint32_t>(first);
    order.count = static_cast<uint32_t>(std::min<int64_t>(count, static_cast<int64_t>(sectors) - first));
}

void Hosts::abort_something() {
    Session* const session = sessions_[below(sessions_.size())];
    if (session == nullptr) return;
    session->process.post([this, session] {
        if (session->closing || session->commands.empty()) return;
        manage(*session,
               one_of({Function::abort_task, Function::abort_task, Function::abort_task_set,
                       Function::lun_reset, Function::nexus_reset, Function::target_warm_reset}),
               *session->commands[below(session->commands.size())]);
    });
}

void Hosts::manage(Session& session, Function function, const HostCommand& victim) {
    struct Request : scsi::TaskManagement {
        std::vector<HostCommand*> affected;
    };
    auto* const request = new Request{{.function = function, .lun = victim.lun, .victim_tag = victim.tag}};
    for (HostCommand* command : session.commands) {
        const bool in_reach = function == Function::abort_task
                                  ? command == &victim
                                  : function >= Function::nexus_reset || command->lun == victim.lun;
        if (command->submitted && in_reach) request->affected.push_back(command);
    }
    say("host {} sends node {} management function {} for #{}", session.path / 2, session.process.node,
        static_cast<int>(function), victim.tag);
    request->done = [&session, request] {
        say("management for #{} is answered with {}", request->victim_tag, static_cast<int>(request->result));
        --session.managing;
        if (request->result == Request::Result::rejected || session.closing) return;
        for (HostCommand* command : request->affected) {
            if (!command->retired) fail("an abort was answered while {} went on", command->describe());
            command->give_up();
        }
    };
    ++session.managing;
    session.nexus->manage(*request);
}

void Hosts::forgive_reservations() {
    for (const auto& [serial, record] : site_.etcd.configuration())
        site_.oracle.of(serial).reservations.forgive(true);
}

Nanos Hosts::transfer_delay() const {
    return one_in(stall_odds) ? spread(10 * millisecond, 8 * second) : between(0, site_.plan.host_delay);
}

bool Hosts::idle() const {
    return std::ranges::all_of(sessions_, [](const Session* session) {
        return session == nullptr ||
               (session->commands.empty() && session->managing == 0 && !session->closing);
    });
}

std::string Hosts::describe() const {
    std::string text;
    for (const Session* session : sessions_) {
        if (session == nullptr) continue;
        if (!session->commands.empty())
            text += fmt::format("\n  {} is the oldest of {}", session->commands[0]->describe(),
                                session->commands.size());
        if (session->managing > 0 || session->closing)
            text += fmt::format("\n  path {} waits for task management, or for its logout", session->path);
    }
    return text;
}

}  // namespace svc::sim
