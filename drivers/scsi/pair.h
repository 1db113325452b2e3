// All that the SCSI layer of a paired node has and a single node's has not: where each disk's tasks go, and
// what the two nodes tell each other so that hosts see one disk.
#pragma once

#include <list>
#include <map>

#include "drivers/scsi/commands.h"
#include "drivers/scsi/detour.h"
#include "drivers/scsi/proxies.h"

namespace svc::scsi {

class Pair {
public:
    Pair(Inventory& inventory, Link& link, Lease& node_lease, BufferSource& forward_buffers,
         const Router::Options& chosen);

    // As the router's.
    void set_route(uint64_t serial, Route route);
    void open_session();
    void close_session(std::function<void()> done);
    bool on_message(Bytes message);
    void quiesce(uint64_t serial, std::function<void()> done);
    void hand_over(uint64_t serial);

    bool runs_here(const Path& path, const Task& task) const {
        return (path.disk.serves() && (!path.detour || path.detour->idle()) && lease.valid()) ||
               is_about_identity(cdb_of(task));
    }
    // There must be a free errand.
    void divert(Path& path, Task& task);
    // `resume` runs once the lease has been renewed, or `patience` has run out.
    void await_lease(WaitEntry& entry, Callback resume);
    // `resume` runs when a held task may be able to go on, for any reason but a new route.
    void await_change(WaitEntry& entry, Callback resume);

    // Of the forward buffers. A host that stalls keeps only its share, and a sick disk only a part of that.
    uint32_t host_share_pages() const { return std::max(buffer_pages_ / 4, path_share_pages()); }
    uint32_t path_share_pages() const {
        return std::max(buffer_pages_ / 8, Link::max_data_bytes / page_bytes);
    }
    uint32_t max_window_bytes() const {
        return std::clamp(path_share_pages() / 4, Link::max_data_bytes / page_bytes, max_io_pages - 1) *
               page_bytes;
    }

    void add_disk(Disk& disk);
    void add_login(ItNexus& nexus, Host& host);
    // Each `completion` waits for the partner to do the same.
    void remove_login(const ItNexus& nexus, const Completion& completion);
    void reset_nexus(ItNexus& nexus, const Completion& completion);
    // False if the disk's owner is out of reach.
    bool reset_disk(Disk& disk, Attention attention, const Completion& completion);
    void tell_ports();
    void tell_state(const Disk& disk, bool is_last = false);
    void tell_attention(const Path& path, Attention attention);

    Shard& shard;
    Lease& lease;
    BufferSource& buffers;
    const Router::Options options;
    Partner partner;
    Pool<Errand> errands;
    Proxies proxies;

private:
    Disk* find_disk(uint64_t serial) const;
    ItNexus* find_login(uint64_t login) const;
    void set_owned(Disk& disk, bool owned);
    void on_decided();
    void watch_lease();
    void hurry_later(uint64_t serial, Timer& timer);
    static void hurry(const Disk& disk);
    void tell_login(const ItNexus& nexus);

    template <class Message>
    bool handle(Bytes message, bool (Pair::*handler)(const Message&, Bytes));
    bool on_task(const wire::Task& message, Bytes data);
    bool on_guest_news(const wire::AboutTask& message, Bytes data);
    bool on_fetch(const wire::Fetch& message, Bytes rest);
    bool on_data_in(const wire::DataIn& message, Bytes data);
    bool on_end(const wire::End& message, Bytes data);
    bool on_port(const wire::Port& message, Bytes name);
    bool on_login(const wire::Login& message, Bytes names);
    bool on_login_news(const wire::AboutLogin& message, Bytes rest);
    bool on_attention(const wire::Attention& message, Bytes rest);
    bool on_disk_state(const wire::DiskState& message, Bytes rest);
    bool on_reset_disk(const wire::ResetDisk& message, Bytes rest);
    bool on_request(const wire::Request& message, Bytes rest);
    bool on_throttle_use(const wire::ThrottleUse& message, Bytes rest);
    bool is_partners(const TargetPort& port) const;

    Inventory& inventory_;
    const uint32_t buffer_pages_;
    uint64_t last_login_ = 0;
    std::map<uint64_t, ItNexus*> logins_;
    std::map<uint64_t, wire::DiskState> early_states_;  // Of disks that this node has yet to hear of.
    std::list<Timer> quiesce_timers_;
    WaitChannel changed_;
    WaitChannel leased_;
    WaitEntry renewal_;
    Timer lease_timer_;
};

}  // namespace svc::scsi
