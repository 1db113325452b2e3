#include "tests/unit/cache/rig.h"

#include <cstdlib>
#include <filesystem>

namespace svc::test {

CacheFiles::CacheFiles() : folder("/dev/shm/svcnode-test-XXXXXX") {
    ASSERT(mkdtemp(folder.data()) != nullptr);
    options = {folder + "/memory", folder + "/dump", cache::CacheMemory::min_bytes};
}

CacheFiles::~CacheFiles() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
}

Rig::Rig(CacheFiles& files, uint64_t seed, bool paired)
    : shard(seed),
      memory(files.options, shard.dice),
      cache(paired ? cache::Cache(shard, memory, link) : cache::Cache(shard, memory)),
      stored(files.options) {
    stored.dirty_id = memory.id();
}

void Rig::start(cache::Volume& volume, Request request) {
    const auto command = commands.emplace(commands.end());
    command->request = std::move(request);
    command->volume = &volume;
    const Request& asked = command->request;
    const auto purpose =
        asked.operation == Operation::read ? PageLease::Purpose::read : PageLease::Purpose::write;
    if (asked.operation > Operation::write_atomic ||
        volume.buffers().acquire(command->lease, purpose, asked.sector,
                                 static_cast<uint32_t>(asked.sectors * sector_bytes),
                                 [this, command] { submit(command); }))
        submit(command);
}

Rig::Answer Rig::begin(cache::Volume& volume, Request request) {
    auto answer = std::make_shared<Answer::element_type>();
    request.done = [answer](Outcome outcome) { *answer = std::move(outcome); };
    start(volume, std::move(request));
    return answer;
}

Rig::Answer Rig::begin_write(cache::Volume& volume, uint64_t sector, uint64_t sectors, uint8_t fill) {
    return begin(volume, {Operation::write, sector, sectors, filled(sectors, fill)});
}

void Rig::submit(std::list<Command>::iterator command) {
    Request& request = command->request;
    if (request.submitting) request.submitting(request);
    if (!request.data.empty()) command->lease.span().copy_from(request.data.data());
    command->io.fua = request.fua;
    command->io.prepare(request.operation, request.sector, request.sectors, command->lease.span(),
                        [this, command] {
                            const BlockIo& io = command->io;
                            Outcome outcome{io.status, {}, io.mapped, io.sectors};
                            if (io.operation == Operation::read && io.status == Status::ok) {
                                outcome.data.resize(io.data.size);
                                io.data.copy_to(outcome.data.data());
                            }
                            command->volume->buffers().release(command->lease);
                            const auto done = std::move(command->request.done);
                            commands.erase(command);
                            if (done) done(std::move(outcome));
                        });
    command->volume->submit(command->io);
}

Rig::Outcome Rig::run(cache::Volume& volume, Request request) {
    std::optional<Outcome> result;
    request.done = [&result](Outcome outcome) { result = std::move(outcome); };
    start(volume, std::move(request));
    ASSERT(shard.run_until([&result] { return result.has_value(); }));
    return result.value_or(Outcome{});
}

Status Rig::write(cache::Volume& volume, uint64_t sector, uint64_t sectors, uint8_t fill, bool fua) {
    return run(volume, {Operation::write, sector, sectors, filled(sectors, fill), fua}).status;
}

Bytes Rig::read(cache::Volume& volume, uint64_t sector, uint64_t sectors) {
    return run(volume, {Operation::read, sector, sectors}).data;
}

std::vector<uint64_t> Rig::recover() {
    std::vector<uint64_t> corrupt;
    cache.recover([&corrupt](const std::vector<uint64_t>& serials) { corrupt = serials; });
    stored.floor = memory.floor();
    return corrupt;
}

size_t free_credits(BufferSource& buffers, PageLease::Purpose purpose) {
    std::list<PageLease> leases;
    while (buffers.acquire(leases.emplace_back(), purpose, 0, page_bytes, [] {})) {
    }
    const size_t granted = leases.size() - 1;
    for (; !leases.empty(); leases.pop_back()) buffers.release(leases.back());
    return granted;
}

}  // namespace svc::test
