// Every mdisk and every route: which belongs to which, and the procedures that make a disk ours and give it
// back. It needs only a Shard and a source of paths. `Backend` says what its calls do.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "core/lease.h"
#include "drivers/backend/mdisk.h"

namespace svc::backend {

struct FoundPath {
    std::string name;  // Stays the same for as long as the path exists.
    std::function<std::unique_ptr<Path>()> make;
};

// One entry of the configured paths.
class PathSource {
public:
    virtual ~PathSource() = default;
    virtual Task<std::vector<FoundPath>> list() = 0;
};

// The parts of a disk in which file systems and volume managers leave their marks.
struct DiskSample {
    struct Piece {
        bool operator==(const Piece&) const = default;
        uint64_t offset;
        std::vector<std::byte> bytes;
    };
    bool operator==(const DiskSample&) const = default;
    uint64_t disk_bytes = 0;
    uint32_t block_bytes = sector_bytes;
    std::vector<Piece> pieces;
    std::string finding;  // If its label or its reservations already say what it holds.
};

class Registry final : private RouteHost {
public:
    Registry(Shard& home, uint64_t system_id, uint64_t node_id, const Timeouts& limits,
             std::vector<std::unique_ptr<PathSource>> sources, Lease* shared_under = nullptr);

    using RouteHost::on_availability_changed;

    Mdisk& add(const MdiskRecord& record);
    void remove(uint64_t serial);
    Mdisk& mdisk(uint64_t serial) const;
    void add_meters(MeterSums& sums) const { sums.add(mdisks_, std::mem_fn(&Mdisk::meter)); }
    const Meter& total_meter() const { return pools_.meter; }
    void update(const MdiskRecord& record);
    void fence(uint64_t node_id);
    void fence(uint64_t node_id, const std::vector<uint64_t>& mdisks);
    bool settled(uint64_t mdisk) const;
    std::vector<uint64_t> unsettled() const;

    Task<std::vector<MdiskRecord>> rescan();
    // One for each path, for they may not all lead to one disk.
    Task<std::vector<DiskSample>> sample(uint64_t serial);
    Task<MdiskRecord> take(uint64_t serial, MdiskMode mode, uint64_t extent_bytes);
    Task<MdiskRecord> release(uint64_t serial, uint64_t private_bytes = 0);
    Task<MdiskRecord> accept_copy(uint64_t serial);
    // False if the kernel still holds some request, so that nothing here may be destroyed.
    Task<bool> stop();

private:
    struct Source {
        std::unique_ptr<PathSource> paths;
        std::set<std::string> names;
        bool listing = false;
    };

    // While an mdisk changes hands, only one of its routes is let in.
    struct Handover {
        uint64_t serial = 0;
        const Route* route = nullptr;
        std::vector<std::shared_ptr<Route>> waiting;
    };

    Verdict match(const Route& route) override;
    Nanos check_interval() const override;
    Mdisk* labelled_as(const Route& route) const;
    std::string objection(const Route& route, const Mdisk& mdisk) const;
    Verdict match_by_identity(const Route& route);
    Verdict seat(const Route& route, Mdisk& mdisk);
    bool may_be_image(const Route& route, const Mdisk& mdisk) const;
    bool has_fingerprint(const Route& route, const std::string& fingerprint) const;
    std::vector<std::string> names_of(const MdiskRecord& record) const;
    std::vector<Mdisk*> candidates_for(const Route& route) const;
    void set_record(Mdisk& mdisk, const MdiskRecord& record);

    Detached list(Source& source);
    void drop_vanished_routes(bool even_of_mdisks);
    void retire(std::string name);
    void look_for_absent_mdisks();
    void report_unopened_paths();
    void apply_fences(Multipath& multipath);
    void look_again_soon();
    void look_again();
    Task<> scan(Nanos patience);
    Task<> settle(Nanos patience);
    bool is_news_to_come(const Route& route) const;
    std::vector<MdiskRecord> new_disks() const;

    std::shared_ptr<Route> first_route_of_unmanaged(uint64_t serial) const;
    Task<DiskSample> sample_through(Route& route, const Multipath& multipath);
    Task<> require_lease();
    Task<> readmit(Mdisk& mdisk);
    Task<Status> write_label_area(Mdisk& mdisk, const Label* label);
    Task<Status> run_under_lease(Mdisk& mdisk, BlockIo& io);
    void begin_handover(Mdisk& mdisk, const Route* through);
    void end_handover(Mdisk& mdisk);
    Task<> hand_back(Mdisk& mdisk);

    const uint64_t system_id_;
    uint64_t highest_serial_ = 0;
    NodeSet fenced_;  // What they wrote may be on an mdisk that this node has yet to hear of.
    std::map<uint64_t, NodeSet> early_fences_;  // By such an mdisk's serial.
    MdiskPools pools_;
    std::vector<Source> sources_;
    std::map<uint64_t, std::unique_ptr<Mdisk>> mdisks_;
    std::multimap<std::string, Mdisk*> by_identity_;  // And by what else `names_of` gives.
    std::map<std::string, std::shared_ptr<Route>> routes_;
    std::set<std::pair<std::string, std::string>>
        unclaimed_;  // Identity and name of routes without an mdisk.
    // Gone, but something of theirs may still be in flight.
    std::vector<std::unique_ptr<Mdisk>> removed_mdisks_;
    std::vector<std::weak_ptr<Route>> retired_routes_;
    Handover handover_;
    Timer scan_timer_;
    size_t unopened_paths_ = 0;  // As last reported.
    Timer news_timer_;
    uint32_t scans_ = 0;  // Under way.
    bool scanned_ = false;
    bool stopping_ = false;
};

}  // namespace svc::backend
