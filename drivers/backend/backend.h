// The back end as management sees it: it finds disks, matches them to the mdisks that management remembers,
// and offers each as a BlockDevice. It stores nothing itself.
//
// To start: construct, `add` every remembered mdisk, `rescan`, then store and `add` what that returns.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/block_device.h"
#include "core/lease.h"
#include "core/meter.h"
#include "core/reactor.h"
#include "drivers/backend/types.h"

namespace svc::backend {

struct BackendConfig {
    uint64_t system_id = 0;
    uint64_t node_id = 0;            // The same at every start, and not that of another node.
    std::vector<std::string> paths;  // Absolute files, devices, globs of either, and iSCSI URLs.
    Timeouts timeouts;
    std::string initiator_name;  // By which iSCSI arrays know this node. If empty, made from `node_id`.
    // Null for a single node, which keeps its disks to itself. In a cluster the disks are shared, `node_id`
    // is `system_id` plus 1 to 8, and whatever changes a disk or its reservations waits while this is not
    // valid.
    Lease* lease = nullptr;
    // Runs on the reactor's thread when some mdisk's `online()`, `sectors()` or `unmap_granularity_sectors()`
    // may have changed. It runs often and from deep inside, so it must only schedule a look.
    Callback on_availability_changed = [] {};
};

// For any thread. True if an entry of `paths` is a URL, and so must not be made absolute.
bool is_url(const std::string& pattern);
// For any thread. Throws Error, which holds no secret, if the entry can never name a disk.
void check_pattern(const std::string& pattern);

class Backend {
public:
    // ---- On the reactor's thread, or before it turns. These never block; they throw Error. ----

    Backend(Reactor& reactor, BackendConfig config);
    // Only after `stop` is done, or if `rescan` was never called. The reactor may have stopped.
    ~Backend();

    // The device lasts until `remove`, present or not. While the disk is absent, `online()` is false and
    // requests fail with `Status::offline`; it returns by itself. Addresses are the disk's own, so a managed
    // mdisk's first `label_area_bytes` must be left alone. An unmanaged one refuses writes.
    BlockDevice& add(const MdiskRecord& record);
    // Forgets an mdisk that has no request in flight. If the disk is there, the next `rescan` reports it.
    void remove(uint64_t serial);
    BlockDevice& device(uint64_t serial);
    void tune(uint64_t serial, const Tuning& tuning);
    MdiskStatus status(uint64_t serial) const;
    // Of commands after merging and splitting, timed from when they left the queue.
    void add_meters(MeterSums& sums) const;
    const Meter& total_meter() const;
    // Another node has managed, imported, released or re-identified this mdisk. Its tuning is left alone.
    void update(const MdiskRecord& record);
    // From now on nothing is sent to an mdisk until what that node sent to it can no longer land. This holds
    // for every mdisk in use, and for each that `add` or `update` later shows to be in use.
    void fence(uint64_t node_id);
    // The same for some. Serials that are unknown or unmanaged are passed over.
    void fence(uint64_t node_id, const std::vector<uint64_t>& mdisks);
    // False if a write that this node has given up, or that it has yet to fence, may still land there.
    bool settled(uint64_t mdisk) const;
    std::vector<uint64_t> unsettled() const;
    // Once, with the file that holds the buffers. If the process is killed, that file stays open, and so
    // locked, for as long as a read of ours can still land in it.
    void keep_open(int descriptor);
    // Fails what is queued, waits for what is in flight, and closes every path.
    void stop(Callback done);

    // ---- On one other thread at a time, while the reactor turns. These block, each with a deadline, and
    // throw Error. Store the record that one returns; the back end has already taken it up. ----

    // Looks for paths, and returns the disks that match no mdisk, with `serial` 0 and in a stable order.
    // Remembered mdisks that are present are online by then. A path known to be sick is not waited for.
    // After the first call the back end also looks by itself for mdisks that are absent.
    std::vector<MdiskRecord> rescan();
    // What an unmanaged mdisk holds, such as "a file system (ext4)" or "the label of another system"; empty
    // if nothing is recognised, or only a label that this very mdisk was given.
    std::string probe(uint64_t serial);
    // Takes an unmanaged mdisk for ourselves, and labels it, whatever it holds.
    MdiskRecord manage(uint64_t serial, uint64_t extent_bytes);
    // Takes an unmanaged mdisk for ourselves, and writes nothing.
    MdiskRecord import_image(uint64_t serial);
    // Makes an idle mdisk unmanaged: erases a managed one's label, and drops locks and reservations. It
    // succeeds on an absent disk too, which then keeps its label. `private_bytes` after the label are erased
    // with it.
    MdiskRecord release(uint64_t serial, uint64_t private_bytes = 0);
    // For `chmdisk -acceptcopy`: an offline managed mdisk takes the one disk that has its label but is not
    // the disk that was labelled, as after a move to another file system or array.
    MdiskRecord accept_copy(uint64_t serial);

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace svc::backend
