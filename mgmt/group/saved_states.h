// The group's reservations, mode pages and marks. A change is confirmed once it is on this node's disk and
// with whoever could serve next: the partner, or the arbiter if this node is alone.
#pragma once

#include <list>
#include <set>
#include <unordered_map>

#include "drivers/scsi/server.h"
#include "mgmt/group/arbiter.h"
#include "mgmt/group/messages.h"

namespace svc::group {

class SavedStates final : public scsi::StateStore {
public:
    SavedStates(Shard& shard, Link& link, scsi::StateStore& local, States stored);

    void attach(scsi::Server& server) { server_ = &server; }
    void save(uint64_t disk_serial, std::vector<std::byte> state, CallbackOf<bool> done) override;
    const std::vector<std::byte>& marks_of(uint64_t serial) const;
    void save_marks(uint64_t serial, std::vector<std::byte> marks, CallbackOf<bool> done);
    // The vdisk is being removed, which must not wait for anyone: its saves fail.
    void give_up_marks(uint64_t serial);

    // `initial` stands until the group has saved another.
    void add(uint64_t serial, uint64_t tenure, std::vector<std::byte> initial);
    void on_left_server(uint64_t tenure) { disks_.at(tenure).in_server = false; }
    void remove(uint64_t tenure);
    const std::vector<std::byte>& of(uint64_t tenure) const;

    // This node is alone, and its configuration is current. `authoritative`: the arbiter's states
    // are the true ones. Done once this node's disk has them.
    void go_alone(const States& published, bool authoritative, Callback done);
    bool all_published() const { return to_arbiter_ && unpublished_.empty(); }
    bool disk_failing() const { return !failed_writes_.empty(); }
    States next_to_publish() const;
    void on_published(const States& changes);

    // Sends every state, and from now on every change. Done once the partner has stored them.
    void share(Callback done);
    // Both caches are listed.
    void on_paired();
    // `maybe_listed`: nothing is confirmed until `go_alone`.
    void on_parted(bool maybe_listed);
    // False if it makes no sense.
    bool on_message(const Message& message);

    Callback on_unpublished;
    Callback on_disk_failure;

private:
    struct Disk {
        uint64_t serial;
        std::vector<std::byte> initial;
        bool in_server = true;
        bool keeps_marks = true;
    };
    struct Save {
        uint64_t key;
        std::vector<std::byte> state;
        CallbackOf<bool> done;
        uint64_t ticket = 0;
    };
    using Saves = std::list<Save>;

    void begin_save(uint64_t key, std::vector<std::byte> state, CallbackOf<bool> done);
    void on_saved(Saves::iterator save, bool durable);
    uint64_t send(uint64_t key);
    void confirm_later();
    bool is_given_up(uint64_t key) const;
    void confirm();

    bool receive(const Message& message);
    void replace(uint64_t key, std::vector<std::byte> state);
    void keep_only(const std::function<bool(uint64_t)>& wanted);
    void write(uint64_t key);
    void report_written();

    Shard& shard_;
    Link& link_;
    scsi::StateStore& local_;
    scsi::Server* server_ = nullptr;
    States current_;
    std::map<uint64_t, Disk> disks_;  // By tenure.
    std::unordered_map<uint64_t, uint64_t> tenures_;

    Saves saving_;
    Saves unconfirmed_;
    WaitEntry confirm_entry_;
    bool to_partner_ = false;
    bool to_arbiter_ = false;
    std::set<uint64_t> unpublished_;
    uint64_t last_ticket_ = 0;
    uint64_t acknowledged_ = 0;
    uint64_t share_ticket_ = 0;
    Callback shared_;

    std::vector<std::byte> arriving_;
    std::set<uint64_t> received_;  // Since `states_begin`.
    uint64_t ticket_owed_ = 0;
    size_t writes_ = 0;
    std::set<uint64_t> failed_writes_;
    Timer retry_timer_;
    Callback written_;
};

}  // namespace svc::group
