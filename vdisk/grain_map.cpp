#include "vdisk/grain_map.h"

namespace svc::vdisk {
namespace {

constexpr uint64_t grain_sectors = GrainMap::grain_sectors;
constexpr uint64_t map_page_span = grain_sectors * GrainMap::page_grains;

std::byte& byte_of(PagedMap::Payload bits, uint64_t grain) { return bits[grain % GrainMap::page_grains / 8]; }
std::byte bit_of(uint64_t grain) { return std::byte{1} << grain % 8; }
bool is_set(PagedMap::Payload bits, uint64_t grain) {
    return (byte_of(bits, grain) & bit_of(grain)) != std::byte{};
}

PageSpan zeros(uint64_t sectors) { return zero_span(static_cast<uint32_t>(sectors * sector_bytes)); }

// The end of the step, or of the run of like grains that it starts with.
uint64_t end_of_run(PagedMap::Payload bits, const GrainMap::Job& job) {
    uint64_t grain = job.begin / grain_sectors + 1;
    while (grain * grain_sectors < job.end && is_set(bits, grain) == job.present) ++grain;
    return std::min(job.end, grain * grain_sectors);
}

}  // namespace

void GrainMap::grow(uint64_t sectors) {
    ASSERT(round_up(sectors, grain_sectors) <= lower_.sectors());
    sectors_ = sectors;
    map_.grow(map_pages_for(sectors));
}

void GrainMap::submit(BlockIo& io) {
    if (io.operation == Operation::flush) return io.complete(run_queue_, Status::ok);
    ASSERT(io.sectors > 0 && io.end() <= sectors_);
    activity_.begin();
    if (jobs_.slots().sched_wait(io.wait, [this, &io] { start(io); })) start(io);
}

void GrainMap::start(BlockIo& io) {
    Job& job = jobs_.take();
    job.io = &io;
    job.begin = io.sector;
    job.exclusive = io.operation == Operation::unmap;
    io.status = Status::ok;
    begin_step(job);
}

void GrainMap::begin_step(Job& job) {
    job.end = std::min(job.io->end(), round_up(job.begin + 1, map_page_span));
    const auto mode = job.exclusive ? RangeLock::Mode::exclusive : RangeLock::Mode::shared;
    if (lock_.acquire(job.hold, job.begin / grain_sectors, divide_up(job.end, grain_sectors), mode,
                      [this, &job] { inspect(job); }))
        inspect(job);
}

void GrainMap::inspect(Job& job) {
    PagedMap::Request& request = job.map_request;
    request.page = job.begin / map_page_span;
    request.only_reads = job.io->operation == Operation::read;
    request.visit = [&job](PagedMap::Payload bits) {
        job.present = is_set(bits, job.begin / grain_sectors);
        // One update clears any number of grains, so an unmap need not stop at the end of the run.
        if (!job.present || job.io->operation != Operation::unmap) job.end = end_of_run(bits, job);
    };
    request.done = [this, &job] { act(job); };
    if (map_.inspect(request)) act(job);
}

void GrainMap::act(Job& job) {
    if (job.map_request.status != Status::ok) return end_step(job, job.map_request.status);
    BlockIo& io = *job.io;
    switch (io.operation) {
        case Operation::read: {
            const PageSpan data = io.data_of(job.begin, job.end - job.begin);
            if (job.present) return send(job, Operation::read, job.begin, job.end, data);
            data.fill_with_zeros();
            return end_step(job, Status::ok);
        }
        case Operation::write: return write(job);
        case Operation::unmap: return unmap(job);
        case Operation::query:
            io.mapped = job.present;
            io.sectors = job.end - io.sector;
            return end_step(job, Status::ok);
        default: PANIC("no such operation on a grain map");
    }
}

void GrainMap::write(Job& job) {
    if (!job.present && !job.exclusive) {
        lock_.release(job.hold);
        job.exclusive = true;
        return begin_step(job);
    }
    // The padding runs past the end of the vdisk too, so that it reads as zeros after growing.
    const uint64_t first = job.present ? job.begin : round_down(job.begin, grain_sectors);
    const uint64_t last = job.present ? job.end : round_up(job.end, grain_sectors);
    if (first < job.begin) send(job, Operation::write, first, job.begin, zeros(job.begin - first));
    send(job, Operation::write, job.begin, job.end, job.io->data_of(job.begin, job.end - job.begin));
    if (job.end < last) send(job, Operation::write, job.end, last, zeros(last - job.end));
}

void GrainMap::unmap(Job& job) {
    if (!job.present) return end_step(job, Status::ok);
    const uint64_t whole_end = job.end == sectors_ ? job.end : round_down(job.end, grain_sectors);
    if (job.begin % grain_sectors != 0 || whole_end <= job.begin) {
        job.end = std::min(job.end, round_up(job.begin + 1, grain_sectors));
        return send(job, Operation::write, job.begin, job.end, zeros(job.end - job.begin));
    }
    job.end = whole_end;
    store_bits(job, [this, &job] {
        if (job.map_request.status != Status::ok) return end_step(job, job.map_request.status);
        send(job, Operation::discard, job.begin, job.end, {});
    });
}

void GrainMap::send(Job& job, Operation operation, uint64_t begin, uint64_t end, PageSpan data) {
    BlockIo& child = job.children.at(job.pending++);
    child.prepare(operation, begin, end - begin, data, [this, &job, &child] { on_child_done(job, child); });
    child.charge_like(*job.io);
    lower_.submit(child);
}

void GrainMap::on_child_done(Job& job, const BlockIo& child) {
    Status& status = job.io->status;
    if (status == Status::ok && child.operation != Operation::discard) status = child.status;
    if (--job.pending > 0) return;
    if (status != Status::ok || job.present) return end_step(job, status);
    store_bits(job, [this, &job] { end_step(job, job.map_request.status); });
}

void GrainMap::store_bits(Job& job, Callback done) {
    job.map_request.visit = [&job](PagedMap::Payload bits) {
        for (uint64_t grain = job.begin / grain_sectors; grain * grain_sectors < job.end; ++grain) {
            std::byte& byte = byte_of(bits, grain);
            byte = job.io->operation == Operation::write ? byte | bit_of(grain) : byte & ~bit_of(grain);
        }
    };
    job.map_request.done = done;
    map_.update(job.map_request);
}

void GrainMap::end_step(Job& job, Status status) {
    lock_.release(job.hold);
    BlockIo& io = *job.io;
    if (status != Status::ok || job.end == io.end()) {
        jobs_.give_back(job);
        io.complete(run_queue_, status);
        return activity_.end();
    }
    job.begin = job.end;
    run_queue_.sched_async(io.wait, [this, &job] { begin_step(job); });
}

}  // namespace svc::vdisk
