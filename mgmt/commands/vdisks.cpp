// Making, changing and removing vdisks.
#include "mgmt/commands/vdisks.h"

#include "cache/volume.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/events.h"

namespace svc::mgmt {
namespace {

constexpr uint64_t max_vdisk_bytes = 256 * tib;
constexpr uint64_t max_weight = 10'000;

std::array<uint8_t, 16> new_uid() {
    // NAA 6 and a locally administered company ID. The rest is random, so that not even a system that is
    // restored from a backup gives one out twice.
    std::array<uint8_t, 16> uid{0x60, 0x25, 0x35, 0x60};
    SystemRandom().fill(std::as_writable_bytes(std::span(uid).subspan(4)));
    return uid;
}

void apply_weight(Vdisk& vdisk, const Arguments& arguments) {
    if (arguments.has("weight"))
        vdisk.weight = static_cast<uint16_t>(arguments.number("weight", 1, max_weight));
}

void check_size(const Vdisk& vdisk, uint64_t added_bytes) {
    if (added_bytes > max_vdisk_bytes - vdisk.bytes())
        throw Refusal(Code::limit_reached, "A vdisk may have at most {} TiB", max_vdisk_bytes / tib);
    if (added_bytes % vdisk.placement.block_bytes != 0)
        throw Refusal(Code::invalid_value, "{} bytes are not a whole number of the vdisk's {}-byte blocks",
                      added_bytes, vdisk.placement.block_bytes);
}

// Those of -mdisk, or else the pool's managed ones that can be reached.
std::vector<uint64_t> source_mdisks(Job& job, const Pool& pool, const Arguments& arguments) {
    std::set<uint64_t> serials;
    for (const std::string& name : arguments.list("mdisk")) {
        const Mdisk& mdisk = job.config.mdisks.named(name);
        if (mdisk.pool != pool.serial || mdisk.disk.mode != backend::MdiskMode::managed)
            throw Refusal(Code::unsuitable_object, "The mdisk {} is not a managed one of the pool {}",
                          mdisk.name, pool.name);
        serials.insert(mdisk.serial);
    }
    if (serials.empty()) {
        job.on_shard([&] {
            for (const Mdisk* mdisk : job.config.mdisks_of(pool))
                if (mdisk->disk.mode == backend::MdiskMode::managed &&
                    job.storage().backend().device(mdisk->serial).online())
                    serials.insert(mdisk->serial);
        });
    }
    if (serials.empty())
        throw Refusal(Code::no_space,
                      "The pool {} has no managed mdisk that is online; see lsmdisk and addmdisk", pool.name);
    return {serials.begin(), serials.end()};
}

vdisk::Placement plan_growth(Job& job, const Vdisk& vdisk, const Arguments& arguments) {
    const uint64_t bytes = arguments.size();
    check_size(vdisk, bytes);
    const Pool& pool = job.config.pools.at(vdisk.pool);
    const std::vector<uint64_t> mdisks = source_mdisks(job, pool, arguments);
    try {
        return job.space()
            .allocator(pool.serial)
            .plan(vdisk.placement, (vdisk.bytes() + bytes) / sector_bytes, mdisks);
    } catch (const Error& error) {
        throw Refusal(Code::no_space, "In the pool {}, {}", pool.name, error.what());
    }
}

void make_striped(Job& job, Vdisk& vdisk, const Arguments& arguments) {
    vdisk.placement.stamp = SystemRandom().next() | 1;
    vdisk.placement = plan_growth(job, vdisk, arguments);
    job.commit(Transaction().put(vdisk));
    job.space().allocator(vdisk.pool).claim(vdisk.placement);
}

void make_image(Job& job, Vdisk& vdisk, const Arguments& arguments) {
    const auto [unmanaged, status] = take_unmanaged(job, arguments.text("mdisk"));
    Mdisk mdisk = *unmanaged;
    const uint64_t bytes = status.sectors * sector_bytes;
    if (arguments.has("size") && arguments.size() != bytes)
        throw Refusal(Code::conflicting_options,
                      "An image-mode vdisk has its mdisk's size, {} bytes; leave out -size", bytes);
    if (!arguments.has("blocksize")) vdisk.placement.block_bytes = status.block_bytes;
    check_size(vdisk, bytes);
    job.with_back_end([&](backend::Backend& back_end) { mdisk.disk = back_end.import_image(mdisk.serial); });
    try {
        // Other vdisks may have been made during the wait.
        static_cast<Object&>(vdisk) = job.new_object(job.config.vdisks, arguments);
        vdisk.image_mdisk = mdisk.serial;
        vdisk.placement.sectors = mdisk.disk.sectors;
        mdisk.pool = vdisk.pool;
        job.commit(Transaction().put(mdisk).put(vdisk));
    } catch (const Error&) {
        release(job, {as_unmanaged(mdisk)});
        throw;
    }
}

Reply mkvdisk(Job& job, const Arguments& arguments) {
    check_placement(job, arguments);
    const Pool& pool = job.use(job.config.pools.named(arguments.text("mdiskgrp")));
    Vdisk vdisk{job.new_object(job.config.vdisks, arguments), pool.serial, new_uid()};
    vdisk.placement.block_bytes = arguments.text_or("blocksize", "512") == "4096" ? 4096 : 512;
    vdisk.cached = arguments.text_or("cache", "readwrite") == "readwrite";
    apply_weight(vdisk, arguments);
    (arguments.text_or("vtype", "striped") == "image" ? make_image : make_striped)(job, vdisk, arguments);
    job.on_shard([&] { job.scsi().add_disk(job.storage().add_vdisk(vdisk)); });
    return Reply::created("Virtual Disk", vdisk.id);
}

Reply expandvdisksize(Job& job, const Arguments& arguments) {
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    job.use(job.config.pools.at(vdisk.pool));
    if (vdisk.image_mdisk != 0)
        throw Refusal(Code::unsuitable_object, "The vdisk {} is in image mode, so it has its mdisk's size",
                      vdisk.name);
    const vdisk::Placement before = std::exchange(vdisk.placement, plan_growth(job, vdisk, arguments));
    job.commit(Transaction().put(vdisk));
    job.space().allocator(vdisk.pool).release(before);
    job.space().allocator(vdisk.pool).claim(vdisk.placement);
    job.on_shard([&] {
        job.storage().grow(vdisk);
        job.scsi().disk_resized(vdisk.serial);
    });
    return {};
}

// Waits for one of a volume's own operations.
Status await(Job& job, const Vdisk& vdisk,
             const std::function<void(cache::Volume&, cache::Volume::Done)>& start) {
    Status result = Status::ok;
    job.start_and_wait([&](Pending& pending) {
        start(job.storage().volume(vdisk.serial), [&result, done = pending.add()](Status status) {
            result = status;
            done();
        });
    });
    return result;
}

void set_cached(Job& job, const Vdisk& vdisk, bool cached) {
    const Status status =
        await(job, vdisk, [cached](cache::Volume& volume, auto done) { volume.set_cached(cached, done); });
    if (status != Status::ok)
        throw Error("The cache of {} cannot be drained ({}), so it stays on; mend the back end first",
                    vdisk.name, describe(status));
    job.on_shard([&] { job.scsi().disk_cache_mode_changed(vdisk.serial); });
}

Reply chvdisk(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const bool was_cached = vdisk.cached;
    if (arguments.has("cache")) vdisk.cached = arguments.text("cache") == "readwrite";
    apply_name(vdisk, job.config.vdisks, arguments);
    apply_weight(vdisk, arguments);
    // The store must say "cached" for as long as there can be dirty data.
    const bool turns_off = was_cached && !vdisk.cached;
    if (turns_off) set_cached(job, vdisk, false);
    try {
        job.config.vdisks.check_name(vdisk.name, vdisk.serial);  // Again, after the wait.
        job.commit(Transaction().put(vdisk));
    } catch (const Error&) {
        if (turns_off) set_cached(job, vdisk, true);
        throw;
    }
    job.on_shard([&] { job.storage().volume(vdisk.serial).set_weight(vdisk.weight); });
    if (!was_cached && vdisk.cached) set_cached(job, vdisk, true);
    return {};
}

Reply recovervdisk(Job& job, const Arguments& arguments) {
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    if (!std::exchange(vdisk.corrupt, false)) return {};
    job.commit(Transaction().put(vdisk));
    job.on_shard([&] { job.storage().volume(vdisk.serial).set_corrupt(false); });
    job.events.clear(vdisk_corrupt, {EventObject::Type::vdisk, vdisk.serial});
    job.events.raise(vdisk_recovered, {EventObject::Type::vdisk, vdisk.serial}, "");
    return {};
}

void drain_image(Job& job, const Vdisk& vdisk) {
    const Status status = await(job, vdisk, [](cache::Volume& volume, auto done) { volume.drain(done); });
    if (status != Status::ok)
        throw Error(
            "The cache holds writes that the mdisk of {} cannot take ({}); mend it, or give -discardimage to "
            "lose them",
            vdisk.name, describe(status));
}

void for_each_lun(const Job& job, const Vdisk& vdisk,
                  const std::function<void(uint64_t host, uint32_t lun)>& visit) {
    for (const Mapping& mapping : job.config.mappings_to(vdisk))
        for (const Host* host : job.config.hosts_of(mapping.owner)) visit(host->serial, mapping.lun);
}

// The mdisk must hold every acknowledged write before the removal is stored, since a crash after that drops
// the cache's. The first drain spares hosts a removal that is bound to fail.
void hand_back(Job& job, const Vdisk& vdisk, bool discard) {
    const Mdisk mdisk = as_unmanaged(job.take(job.config.mdisks.at(vdisk.image_mdisk)));
    if (vdisk.corrupt && !discard)
        throw Refusal(Code::unsuitable_object,
                      "The vdisk {} may have lost writes, which its mdisk would not show; accept that with "
                      "recovervdisk, or give -discardimage",
                      vdisk.name);
    if (!discard) drain_image(job, vdisk);
    job.start_and_wait([&](Pending& pending) {
        for_each_lun(job, vdisk,
                     [&](uint64_t host, uint32_t lun) { job.scsi().unmap(host, lun, pending.add()); });
    });
    try {
        if (!discard) drain_image(job, vdisk);
        Transaction transaction;
        erase_vdisk(transaction, job.config, vdisk);
        job.commit(transaction.put(mdisk));
    } catch (const Error&) {
        job.on_shard([&] {
            for_each_lun(job, vdisk,
                         [&](uint64_t host, uint32_t lun) { job.scsi().map(host, lun, vdisk.serial); });
        });
        throw;
    }
    tear_down(job, {vdisk});
    release(job, {mdisk});
}

Reply rmvdisk(Job& job, const Arguments& arguments) {
    const Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    job.use(job.config.pools.at(vdisk.pool));
    if (!job.config.mappings_to(vdisk).empty() && !arguments.has("force") &&
        !arguments.has("removehostmappings"))
        throw Refusal(Code::vdisk_in_use, "The vdisk {} is mapped to a host; unmap it, or give -force",
                      vdisk.name);
    if (vdisk.image_mdisk != 0) {
        hand_back(job, vdisk, arguments.has("discardimage"));
        return {};
    }
    Transaction transaction;
    erase_vdisk(transaction, job.config, vdisk);
    job.commit(transaction);
    tear_down(job, {vdisk});
    return {};
}

}  // namespace

void erase_vdisk(Transaction& transaction, const Configuration& config, const Vdisk& vdisk) {
    for (const Mapping& mapping : config.mappings_to(vdisk)) transaction.erase(mapping);
    transaction.changes.push_back({DiskState::kind, vdisk.serial});
    transaction.erase(vdisk);
}

void tear_down(Job& job, const std::vector<Vdisk>& vdisks) {
    job.start_and_wait([&](Pending& pending) {
        for (const Vdisk& vdisk : vdisks) job.scsi().remove_disk(vdisk.serial, pending.add());
    });
    job.start_and_wait([&](Pending& pending) {
        for (const Vdisk& vdisk : vdisks) job.storage().remove_vdisk(vdisk.serial, pending.add());
    });
    for (const Vdisk& vdisk : vdisks) {
        job.space().allocator(vdisk.pool).release(vdisk.placement);
        job.events.forget_object(vdisk.serial);  // What its last requests raised.
    }
}

Subject vdisk_commands() {
    const Option unit{"unit", "UNIT", "That of -size: b, kb, mb, gb, tb or pb; by default mb."};
    const Option cache{"cache", "readwrite|none", "With `none`, every request goes to the back end."};
    const Option weight{"weight", "N", "Its share of a busy mdisk, from 1 to 10000; a new vdisk has 100."};
    Subject subject{
        "Vdisks",
        {
            {"mkvdisk",
             "Make a vdisk. A striped one reads as zeros at once; one in image mode is its mdisk, byte for "
             "byte.",
             Role::administrator,
             {{"name", "NAME", "By default `vdisk` and a number."},
              {"mdiskgrp", "POOL", "The pool.", Need::required},
              {"size", "SIZE", "As in `256` or `1.5gb`; needed unless in image mode."},
              unit,
              {"vtype", "striped|image", "By default `striped`."},
              {"mdisk", "MDISK:...",
               "The unmanaged mdisk to import; or those to stripe over, by default all that are online."},
              cache,
              {"blocksize", "512|4096", "By default 512, or in image mode the mdisk's own."},
              weight,
              {"node", "NODE", "The node that serves it; there is one."},
              {"iogrp", "GROUP", "The I/O group; there is one."}},
             {},
             mkvdisk},
            {"chvdisk",
             "Rename a vdisk, or change its cache mode or weight.",
             Role::administrator,
             {{"name", "NAME", "The new name."}, cache, weight},
             {"VDISK"},
             chvdisk},
            {"expandvdisksize",
             "Grow a striped vdisk, in use or not.",
             Role::administrator,
             {{"size", "SIZE", "How much to add.", Need::required},
              unit,
              {"mdisk", "MDISK:...", "Where to take the space."}},
             {"VDISK"},
             expandvdisksize},
            {"recovervdisk",
             "Accept that a vdisk has lost writes, and bring it online. It does nothing unless "
             "`fast_write_state` is `corrupt`.",
             Role::administrator,
             {},
             {"VDISK"},
             recovervdisk},
            {"rmvdisk",
             "Remove a vdisk. A striped one's data is gone; in image mode the mdisk is handed back with "
             "every write on it.",
             Role::administrator,
             {{"force", "", "Even if it is mapped."},
              {"removehostmappings", "", "The same."},
              {"discardimage", "", "In image mode: throw away the writes that are still in the cache."}},
             {"VDISK"},
             rmvdisk},
        }};
    for (const Command& command : vdisk_listings()) subject.commands.push_back(command);
    return subject;
}

}  // namespace svc::mgmt
