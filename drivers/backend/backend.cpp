// Joins the registry to the real world: the reactor, real paths, and management's thread.
#include "drivers/backend/backend.h"

#include <glob.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>

#include "core/error.h"
#include "core/log.h"
#include "drivers/backend/contents.h"
#include "drivers/backend/iscsi_path.h"
#include "drivers/backend/kernel_scsi_path.h"

namespace svc::backend {
namespace {

struct Machinery {
    Reactor& reactor;
    Timeouts timeouts;
    std::string initiator;
    std::optional<Sharer> sharer;
    Ring ring{reactor};
    Workers workers{reactor};
};

class IscsiSource final : public PathSource {
public:
    IscsiSource(Machinery& machinery, const std::string& url)
        : machinery_(machinery), url_(IscsiUrl::parse(url)) {}

    Task<std::vector<FoundPath>> list() override {
        std::vector<FoundPath> found(1);
        found[0].name = url_.name();
        found[0].make = [this] {
            return std::make_unique<IscsiPath>(machinery_.reactor, machinery_.workers, machinery_.timeouts,
                                               url_, machinery_.initiator);
        };
        co_return found;
    }

private:
    Machinery& machinery_;
    const IscsiUrl url_;
};

class GlobSource final : public PathSource {
public:
    GlobSource(Machinery& machinery, std::string pattern)
        : machinery_(machinery), pattern_(std::move(pattern)) {}

    Task<std::vector<FoundPath>> list() override {
        std::vector<FoundPath> found;
        co_await machinery_.workers.run([&] { found = expand(); });
        if (found.empty() && !std::exchange(warned_, true))
            log::warning("no file or block device matches {} in [backend] paths", pattern_);
        co_return found;
    }

private:
    std::vector<FoundPath> expand() const {
        std::vector<FoundPath> found;
        glob_t matches{};
        // A name that matches nothing is tried as it stands, as it may have brackets in it.
        if (glob(pattern_.c_str(), GLOB_NOCHECK, nullptr, &matches) == 0)
            for (const char* match : std::span(matches.gl_pathv, matches.gl_pathc)) add(match, found);
        globfree(&matches);
        return found;
    }

    void add(const char* match, std::vector<FoundPath>& found) const {
        const std::unique_ptr<char, decltype(&std::free)> canonical(realpath(match, nullptr), std::free);
        struct stat status {};
        if (!canonical || stat(canonical.get(), &status) != 0) return;
        if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode)) return;
        const std::string name = canonical.get();
        const bool scsi = S_ISBLK(status.st_mode) && LocalDisk::is_scsi(status.st_rdev);
        found.push_back(
            {name, [&with = machinery_, name, scsi]() -> std::unique_ptr<Path> {
                 Shard& shard = with.reactor.shard();
                 if (!scsi)
                     return std::make_unique<LocalPath>(shard, with.ring, with.workers, name, with.sharer);
                 return std::make_unique<KernelScsiPath>(shard, with.ring, with.workers, with.timeouts, name);
             }});
    }

    Machinery& machinery_;
    const std::string pattern_;
    bool warned_ = false;
};

std::vector<std::unique_ptr<PathSource>> sources_for(Machinery& machinery,
                                                     const std::vector<std::string>& patterns) {
    std::vector<std::unique_ptr<PathSource>> sources;
    for (const std::string& pattern : patterns) {
        if (is_url(pattern))
            sources.push_back(std::make_unique<IscsiSource>(machinery, pattern));
        else
            sources.push_back(std::make_unique<GlobSource>(machinery, pattern));
    }
    return sources;
}

template <class T>
Detached deliver(Task<T> task, T& result, std::exception_ptr& thrown, Callback done) {
    try {
        result = co_await task;
    } catch (...) {
        thrown = std::current_exception();
    }
    done();
}

// Runs a task, which has not started yet, on the shard.
template <class T>
T wait_for(Reactor& reactor, Task<T> task) {
    T result;
    std::exception_ptr thrown;
    reactor.call_and_wait([&](Callback done) { deliver(std::move(task), result, thrown, done); });
    if (thrown) std::rethrow_exception(thrown);
    return result;
}

std::optional<Sharer> sharer_of(const BackendConfig& config) {
    if (!config.lease) return {};
    return Sharer{config.system_id, Keys(config.system_id, config.node_id, true).self()};
}

