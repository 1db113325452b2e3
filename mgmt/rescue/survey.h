// Reads what disks say of the systems that they belong to, and writes nothing. It all blocks, off the shard.
#pragma once

#include <functional>
#include <vector>

#include "core/reactor.h"
#include "drivers/backend/backend.h"
#include "drivers/backend/label.h"
#include "mgmt/rescue/backup_file.h"

namespace svc::mgmt::rescue {

struct Disk {
    // Nothing if it cannot be read. Both numbers are whole pages.
    std::optional<std::string> read(uint64_t address, uint64_t bytes) const;
    vdisk::MdiskLayout layout() const;

    Reactor* reactor = nullptr;
    BlockDevice* device = nullptr;
    std::string name;
    bool is_readable = false;
    backend::Label label;
};

// Of mdisks that the back end has.
std::vector<Disk> read_labels(Reactor& reactor, backend::Backend& back_end,
                              const std::vector<uint64_t>& serials);
// With how many disks each.
std::map<uint64_t, size_t> systems_on(const std::vector<Disk>& disks);

// One lane of one disk.
struct Copy {
    std::string name() const;

    const Disk* disk = nullptr;
    uint32_t node = 0;
    Tag head;
    std::optional<Position> reached;  // By what is whole.
    std::string damage;
    bool is_too_new = false;
};

// All that is left of one system's configuration. It points into the disks that it was given.
class Survey {
public:
    Survey(const std::vector<Disk>& disks, uint64_t system);

    void consider(Backup backup, const std::string& name);
    // Empty if no copy is whole. The marks in it are the newest of all copies.
    Records records() const;
    // Of the newest copy.
    const Tag& tag() const { return newest_; }
    const std::string& source() const { return source_; }
    // A lane's own LocalFacts, by its node.
    std::map<uint32_t, std::string> local_facts() const;
    bool has_stopped_cleanly() const;
    // The latest that any frame speaks of.
    uint64_t latest_era() const;

    const std::vector<Copy>& copies() const { return copies_; }
    // Those with the system's label, by the mdisk's serial.
    const std::multimap<uint64_t, const Disk*>& members() const { return members_; }
    // It may have held something newer than all that is whole.
    bool hides_news(const Copy& copy) const;
    // Its node counts it among its copies.
    bool is_holder(const Copy& copy) const;
    // Some head is as new as the newest copy, which a backup alone cannot show.
    bool is_confirmed() const;
    // Reads the heads again. The node of one that has changed, or 0.
    uint32_t find_running_node() const;

private:
    struct LaneEnd {
        Position position;
        uint64_t run = 0;
        std::optional<std::string> local_facts;
    };

    void read_copy(Copy& copy);
    void enter(const Tag& tag, Records records, const std::string& name);
    const Tag* newest_head(uint32_t node) const;

    std::multimap<uint64_t, const Disk*> members_;
    std::vector<Copy> copies_;
    std::map<uint32_t, LaneEnd> ends_;
    std::map<uint64_t, Records> marks_;  // By era.
    Tag newest_;
    Records records_;
    std::string source_;
};

// A Store to read them by, as a Configuration does.
std::unique_ptr<Store> store_of(const Records& records);

}  // namespace svc::mgmt::rescue
