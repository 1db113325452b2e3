#include "drivers/backend/kernel_scsi_path.h"

#include <scsi/sg.h>
#include <scsi/sg_pt.h>
#include <sys/ioctl.h>

#include <cstring>

#include "core/page_buffer.h"

namespace svc::backend {
namespace {

constexpr int reset_no_escalate = 0x100;  // Never the whole target, bus or adapter.

Outcome outcome_of(const sg_pt_base* command, int result, std::span<const uint8_t> sense) {
    if (result < 0) {
        const bool ours = result == -EPERM || result == -EACCES;
        return {Severity::lost, ours ? "SG_IO needs CAP_SYS_RAWIO" : "SG_IO", -result};
    }
    const auto status = static_cast<uint8_t>(get_scsi_pt_status_response(command));
    // The kernel may add a transport error of its own to a status that the disk did send.
    if (result == 0 && status != 0) return scsi_outcome(status, sense.first(get_scsi_pt_sense_len(command)));
    if (result != 0 || get_scsi_pt_result_category(command) != SCSI_PT_RESULT_GOOD)
        return {Severity::lost, "the adapter could not deliver a command"};
    return {};
}

// Blocks. libsgutils2 takes one flat buffer.
void pass_through(int descriptor, ScsiRequest& request, Nanos timeout) {
    const std::unique_ptr<sg_pt_base, decltype(&destruct_scsi_pt_obj)> command(construct_scsi_pt_obj(),
                                                                               destruct_scsi_pt_obj);
    const PageBuffer buffer(request.bytes / page_bytes + 1);
    auto* flat = reinterpret_cast<uint8_t*>(buffer.bytes().data());
    const auto for_each_segment = [&](auto visit) {
        uint8_t* at = flat;
        for (const iovec& segment : request.data) visit(std::exchange(at, at + segment.iov_len), segment);
    };
    std::array<uint8_t, 252> sense{};
    set_scsi_pt_cdb(command.get(), request.cdb.data(), static_cast<int>(request.cdb_bytes()));
    set_scsi_pt_sense(command.get(), sense.data(), sense.size());
    if (request.sends_data) {
        for_each_segment(
            [](uint8_t* at, const iovec& from) { std::memcpy(at, from.iov_base, from.iov_len); });
        set_scsi_pt_data_out(command.get(), flat, static_cast<int>(request.bytes));
    } else {
        set_scsi_pt_data_in(command.get(), flat, static_cast<int>(request.bytes));
    }
    const int result = do_scsi_pt(command.get(), descriptor, static_cast<int>(divide_up(timeout, second)), 0);
    request.outcome = outcome_of(command.get(), result, sense);
    request.residual = std::max(get_scsi_pt_resid(command.get()), 0);
    if (!request.sends_data)
        for_each_segment([](uint8_t* at, const iovec& to) { std::memcpy(to.iov_base, at, to.iov_len); });
}

}  // namespace

KernelScsiPath::KernelScsiPath(Shard& shard, Ring& ring, Workers& workers, const Timeouts& timeouts,
                               std::string name)
    : ScsiPath(shard, timeouts), workers_(workers), block_(shard, ring, workers, std::move(name)) {
    block_.uses_fua = true;
}

Task<Outcome> KernelScsiPath::identify(DiskInfo& info) {
    DiskInfo kernel;
    Outcome outcome = co_await block_.identify(kernel);
    if (outcome.ok()) outcome = co_await ScsiPath::identify(info);
    info.keeps_port = true;
    const auto disk = block_.disk();
    if (!outcome.ok() || !info.usable() || info.is_vdisk) co_return outcome;
    if (!disk) co_return path_closed;
    uint64_t adapter_kib = 0;
    co_await workers_.run([&] {
        // The kernel learns a new size, or that of a port that was in standby, only when it is told to look.
        if (kernel.sectors != info.sectors) disk->set_attribute("device/rescan", "1");
        outcome = disk->measure(kernel.sectors);
        adapter_kib = std::strtoull(disk->attribute("queue/max_sectors_kb").c_str(), nullptr, 10);
    });
    info.sectors = std::min(info.sectors, kernel.sectors);
    // The block layer would split a larger request, but SG_IO would refuse it.
    if (adapter_kib >= 4)
        info.limits.transfer_sectors =
            std::min(info.limits.transfer_sectors, round_down(adapter_kib * 2, page_sectors));
    if (info.actuator_starts.empty()) info.actuator_starts = kernel.actuator_starts;
    co_return outcome;
}

// The kernel keeps the attentions that data commands meet to itself, so another LUN in this place must be
// looked for.
Task<Outcome> KernelScsiPath::check() {
    Outcome outcome = co_await block_.check();
    if (outcome.ok()) outcome = co_await ScsiPath::check();
    if (outcome.ok()) outcome = co_await check_identity();
    co_return outcome;
}

// In a cluster too it is ours alone: two nodes behind one initiator port could not fence each other.
Task<Outcome> KernelScsiPath::claim() {
    const Outcome outcome = co_await block_.claim();
    const auto disk = block_.disk();
    // A request's buffers are the kernel's until it gives up on it, so it should do that when we do.
    const std::string seconds = std::to_string(divide_up(timeouts_.io, second));
    if (outcome.ok() && disk)
        co_await workers_.run([&] {
            disk->set_attribute("device/timeout", seconds);
            disk->set_attribute("device/scsi_disk/" + disk->scsi_address + "/max_retries", "0");
        });
    co_return outcome;
}

void KernelScsiPath::submit(Command& command) {
    if (!command.has_data()) return ScsiPath::submit(command);
    command.scsi.done = std::exchange(command.done, [this, &command] { on_block_answer(command); });
    block_.submit(command);
}

void KernelScsiPath::on_block_answer(Command& command) {
    command.done = command.scsi.done;
    if (command.outcome.ok() || command.outcome.is(Severity::lost)) return command.done();
    ScsiPath::submit(command);
}

void KernelScsiPath::execute(ScsiRequest& request) {
    auto disk = block_.disk();
    if (!disk) {
        request.outcome = path_closed;
        return shard_.run_queue().sched_async(request.wait, request.done);
    }
    workers_.start([disk = std::move(disk), &request,
                    timeout = timeouts_.io] { pass_through(disk->descriptor.get(), request, timeout); },
                   request.done);
}

Task<Outcome> KernelScsiPath::reset() {
    const auto disk = block_.disk();
    if (!disk) co_return path_closed;
    if (!may_change()) co_return lease_lapsed;
    Outcome outcome;
    co_await workers_.run([&] {
        int scope = SG_SCSI_RESET_DEVICE | reset_no_escalate;
        if (ioctl(disk->descriptor.get(), SG_SCSI_RESET, &scope) != 0)
            outcome = {Severity::unsupported,
                       errno == EACCES ? "resetting the LUN needs CAP_SYS_ADMIN" : "cannot reset the LUN",
                       errno};
    });
    co_return outcome;
}

}  // namespace svc::backend