void check(const Tuning& tuning) {
    if (tuning.queue_depth < 1 || tuning.queue_depth > max_queue_depth)
        throw Error("the queue depth must be from 1 to {}", max_queue_depth);
    if (tuning.actuators > max_actuators) throw Error("an mdisk has at most {} actuators", max_actuators);
    if (tuning.inject < Tuning::inject_auto || tuning.inject > static_cast<int32_t>(max_queue_depth))
        throw Error("the injection threshold must be auto, off or at most {}", max_queue_depth);
}

}  // namespace

bool is_url(const std::string& pattern) {
    const size_t end = pattern.find("://");
    return end != std::string::npos && pattern.find('/') > end;
}

void check_pattern(const std::string& pattern) {
    if (pattern.empty()) throw Error("a path cannot be empty");
    if (is_url(pattern)) IscsiUrl::parse(pattern);
}

struct Backend::Parts {
    Parts(Reactor& reactor, const BackendConfig& config)
        : machinery{reactor, config.timeouts, config.initiator_name, sharer_of(config)},
          registry(reactor.shard(), config.system_id, config.node_id, config.timeouts,
                   sources_for(machinery, config.paths), config.lease) {
        registry.on_availability_changed = config.on_availability_changed;
    }

    Detached stop(Callback done) {
        co_await sleep_for(machinery.reactor.shard(), 0);
        quiet = co_await registry.stop();
        if (!quiet) log::warning("the kernel still holds requests to a disk that does not answer");
        done();
    }

    Machinery machinery;
    Registry registry;
    bool quiet = true;
};

Backend::Backend(Reactor& reactor, BackendConfig config) {
    std::signal(SIGPIPE, SIG_IGN);  // libiscsi sends data with writev.
    if (config.initiator_name.empty())
        config.initiator_name = fmt::format("iqn.2026-12.org.svcnode:initiator.{:016x}", config.node_id);
    parts_ = std::make_unique<Parts>(reactor, config);
}

Backend::~Backend() {
    // What the kernel or a stuck thread may still touch stays until the process ends.
    if (!parts_->quiet) std::ignore = parts_.release();
}

BlockDevice& Backend::add(const MdiskRecord& record) {
    check(record.tuning);
    return parts_->registry.add(record);
}

void Backend::remove(uint64_t serial) { parts_->registry.remove(serial); }

BlockDevice& Backend::device(uint64_t serial) { return parts_->registry.mdisk(serial); }

void Backend::tune(uint64_t serial, const Tuning& tuning) {
    check(tuning);
    parts_->registry.mdisk(serial).tune(tuning);
}

MdiskStatus Backend::status(uint64_t serial) const { return parts_->registry.mdisk(serial).status(); }

void Backend::add_meters(MeterSums& sums) const { parts_->registry.add_meters(sums); }

const Meter& Backend::total_meter() const { return parts_->registry.total_meter(); }

void Backend::update(const MdiskRecord& record) { parts_->registry.update(record); }

void Backend::fence(uint64_t node_id) { parts_->registry.fence(node_id); }

void Backend::fence(uint64_t node_id, const std::vector<uint64_t>& mdisks) {
    parts_->registry.fence(node_id, mdisks);
}

bool Backend::settled(uint64_t mdisk) const { return parts_->registry.settled(mdisk); }

std::vector<uint64_t> Backend::unsettled() const { return parts_->registry.unsettled(); }

void Backend::keep_open(int descriptor) { parts_->machinery.ring.keep_open(descriptor); }

void Backend::stop(Callback done) { parts_->stop(done); }

std::vector<MdiskRecord> Backend::rescan() {
    parts_->quiet = false;
    return wait_for(parts_->machinery.reactor, parts_->registry.rescan());
}

std::string Backend::probe(uint64_t serial) {
    for (const DiskSample& sample : wait_for(parts_->machinery.reactor, parts_->registry.sample(serial)))
        if (std::string contents = describe_contents(sample); !contents.empty()) return contents;
    return {};
}

MdiskRecord Backend::manage(uint64_t serial, uint64_t extent_bytes) {
    return wait_for(parts_->machinery.reactor,
                    parts_->registry.take(serial, MdiskMode::managed, extent_bytes));
}

MdiskRecord Backend::import_image(uint64_t serial) {
    return wait_for(parts_->machinery.reactor, parts_->registry.take(serial, MdiskMode::image, 0));
}

MdiskRecord Backend::release(uint64_t serial, uint64_t private_bytes) {
    return wait_for(parts_->machinery.reactor, parts_->registry.release(serial, private_bytes));
}

MdiskRecord Backend::accept_copy(uint64_t serial) {
    return wait_for(parts_->machinery.reactor, parts_->registry.accept_copy(serial));
}

}  // namespace svc::backend
