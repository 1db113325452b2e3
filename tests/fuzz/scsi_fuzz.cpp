// Feeds the SCSI disk CDBs and parameter lists from three hosts, with aborts, stalls, faults and changes of
// mapping between them. Whatever the input, it must keep the rules of `transport.h`, leave alone a disk that
// no host may see, store only what it can read back, and end with every task over and every page free.
#include <fuzzer/FuzzedDataProvider.h>

#include "core/crc32c.h"
#include "core/error.h"
#include "drivers/scsi/saved_state.h"
#include "tests/support/scsi_requests.h"
#include "tests/support/scsi_rig.h"

namespace svc::test::requests {
namespace {

constexpr uint64_t disk_sectors = max_io_sectors + 64;  // Enough for a command to have two pieces.
constexpr uint32_t max_commands = 16;                   // Few enough to run out.
constexpr uint64_t shared_disk = 1, second_disk = 2, hidden_disk = 3, restored_disk = 4;
constexpr uint32_t second_lun = 1, restored_lun = 2;

// Valid requests for the input to damage: it would seldom find a whole parameter list by itself.
std::vector<ScsiRequest> make_samples() {
    const std::vector<std::string> disks{ScsiRig::uid_of(shared_disk), ScsiRig::uid_of(second_disk),
                                         ScsiRig::uid_of(hidden_disk)};
    const std::string b_port = iscsi_transport_id(ScsiRig::port_of('b').name + ",i,0x000000000000");
    const std::string c_port = hex("04 00000000000000") + from_hex(ScsiRig::port_of('c').name);
    constexpr uint8_t unmap_bit = 0x08, named_initiators_on_all_ports = 0x0c;
    std::vector<ScsiRequest> samples{
        read(0, 8),
        write(0, filled('w', 8)),
        write_atomic(0, filled('a', 8)),
        write_and_verify(0, filled('v', 8)),
        or_write(0, filled('o', 8)),
        compare_and_write(0, filled(0), filled('c')),
        write_same(0, 8, filled(0), unmap_bit),
        unmap({{0, 1}, {2, 3}}),
        get_lba_status(0),
        extended_copy(disks, {{0, 1, 0, 1, 8}, {1, 0, 0, 8, 8}}),
        vpd_page(0x83),
        report_luns(),
        mode_sense(0x3f),
        select_control(true, false, true),
        select_caching(false),
        reserve_in(3),
        reserve_out(register_key, 0, 0, 1),
        reserve_out(register_key, 0, 0, 1, named_initiators_on_all_ports,
                    iscsi_transport_id(ScsiRig::port_of('b').name) + c_port),
        register_and_move(1, 2, ScsiRig::iscsi_port, b_port),
    };
    for (const ServiceAction action : {reserve, release, clear, preempt_and_abort, register_and_ignore})
        samples.push_back(reserve_out(action, 5, 1, 1));
    return samples;
}

class Session {
public:
    Session(const uint8_t* data, size_t size)
        : input_(data, size), rig_(sector_bytes, disk_sectors, {}, max_commands) {
        rig_.add_disk(second_disk, input_.ConsumeBool() ? page_bytes : sector_bytes, disk_sectors);
        rig_.add_disk(hidden_disk);
        rig_.server.map(ScsiRig::serial_of('b'), second_lun, second_disk);
        toggle_mapping();
    }

    void run() {
        for (int steps = 0; steps < 64 && input_.remaining_bytes() > 0; ++steps) step();
        rig_.release_all();
        ASSERT(rig_.disk(hidden_disk).requests.empty());
        for (const auto& [serial, state] : rig_.store.durable)
            ASSERT(scsi::serialize(scsi::parse_saved_state(state)) == state);
        for (const ScsiLogin& login : rig_.logins) std::ranges::for_each(login.commands, check_residuals);
    }

private:
    enum class Step : uint8_t { sample, raw, manage, pause, release, disturb, restore, kMaxValue = restore };

    static void check_residuals(const ScsiCommand& command) {
        if (command.outcome != "good") return;
        ASSERT(command.in.size() == std::min(command.wanted_in_bytes, command.in_bytes));
        ASSERT(command.received_bytes <= command.wanted_out_bytes);
    }

    template <class T>
    T below(T limit) {
        return input_.ConsumeIntegralInRange<T>(0, limit - 1);
    }
    bool seldom() { return below(8) == 7; }

