// HostCommand: the transport's side.
#include "tests/sim/host_command.h"

#include "tests/sim/node.h"
#include "tests/sim/site.h"
#include "tests/sim/stamp.h"
#include "tests/support/scsi_requests.h"

namespace svc::sim {
namespace {

namespace requests = test::requests;
using Kind = Order::Kind;
using Result = HostCommand::Result;

constexpr uint8_t write_exclusive_all_registrants = 7;

const Counter commands("commands", "sent");
const Counter good("commands", "good");
const Counter failed("commands", "failed");
const Counter dropped("commands", "aborted");

uint64_t last_tag = 0;

Result result_of(const scsi::Response& response) {
    if (response.status == 0x00) return Result::good;
    if (response.status == 0x18) return Result::conflict;
    if (response.status != 0x02) return Result::failed;
    const auto says = [&response](int code, int qualifier) {
        return response.sense[12] == std::byte(code) && response.sense[13] == std::byte(qualifier);
    };
    if (says(0x27, 0x07)) return Result::no_space;
    if (says(0x04, 0x14)) return Result::space_pending;
    switch (static_cast<int>(response.sense[2]) & 0x0f) {
        case 0x5: return Result::refused;
        case 0x6: return Result::attention;
        case 0xe: return Result::miscompare;
        default: return Result::failed;
    }
}

uint64_t key_of(uint32_t path, uint32_t value) { return uint64_t{path} << 32 | value; }

}  // namespace

HostCommand::HostCommand(Site& site, Session& session, const Order& what)
    : order(what),
      site_(site),
      session_(session),
      model_(site.oracle.of(what.vdisk)),
      start_(next_tick()),
      epoch_(site.etcd.record().epoch) {
    commands();
    // A node may hear of a new vdisk long after its partner.
    const auto knows_it = [this](const Machine& machine) {
        return !machine.up() || machine.node->has_in_place(order.vdisk);
    };
    if (std::ranges::all_of(site.machines, knows_it))
        tenure_ = site.etcd.configuration().at(order.vdisk).tenure;
    tag = ++last_tag;
    lun = uint64_t{Hosts::lun_of(order.vdisk)} << 48;
    order.kind < Kind::register_key ? compose() : compose_reservation();
    if (tracing()) say("{} begins at tick {}", describe(), start_);
}

void HostCommand::compose() {
    History& history = model_.sectors;
    // The others are laid out as READ (16) is.
    test::ScsiRequest request = requests::read(order.first, order.count);
    if (order.kind == Kind::unmap) request = requests::unmap({{order.first, order.count}});
    if (order.kind == Kind::flush) request = requests::synchronize_cache();
    if (order.kind == Kind::lba_status) request = requests::get_lba_status(order.first);
    std::memcpy(cdb.data(), request.cdb.data(), request.cdb.size());
    parameters_ = request.out;
    out_bytes = order.count * sector_bytes;
    switch (order.kind) {
        case Kind::write_fua: cdb[1] = 0x08; [[fallthrough]];
        case Kind::write_zeros:
        case Kind::write: cdb[0] = 0x8a; break;
        case Kind::write_atomic: cdb[0] = 0x9c; break;
        case Kind::compare_and_write:
            cdb[0] = 0x89;
            out_bytes *= 2;
            expected_ = history.latest(order.first);
            break;
        default: out_bytes = parameters_.size(); in_bytes = request.in_bytes;
    }
    if (!order.changes_data()) return;
    if (order.kind < Kind::write_zeros) value_ = model_.next_value();
    write_ = history.begin_write(order.first, order.count, value_);
    site_.oracle.note_written(order.first, order.count);
    history.writes[write_].atomic = order.kind == Kind::write_atomic;
}

void HostCommand::compose_reservation() {
    History& history = model_.reservations;
    const uint32_t path = session_.path;
    const uint64_t own_key = key_of(path, history.latest(path));
    test::ScsiRequest request = requests::reserve_in(order.kind == Kind::read_keys ? 0 : 1);
    if (order.kind == Kind::register_key) {
        write_ = history.begin_write(path, 1, history.next_write());
        request = requests::reserve_out(requests::register_and_ignore, 0, 0, key_of(path, write_));
    } else if (order.kind == Kind::preempt) {
        const uint32_t victim = (path + 1 + below(paths - 1)) % paths;
        request = requests::reserve_out(
            requests::preempt_and_abort, write_exclusive_all_registrants, own_key,
            key_of(victim, history.latest(victim)) | (history.latest(victim) == 0 ? 1U << 31 : 0));
        write_ = history.begin_write(victim, 1, 0);
    } else if (order.kind == Kind::reserve || order.kind == Kind::release) {
        const bool reserves = order.kind == Kind::reserve;
        write_ = history.begin_write(paths, 1, reserves ? 1 : 0);
        request = requests::reserve_out(reserves ? requests::reserve : requests::release,
                                        write_exclusive_all_registrants, own_key);
    }
    std::memcpy(cdb.data(), request.cdb.data(), request.cdb.size());
    parameters_ = request.out;
    out_bytes = parameters_.size();
    in_bytes = request.in_bytes;
}

std::string HostCommand::describe() const {
    constexpr std::array names{"READ",        "WRITE",   "WRITE FUA", "WRITE ATOMIC",   "COMPARE AND WRITE",
                               "WRITE ZEROS", "UNMAP",   "FLUSH",     "GET LBA STATUS", "REGISTER",
                               "RESERVE",     "RELEASE", "PREEMPT",   "READ KEYS",      "READ RESERVATION"};
    return fmt::format("#{} (host {} by node {}, vdisk {}, {} {}+{}, write {})", tag, session_.path / 2,
                       session_.process.node, order.vdisk, names[static_cast<size_t>(order.kind)],
                       order.first, order.count, write_);
}

void HostCommand::receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    ASSERT(offset + data.size <= out_bytes);
    begin_transfer(offset, data, done, false);
}

