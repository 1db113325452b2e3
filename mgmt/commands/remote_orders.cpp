// Orders as they go between systems.
#include "mgmt/commands/remote_orders.h"

#include "mgmt/archive.h"
#include "mgmt/partners.h"

namespace svc::mgmt {
namespace {

using namespace std::chrono_literals;

struct Outcome {
    std::vector<Side> sides;
    Code code = Code::failed;
    std::string refusal;  // Empty if the order was carried out.
    std::string console;  // In answer to a question about no relationship.
};

bool is_role(RemoteRole role) { return role <= RemoteRole::secondary; }

// What the partner says is listed and stored here.
std::string printable(std::string text, size_t most) {
    text.resize(std::min(text.size(), most));
    std::ranges::replace_if(
        text, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
    return text;
}

void tame(std::vector<Side>& sides) {
    for (Side& side : sides) {
        for (Object* label : {&side.vdisk, &side.change_vdisk}) label->name = printable(label->name, 64);
        side.facts.trouble = printable(side.facts.trouble, 256);
        side.facts.progress = std::min(side.facts.progress, 100U);
        if (!is_role(side.replica.role)) side.replica = {};
    }
}

}  // namespace

namespace archive {

Archive& describe(Archive& field, Object& object);
void describe(Archive& field, vdisk::ReplicaFacts& replica);

static void describe(Archive& field, Side& side) {
    vdisk::Replica& replica = side.replica;
    field("key", replica.key)("set", replica.set)("role", replica.role)("running", replica.running);
    field("cycle_seconds", replica.cycle_seconds)("yielding", replica.yielding)("frozen", replica.frozen);
    field("consistent", replica.consistent)("freeze_time", replica.freeze_time)("removing", replica.removing);
    field("set_size", side.set_size)("sectors", side.sectors)("block_bytes", side.block_bytes);
    field("vdisk", side.vdisk)("change_vdisk", side.change_vdisk)("online", side.online)("facts", side.facts);
}

static void describe(Archive& field, Order& order) {
    field("kind", order.kind)("key", order.key)("keys", order.keys)("is_rehearsal", order.is_rehearsal);
    field("name", order.name)("vdisk", order.vdisk)("change_vdisk", order.change_vdisk)("set", order.set);
    field("cycle_seconds", order.cycle_seconds)("in_sync", order.in_sync)("sectors", order.sectors);
    field("role", order.role)("old_role", order.old_role)("master", order.master);
    field.sparse("is_migration", order.is_migration);
}

static void describe(Archive& field, Outcome& outcome) {
    field("sides", outcome.sides)("code", outcome.code)("refusal", outcome.refusal);
    field.sparse("console", outcome.console);
}

}  // namespace archive

std::string partner_name(const Job& job, uint64_t partner) {
    const Partnership* partnership = job.config.partnership_with(partner);
    return partnership != nullptr ? partnership->name : fmt::format("{:016X}", partner);
}

std::vector<Side> order_here(Job& job, uint64_t partner, const Order& order) {
    return carry_out(job, {partner}, order);
}

static Outcome outcome_there(Job& job, uint64_t partner, const Order& order) {
    const std::string name = partner_name(job, partner);
    const bool describes = order.kind == Order::Kind::describe;
    if (!describes && !order.is_rehearsal) job.begin_changes();
    job.conclude();
    Outcome outcome;
    try {
        job.unlocked([&] {
            const std::chrono::seconds patience = patience_for(order) + (describes ? 3s : 30s);
            outcome =
                archive::from_text<Outcome>(job.partners().call(partner, archive::to_text(order), patience));
        });
    } catch (const NoAnswer& silence) {
        throw NoAnswer(fmt::format("The system {} {}; see lspartnership{}", name, silence.what(),
                                   silence.was_sent && !describes ? ", and run this again" : ""),
                       silence.was_sent);
    } catch (const archive::Json::exception&) {
        outcome.sides.assign(sides_an_order + 1, {});
    }
    if (!outcome.refusal.empty()) {
        const auto code = static_cast<uint16_t>(outcome.code);
        throw Refusal(code >= 1000 && code <= 9999 ? outcome.code : Code::failed, "On the system {}: {}",
                      name, printable(outcome.refusal, 1024));
    }
    if (outcome.sides.size() != (describes ? order.keys.size() : order.kind == Order::Kind::make ? 1 : 0))
        throw NoAnswer(
            fmt::format("The answer of {} cannot be read; run the same svcnode on both systems", name), true);
    tame(outcome.sides);
    return outcome;
}

std::vector<Side> order_there(Job& job, uint64_t partner, const Order& order) {
    return outcome_there(job, partner, order).sides;
}

std::string console_of(Job& job, uint64_t partner) {
    try {
        return SocketAddress::parse(outcome_there(job, partner, {}).console).text();
    } catch (const Error&) {
        return "";
    }
}

std::string answer_partner(Job& job, uint64_t partner, const std::string& question,
                           std::chrono::steady_clock::time_point deadline) {
    Outcome outcome;
    try {
        auto order = archive::from_text<Order>(question);
        const bool is_period = order.cycle_seconds == 0 || (order.cycle_seconds >= min_cycle_seconds &&
                                                            order.cycle_seconds <= max_cycle_seconds);
        if (order.kind > Order::Kind::hand_over || !is_role(order.role) || !is_period ||
            order.keys.size() > sides_an_order ||
            (order.kind == Order::Kind::make && order.master.size() != 1))
            throw Error("The request is not understood; run the same svcnode on both systems");
        tame(order.master);
        outcome.sides = carry_out(job, {partner, deadline}, order);
        if (order.kind == Order::Kind::describe && order.keys.empty())
            outcome.console = console_address(job.settings);
    } catch (const Job::Busy& busy) {
        // That command may be waiting for this one's system.
        outcome.code = Code::wrong_remote_state;
        outcome.refusal =
            fmt::format("Another command is working on {}; try again when it has ended", busy.name);
    } catch (const Refusal& refusal) {
        outcome.code = refusal.code;
        outcome.refusal = refusal.reason();
    } catch (const Error& error) {
        outcome.refusal = error.what();
    } catch (const archive::Json::exception&) {
        outcome.refusal = "The request cannot be read; run the same svcnode on both systems";
    }
    return archive::to_text(outcome);
}

}  // namespace svc::mgmt
