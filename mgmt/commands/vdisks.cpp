// Making vdisks, and the table of their commands.
#include "mgmt/commands/vdisks.h"

#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/nodes.h"
#include "mgmt/commands/progress.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/throttles.h"
#include "mgmt/drafting.h"

namespace svc::mgmt {
namespace {

constexpr uint64_t max_weight = 10'000;

uint32_t block_size(const Arguments& arguments, uint32_t otherwise = 512) {
    return arguments.has("blocksize") ? static_cast<uint32_t>(arguments.number("blocksize", 512, 4096))
                                      : otherwise;
}

// One for each copy.
std::vector<uint64_t> named_pools(Job& job, const Arguments& arguments, std::string_view option) {
    std::vector<uint64_t> pools;
    for (const std::string& name : arguments.list(option))
        pools.push_back(job.use(job.config.pools.named(name)).serial);
    if (pools.size() > 2)
        throw Refusal(Code::limit_reached, "A vdisk has one copy or two, so -{} takes no more than two pools",
                      option);
    if (arguments.has("copies") && arguments.number("copies", 1, 2) != pools.size())
        throw Refusal(Code::conflicting_options,
                      "Each copy needs a pool of its own, as in -copies 2 -{} pool0:pool1", option);
    return pools;
}

Vdisk new_vdisk(Job& job, const Arguments& arguments) {
    const uint32_t node = choose_node(job, arguments);
    Vdisk vdisk{job.new_object(job.config.vdisks, arguments), new_uid()};
    vdisk.node = node;
    vdisk.cached = arguments.text_or("cache", "readwrite") == "readwrite";
    apply_weight(vdisk, arguments);
    return vdisk;
}

void create(Drafting& drafting, const Vdisk& vdisk, uint32_t block_bytes, uint64_t bytes,
            const std::vector<vdisk::CopyRequest>& copies, const Arguments& arguments) {
    check_size(0, bytes, block_bytes);
    drafting.put(vdisk);
    drafting.commit([&](vdisk::Draft& draft) {
        draft.create(vdisk.serial, block_bytes, bytes / sector_bytes, copies);
        draft.edit_plan(vdisk.serial, [&](vdisk::Plan& plan) { apply_sync_rate(plan, arguments); });
    });
}

void make_image(Job& job, Vdisk& vdisk, const std::vector<uint64_t>& pools, const Arguments& arguments) {
    if (arguments.has("rsize") || pools.size() > 1)
        throw Refusal(Code::conflicting_options,
                      "An image-mode vdisk starts as one thick copy; make it so, and then use addvdiskcopy");
    thin_from(arguments, 0);  // It refuses the other options of a thin copy.
    const auto [unmanaged, status] = take_unmanaged(job, arguments.text("mdisk"));
    Mdisk mdisk = *unmanaged;
    const uint64_t bytes = status.sectors * sector_bytes;
    if (arguments.has("size") && arguments.size() != bytes)
        throw Refusal(Code::conflicting_options,
                      "An image-mode vdisk has its mdisk's size, {} bytes; leave out -size", bytes);
    const uint32_t block_bytes = block_size(arguments, status.block_bytes);
    check_size(0, bytes, block_bytes);
    check_lock(job);
    job.with_back_end([&](backend::Backend& back_end) { mdisk.disk = back_end.import_image(mdisk.serial); });
    try {
        // Other vdisks may have been made during the wait.
        static_cast<Object&>(vdisk) = job.new_object(job.config.vdisks, arguments);
        mdisk.pool = pools.front();
        Drafting drafting(job);
        drafting.put(mdisk);
        create(drafting, vdisk, block_bytes, mdisk.disk.sectors * sector_bytes,
               {{.pool = mdisk.pool, .image_mdisk = mdisk.serial}}, arguments);
    } catch (const Error&) {
        release(job, {as_unmanaged(mdisk)});
        throw;
    }
}

void make_striped(Job& job, Vdisk vdisk, const std::vector<uint64_t>& pools, const vdisk::Thin& thin,
                  const Arguments& arguments) {
    vdisk.open_to = any_partner;
    Drafting drafting(job);
    create(drafting, vdisk, block_size(arguments), arguments.size(),
           copy_requests(job, pools, arguments, thin), arguments);
}

Reply mkvdisk(Job& job, const Arguments& arguments) {
    const std::vector<uint64_t> pools = named_pools(job, arguments, "mdiskgrp");
    Vdisk vdisk = new_vdisk(job, arguments);
    if (arguments.text_or("vtype", "striped") == "image")
        make_image(job, vdisk, pools, arguments);
    else
        make_striped(job, vdisk, pools, thin_from(arguments, arguments.size()), arguments);
    return Reply::created("Virtual Disk", vdisk.id);
}

// SVC's 2%, unless that would take much of a pool, as it would for a huge vdisk.
uint64_t default_buffer(const Job& job, const std::vector<uint64_t>& pools, uint64_t bytes) {
    uint64_t buffer = bytes / 50;
    for (const uint64_t pool : pools) {
        const vdisk::Allocator& space = job.space().books().allocator(pool);
        buffer = std::min(buffer, space.free_extents() / 16 * space.extent_sectors() * sector_bytes);
    }
    return buffer;
}

Reply mkvolume(Job& job, const Arguments& arguments) {
    const std::vector<uint64_t> pools = named_pools(job, arguments, "pool");
    const Vdisk vdisk = new_vdisk(job, arguments);
    const uint64_t bytes = arguments.size();
    vdisk::Thin thin;
    if (arguments.has("thin")) {
        thin = growing_thin(arguments, bytes,
                            arguments.has("buffersize") ? share_of(arguments, "buffersize", bytes)
                                                        : default_buffer(job, pools, bytes));
        thin.autoexpand = !arguments.has("noautoexpand");
    }
    for (const char* option : {"buffersize", "noautoexpand", "grainsize", "warning"})
        if (!thin && arguments.has(option))
            throw Refusal(Code::option_missing, "-{} is for a thin volume; give -thin too", option);
    make_striped(job, vdisk, pools, thin, arguments);
    return Reply::created("Volume", vdisk.id);
}

}  // namespace

void apply_weight(Vdisk& vdisk, const Arguments& arguments) {
    if (arguments.has("weight"))
        vdisk.weight = static_cast<uint16_t>(arguments.number("weight", 1, max_weight));
}

void apply_sync_rate(vdisk::Plan& plan, const Arguments& arguments) {
    if (arguments.has("syncrate"))
        plan.sync_rate = static_cast<uint32_t>(arguments.number("syncrate", 0, vdisk::max_rate));
}

Subject vdisk_commands() {
    const Option unit{"unit", "UNIT", "That of a bare size: b, kb, mb, gb, tb or pb; by default mb."};
    const Option cache{"cache", "readwrite|none", "With `none`, every request goes to the back end."};
    const Option weight{"weight", "N", "Its share of a busy mdisk, from 1 to 10000; a new vdisk has 100."};
    const Option name{"name", "NAME", "By default `vdisk` and a number."};
    const Option block{"blocksize", "512|4096", "By default 512, or in image mode the mdisk's own."};
    const Option node{"node", "NODE",
                      "The node that serves it when it can; by default the one with the fewest vdisks."};
    const Option io_group{"iogrp", "GROUP",
                          "The I/O group whose nodes show it; by default the one with the fewest vdisks."};
    const Option discard{
        "discardimage", "",
        "In image mode: throw away the writes that are still in the cache, also those of a removal "
        "that is stuck."};
    const Option unmap{"removehostmappings", "", "Even if it is mapped to hosts."};
    Subject subject{
        "Vdisks",
        {
            {"mkvdisk",
             "Make a vdisk. A striped one reads as zeros at once; one in image mode is its mdisk, byte for "
             "byte.",
             Role::administrator,
             with_thin_options(
                 {name,
                  {"mdiskgrp", "POOL[:POOL]", "The pool; or two, for a copy in each.", Need::required},
                  {"size", "SIZE", "As in `256` or `1.5gb`; needed unless in image mode."},
                  unit,
                  {"vtype", "striped|image", "By default `striped`."},
                  {"mdisk", "MDISK:...",
                   "The unmanaged mdisk to import; or those to stripe over, by default all that are online."},
                  cache,
                  block,
                  weight,
                  node,
                  io_group,
                  {"copies", "1|2", "As many as there are pools."},
                  sync_rate_option,
                  {"nofmtdisk", "", "Accepted for SVC's clients; nothing ever needs formatting."}}),
             {},
             mkvdisk},
            {"mkvolume",
             "Make a striped vdisk, with fewer words than mkvdisk needs.",
             Role::administrator,
             {name,
              {"pool", "POOL[:POOL]", "The pool; or two, for a copy in each.", Need::required},
              {"size", "SIZE", "As in `256` or `1.5gb`.", Need::required},
              unit,
              {"thin", "", "It takes space from its pool as it is written."},
              {"buffersize", "N%|SIZE",
               "The room that a thin one keeps free; by default 2%, and at most a sixteenth of what the pool "
               "has free."},
              {"noautoexpand", "", "A thin one gets no more space than -buffersize."},
              grain_option,
              warning_option,
              cache,
              block,
              node,
              io_group},
             {},
             mkvolume},
            {"chvdisk",
             "Rename a vdisk, or change its cache mode, weight, throttle or copies' settings.",
             Role::administrator,
             {{"name", "NAME", "The new name."},
              cache,
              weight,
              rate_option,
              unitmb_option,
              warning_option,
              unit,
              {"autoexpand", "on|off", "Whether a thin copy takes space from its pool as it is written."},
              {"copy", "ID", "The copy that -warning and -autoexpand are for; by default all that are thin."},
              sync_rate_option,
              {"primary", "ID", "The copy that serves reads while it can."},
              allow_partner_option,
              easy_tier_option},
             {"VDISK"},
             chvdisk},
            {"expandvdisksize",
             "Grow a striped vdisk, in use or not, and its remote copy with it; or give a thin copy more "
             "space.",
             Role::administrator,
             {{"size", "SIZE", "How much to add to its size."},
              {"rsize", "SIZE", "Instead: how much to add to a thin copy's space."},
              unit,
              {"copy", "ID", "The copy that -rsize is for; by default all that are thin."},
              {"mdisk", "MDISK:...", "Where to take the space for -size."}},
             {"VDISK"},
             expandvdisksize},
            {"shrinkvdisksize",
             "Cut the end off a striped vdisk. The data there is gone, so shrink the host's file system "
             "first.",
             Role::administrator,
             {{"size", "SIZE", "How much to take away.", Need::required}, unit},
             {"VDISK"},
             shrinkvdisksize},
            {"movevdisk",
             "Give a vdisk to another node, and wait until that has it. Within an I/O group hosts see no "
             "error. "
             "In another group it keeps its data, mappings and reservations, but hosts lose their paths to "
             "it "
             "until they rescan. The vdisks that FlashCopy joins to it move along, and only within the "
             "group.",
             Role::administrator,
             {{"node", "NODE", "Its new preferred node."}, {"iogrp", "GROUP", "Its new I/O group."}},
             {"VDISK"},
             movevdisk},
            {"recovervdisk",
             "Accept that a vdisk has lost writes, and bring it online. If its I/O group waits for a node "
             "that is away, switch that off first: its cache is given up, and the group's other cached "
             "vdisks then need this command too. Otherwise it does nothing unless `fast_write_state` is "
             "`corrupt`.",
             Role::administrator,
             {},
             {"VDISK"},
             recovervdisk},
            {"rmvdisk",
             "Remove a vdisk. A striped one's data is gone; in image mode the mdisk is handed back with "
             "every write on it. Its space is free once its I/O group has let go of it.",
             Role::administrator,
             {{"force", "",
               "Even if it is mapped to hosts, or FlashCopy mappings or a relationship have it. Those go "
               "too, and targets that "
               "still depend on it go offline."},
              unmap,
              discard,
              wait_option},
             {"VDISK"},
             rmvdisk},
            {"rmvolume",
             "Remove a vdisk, as rmvdisk does.",
             Role::administrator,
             {unmap,
              {"removefcmaps", "",
               "Even if FlashCopy mappings have it. They go too, and targets that still depend on it go "
               "offline."},
              {"removercrelationships", "",
               "Even if it is in a remote copy relationship, which goes too. The far vdisk stays."},
              discard,
              wait_option},
             {"VDISK"},
             rmvdisk},
        }};
    for (const Command& command : vdisk_listings()) subject.commands.push_back(command);
    for (const Command& command : extent_listings()) subject.commands.push_back(command);
    return subject;
}

}  // namespace svc::mgmt