void HostCommand::send(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    ASSERT(offset + data.size <= in_bytes);
    begin_transfer(offset, data, done, true);
}

void HostCommand::begin_transfer(uint32_t offset, PageSpan data, CallbackOf<bool> done, bool inward) {
    session_.process.step();
    ASSERT(result == Result::pending && !cancelled_ && !done_ && data.size > 0 && offset == moved_);
    data_ = data;
    done_ = done;
    inward_ = inward;
    session_.process.post_after(site_.hosts.transfer_delay(),
                                [this, transfer = transfers_] { end_transfer(transfer); });
}

void HostCommand::end_transfer(uint32_t transfer) {
    if (transfer != transfers_) return;
    ++transfers_;
    // As with RDMA, a transfer that was called off may happen all the same.
    const bool moves = !cancelled_ || one_in(2);
    if (moves) inward_ ? take_data(data_) : give_data(data_);
    std::exchange(done_, {})(moves);
}

void HostCommand::give_data(PageSpan data) {
    if (!parameters_.empty()) {
        data.copy_from(reinterpret_cast<const std::byte*>(&parameters_[moved_]));
        moved_ += data.size;
        return;
    }
    ASSERT(data.size % sector_bytes == 0);
    for_each_sector(data, [this](std::byte* sector) {
        const uint32_t index = moved_ / sector_bytes;
        const bool compared = order.kind == Kind::compare_and_write && index == 0;
        fill_sector(sector,
                    Stamp::from(compared ? expected_ : value_, order.first + index % order.count).word());
        moved_ += sector_bytes;
    });
}

void HostCommand::take_data(PageSpan data) {
    if (order.kind == Kind::read) {
        for_each_sector(data, [this](const std::byte* sector) { words_.push_back(word_in(sector)); });
    } else {
        parameters_.resize(moved_ + data.size);
        data.copy_to(reinterpret_cast<std::byte*>(&parameters_[moved_]));
    }
    moved_ += data.size;
}

void HostCommand::cancel_transfer() {
    ASSERT(result == Result::pending);
    cancelled_ = true;
    if (done_)
        session_.process.post_after(between(0, site_.plan.host_delay),
                                    [this, transfer = transfers_] { end_transfer(transfer); });
}

void HostCommand::respond(const scsi::Response& response) {
    session_.process.step();
    ASSERT(result == Result::pending && !cancelled_ && !done_);
    ASSERT(response.data.size == 0 || response.data_offset == moved_);
    if (response.data.size > 0) take_data(response.data);
    result = result_of(response);
    add_to_hash(tag << 8 | static_cast<uint8_t>(result));
    const std::string sense = response.sense.empty()
                                  ? ""
                                  : fmt::format(", sense {:x}/{:02x}{:02x}", response.sense[2],
                                                response.sense[12], response.sense[13]);
    const Tick end = next_tick();
    if (tracing()) say("{} ends with status {:02x}{} at tick {}", describe(), response.status, sense, end);
    if (result == Result::good) good();
    if (result == Result::failed) {
        failed();
        if (site_.healthy && site_.excused_node != session_.process.node && is_vdisk_in_place() &&
            !model_.may_be_incomplete)
            fail("needless error: {} got status {:02x}{} from a healthy pair", describe(), response.status,
                 sense);
    }
    judge();
    retire_later(response.data);
}

void HostCommand::drop() {
    ASSERT(result == Result::pending && !done_);
    say("{} is dropped", describe());
    dropped();
    result = Result::dropped;
    session_.dropped.push_back(this);
    retire_later({});
}

void HostCommand::retire_later(PageSpan data) {
    session_.process.post_after(between(0, site_.plan.host_delay), [this, data] {
        if (order.kind == Kind::read) {
            auto word = words_.end() - data.size / sector_bytes;
            for_each_sector(data, [&](const std::byte* sector) {
                if (word_in(sector) != *word++)
                    fail("the pages of {} changed while they were being sent", describe());
            });
        }
        retired = true;
        std::erase(session_.commands, this);
        session_.nexus->retire(*this);
    });
}

}  // namespace svc::sim