    ScsiLogin& any_login() {
        const size_t host = below(logins_.size());
        ScsiLogin*& login = logins_.at(host);
        if (login == nullptr || !login->is_open()) {
            login = &rig_.login(static_cast<char>('a' + host));
            login->attentions(second_lun);
        }
        return *login;
    }

    template <class Bytes>
    void damage(Bytes& bytes) {
        for (int edits = below(4); edits > 0 && !bytes.empty(); --edits) {
            const size_t at = below(bytes.size());
            bytes[at] = static_cast<typename Bytes::value_type>(input_.ConsumeIntegral<uint8_t>());
        }
    }

    void step() {
        switch (input_.ConsumeEnum<Step>()) {
            case Step::sample: return submit(damaged_sample());
            case Step::raw: return submit(raw_request());
            case Step::manage: return manage();
            case Step::pause: return rig_.shard.advance(input_.ConsumeBool() ? 6 * second : second / 5);
            case Step::release: return rig_.release_all();
            case Step::disturb: return disturb();
            case Step::restore: return restore();
        }
    }

    ScsiRequest damaged_sample() {
        static const std::vector<ScsiRequest> samples = make_samples();
        ScsiRequest request = samples[below(samples.size())];
        request.cdb.resize(16);
        damage(request.cdb);
        damage(request.out);
        return request;
    }

    ScsiRequest raw_request() {
        ScsiRequest request{.cdb = input_.ConsumeBytesAsString(below(17)), .in_bytes = UINT32_MAX};
        request.out = input_.ConsumeBytesAsString(below(256));
        return request;
    }

    void submit(ScsiRequest request) {
        request.lun = seldom() ? input_.ConsumeIntegral<uint16_t>() : below(restored_lun + 1);
        if (seldom()) request.in_bytes = input_.ConsumeIntegral<uint16_t>();
        if (seldom()) request.out.resize(seldom() ? disk_sectors * sector_bytes : below(3 * page_bytes));
        if (seldom()) request.attribute = static_cast<scsi::TaskAttribute>(below(4));
        if (seldom()) {
            request.stalls_after = below(3);
            request.uncancellable = input_.ConsumeBool();
        }
        any_login().submit(std::move(request)).fails_transfers = seldom();
        if (!seldom()) rig_.shard.settle();
    }

    void manage() {
        using Function = ScsiLogin::Function;
        ScsiLogin& login = any_login();
        const auto function = static_cast<Function>(below(static_cast<int>(Function::query_async_event) + 1));
        const uint64_t victim = login.commands.size() - below(4);
        login.manage(function, victim, below(restored_lun + 1));
    }

    void disturb() {
        OrderedDisk& disk = rig_.disk(input_.ConsumeBool() ? second_disk : shared_disk);
        switch (below(8)) {
            case 0: return disk.hold();
            case 1: return disk.step();
            case 2: disk.is_online = !disk.is_online; return;
            case 3: return rig_.store.hold();
            case 4: rig_.store.fails = !rig_.store.fails; return;
            case 5: return any_login().close();
            case 6: return rig_.server.clear_reservations(shared_disk, [](bool) {});
            default: return toggle_mapping();
        }
    }

    void toggle_mapping() {
        mapped_ = !mapped_;
        if (mapped_) return rig_.server.map(ScsiRig::serial_of('a'), second_lun, second_disk);
        rig_.server.unmap(ScsiRig::serial_of('a'), second_lun, [] {});
    }

    // Adds a disk with a damaged copy of another's saved state. The checksum is mended, or it would hide all.
    void restore() {
        if (rig_.disks.contains(restored_disk) || rig_.store.durable.empty()) return;
        scsi::Composer state;
        std::vector<std::byte> body = rig_.store.durable.begin()->second;
        body.resize(body.size() - sizeof(Be32));
        damage(body);
        state.add_bytes(body);
        state.add(scsi::be32(crc32c(body)));
        try {
            rig_.add_disk(restored_disk, sector_bytes, disk_sectors, state.bytes());
            rig_.server.map(ScsiRig::serial_of('a'), restored_lun, restored_disk);
        } catch (const Error&) {
            rig_.disks.erase(restored_disk);
        }
    }

    FuzzedDataProvider input_;
    ScsiRig rig_;
    std::array<ScsiLogin*, 3> logins_{};
    bool mapped_ = false;
};

}  // namespace
}  // namespace svc::test::requests

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    svc::test::requests::Session(data, size).run();
    return 0;
}
