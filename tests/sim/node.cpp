#include "tests/sim/node.h"

#include "tests/sim/site.h"

namespace svc::sim {
namespace {

// As mgmt does, a stop gives up on what makes no progress, and dumps the cache.
constexpr Nanos stop_patience = 15 * second;

const Counter stop_gave_up("rare paths", "a planned stop ran out of patience");
const Counter restarted("rare paths", "a deposed node started itself again");
const Counter fenced_some("rare paths", "a handover had to fence an unsettled mdisk");

// An admin may change it between starts, and on one node only.
Nanos lease_setting(const Plan& plan) {
    return plan.mixed_leases ? one_of({plan.lease / 3, plan.lease, 2 * plan.lease}) : plan.lease;
}

}  // namespace

Node::Node(Site& site, Machine& machine)
    : process(machine.id, site.plan.drift[place_of(machine.id)], site.plan.sloth),
      lease(process.shard),
      estate(process.shard, *this),
      site_(site),
      machine_(machine) {
    process.post([this] {
        machine_.open_memory(process.shard.random());
        start();
    });
}

scsi::TargetPort Node::port() const {
    return {scsi::Protocol::iscsi, scsi::first_relative_port(machine_.id),
            fmt::format("iqn.2026-01.sim:node{},t,0x0001", machine_.id)};
}

Detached Node::start() {
    const Plan& plan = site_.plan;
    std::vector<std::unique_ptr<backend::PathSource>> sources;
    sources.push_back(site_.array.paths_for(process));
    registry =
        std::make_unique<backend::Registry>(process.shard, system_id, system_id + machine_.id, plan.timeouts,
                                            std::move(sources), plan.single ? nullptr : &lease);
    for (uint64_t serial = 1; serial <= site_.array.disks(); ++serial)
        attach(estate, plan, serial, registry->add(site_.array.record(serial)));
    co_await registry->rescan();
    if (plan.remote) start_replicator();
    plan.single ? start_alone() : start_member();
    machine_.floor = machine_.memory->floor();
    started_ = true;
    learn_later();
    site_.hosts.on_node_up(machine_.id);
}

void Node::start_member() {
    link = &site_.wire.attach(process);
    cache = std::make_unique<cache::Cache>(process.shard, *machine_.memory, *link);
    member = std::make_unique<group::Member>(
        group::Surroundings{process.shard, lease, *link, site_.etcd.connect(process), *this, *cache, *this},
        group::Options{machine_.id, machine_.memory->id(), lease_setting(site_.plan), site_.plan.ups},
        machine_.states);
    make_server(member->states());
    apply_configuration();
    member->start();
}

void Node::make_server(scsi::StateStore& states) {
    server_ = std::make_unique<scsi::Server>(process.shard, cache->parameter_buffers(), states,
                                             "iqn.2026-01.sim:node1", 256);
    if (member) member->attach(*server_);
    server_->add_port(port());
    for (uint32_t host = 0; host < Hosts::count; ++host)
        server_->set_host({host + 1, {{scsi::Protocol::iscsi, Hosts::name_of(host)}}});
}

void Node::stop(std::function<void(bool)> done) {
    if (!started_ || std::exchange(stopping_, true)) return;
    say("node {} is told to stop", machine_.id);
    const Action leave = [this, done] {
        say("node {} leaves", machine_.id);
        member->leave(
            [done](bool spare) { after(spread(microsecond, 50 * millisecond), [=] { done(spare); }); });
    };
    after(stop_patience, [this, done] {
        if (machine_.node != this) return;
        stop_gave_up();
        done(false);
    });
    if (!member) return stop_alone(done);
    process.post([this, leave] {
        member->hand_over([this, leave] {
            logging_out_ = true;
            site_.hosts.log_out_of(machine_.id, [this, leave] { process.post(leave); });
        });
    });
}

bool Node::is_up_to_date() const {
    return started_ && !removing_ && machine_.configuration + 1 == site_.etcd.versions.size();
}

bool Node::has_in_place(uint64_t vdisk) const {
    const Configuration& vdisks = site_.etcd.configuration();
    return stacks.contains(vdisk) && vdisks.contains(vdisk) &&
           stacks.at(vdisk).record.tenure == vdisks.at(vdisk).tenure;
}

void Node::learn_later() {
    if (!started_) return;
    after(spread(millisecond, member ? site_.plan.configuration_delay : millisecond),
          [this, version = site_.etcd.versions.size() - 1] {
              site_.etcd.request(
                  process, [] {},
                  [this, version] {
                      machine_.configuration = std::max(machine_.configuration, version);
                      apply_configuration();
                  });
          });
}

// Runs `first` in etcd, and applies the configuration as it then is.
void Node::learn(const Action& first, const Action& done) {
    const auto version = std::make_shared<size_t>();
    site_.etcd.request(
        process,
        [this, first, version] {
            first();
            *version = site_.etcd.versions.size() - 1;
        },
        [this, done, version] {
            machine_.configuration = std::max(machine_.configuration, *version);
            awaiting_configuration_.push_back(done);
            apply_configuration();
        });
}

// Several versions come as one, but none is skipped in which a vdisk has left the group.
void Node::apply_configuration() {
    while (!removing_ && process.configuration < machine_.configuration) {
        size_t next = process.configuration + 1;
        const auto keeps_all = [&] {
            return std::ranges::all_of(stacks, [&](const auto& entry) {
                return site_.etcd.versions[next].vdisks.contains(entry.first);
            });
        };
        while (next < machine_.configuration && keeps_all()) ++next;
        if (!remove_a_vdisk(site_.etcd.versions[next].vdisks)) apply_version(next);
    }
    if (removing_) return;
    for (const Action& done : std::exchange(awaiting_configuration_, {})) done();
}

bool Node::remove_a_vdisk(const Configuration& wanted) {
    const auto unwanted = std::ranges::find_if(
        stacks, [&](const auto& entry) { return !wanted.contains(entry.first) && !entry.second.removed; });
    if (unwanted == stacks.end()) return false;
    unwanted->second.removed = true;
    if (!member) return true;
    removing_ = true;
    member->remove_vdisk(unwanted->first, [this, serial = unwanted->first] {
        remove_volume(serial, [this] {
            removing_ = false;
            apply_configuration();
        });
    });
    return true;
}

void Node::remove_volume(uint64_t serial, const Action& done) {
    remove_front(serial, [this, serial, done] {
        stacks.at(serial).volume = nullptr;
        cache->remove_volume(serial, done);
    });
}

void Node::apply_version(size_t number) {
    say("node {} applies configuration {}", machine_.id, number);
    const Version& old = site_.etcd.versions[std::exchange(process.configuration, number)];
    const Version& wanted = site_.etcd.versions[number];
    vdisk::Update update;
    for (const auto& [serial, record] : old.vdisks)
        if (!wanted.vdisks.contains(serial)) update.plans[serial] = std::nullopt;
    for (const auto& [serial, record] : wanted.vdisks)
        if (!old.vdisks.contains(serial) || old.vdisks.at(serial).plan != record.plan)
            update.plans[serial] = record.plan;
    for (const auto& [serial, flash] : old.flashes)
        if (!wanted.flashes.contains(serial)) update.flashes[serial] = std::nullopt;
    for (const auto& [serial, flash] : wanted.flashes)
        if (!old.flashes.contains(serial) || old.flashes.at(serial) != flash) update.flashes[serial] = flash;

    std::erase_if(stacks, [](const auto& entry) { return entry.second.removed; });
    estate.apply(update);
    for (uint64_t pool = 1; pool <= site_.plan.pools; ++pool)
        estate.set_pool_low(pool, wanted.low_pools.contains(pool));
    for (const auto& [serial, record] : wanted.vdisks)
        if (!stacks.contains(serial)) add_vdisk(record);
    for (const auto& [serial, record] : wanted.vdisks) change_vdisk(stacks.at(serial), record);
}

void Node::add_vdisk(const VdiskRecord& record) {
    Stack& stack = stacks[record.serial];
    stack.record = record;
    stack.record.fate = VdiskRecord::Fate::stays;
    stack.volume = &cache->add_volume(
        estate.device(record.serial),
        {.serial = record.serial, .pool = record.pool, .cached = record.cached, .corrupt = record.corrupt});
    const scsi::DiskConfig disk{.serial = record.serial,
                                .uid = {0x60, static_cast<uint8_t>(record.serial)},
                                .device = &front_of(record.serial, *stack.volume),
                                .buffers = &stack.volume->buffers(),
                                .saved_state = record.saved_state};
    if (member)
        member->add_vdisk({.disk = disk,
                           .tenure = record.tenure,
                           .preferred_node = record.preferred_node,
                           .volume = stack.volume,
                           .layers = &estate.custody(record.serial)});
    else
        add_alone(disk);
    for (uint32_t host = 0; host < Hosts::count; ++host)
        server_->map(host + 1, Hosts::lun_of(record.serial), record.serial);
}

void Node::change_vdisk(Stack& stack, const VdiskRecord& record) {
    const VdiskRecord old = std::exchange(stack.record, record);
    if (record.plan.sectors != old.plan.sectors && old.fate == VdiskRecord::Fate::stays)
        server_->disk_resized(record.serial);
    if (record.corrupt != old.corrupt && stack.volume != nullptr) stack.volume->set_corrupt(record.corrupt);
    if (member && record.preferred_node != old.preferred_node)
        member->set_preferred_node(record.serial, record.preferred_node);
    if (record.fate == old.fate) return;
    member ? member->retire_vdisk(record.serial, record.fate == VdiskRecord::Fate::moves)
           : retire_alone(record.serial);
}

void Node::refresh_configuration(std::function<void()> done) {
    process.step();
    after(one_in(4) ? between(0, site_.plan.configuration_delay) : 0, [this, done] { learn([] {}, done); });
}

void Node::record_loss(const group::Loss& loss, std::function<void()> done) {
    process.step();
    if (!knows_of_loss)
        fail("needless loss: node {} reported one although a listed cache was sound", machine_.id);
    learn([this, loss] { site_.admin.record_loss(loss); }, done);
}

void Node::fence_partner() {
    process.step();
    registry->fence(system_id + group::partner_of(machine_.id));
}

void Node::fence_partner_on(const std::vector<uint64_t>& mdisks) {
    if (!mdisks.empty()) fenced_some();
    registry->fence(system_id + group::partner_of(machine_.id), mdisks);
}

bool Node::is_settled(uint64_t vdisk) {
    return std::ranges::all_of(estate.catalog().mdisks_under(vdisk),
                               [this](uint64_t mdisk) { return registry->settled(mdisk); });
}

void Node::on_released(uint64_t vdisk, uint64_t tenure, std::vector<std::byte> state) {
    process.step();
    learn([=, this] { site_.admin.on_released(vdisk, tenure, state); }, [] {});
}

void Node::restart(const std::string& reason) {
    restarted();
    say("node {} will start again: {}", machine_.id, reason);
    after(spread(microsecond, 200 * millisecond), [this] {
        if (machine_.node != this) return;
        machine_.crash(Machine::Remains::memory);
        machine_.start_after(spread(millisecond, 500 * millisecond));
    });
}

void Node::save(uint64_t tenure, std::vector<std::byte> state, CallbackOf<bool> done) {
    process.step();
    last_save_at_ = std::max(last_save_at_, now() + between(0, site_.plan.store_delay));
    after(last_save_at_ - now(), [this, tenure, state = std::move(state), done] {
        if (!process.alive()) return;
        const bool good = !machine_.disk_fails;
        say("node {} {} {} bytes for tenure {}", machine_.id, good ? "stores" : "fails to store",
            state.size(), tenure);
        if (good) machine_.states[tenure] = state;
        if (good && state.empty()) machine_.states.erase(tenure);
        process.post([done, good] { done(good); });
    });
}

}  // namespace svc::sim
