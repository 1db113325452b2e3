// The state of one command, and the steps that commands are made of. A command is a chain of `Step`s: each
// ends by asking for one thing and naming the step that follows it, or by giving a status. If that thing
// fails or the command is aborted, the chain just stops, and all that it held is given back here.
//
// An execution outlives its task while the device still works for it, so no abort waits for a sick disk.
#pragma once

#include "drivers/scsi/disk.h"
#include "drivers/scsi/turnstile.h"

namespace svc::scsi {

class Execution;
class ItNexus;

using Step = void (*)(Execution&);
// Writes a command's whole reply. It may be asked more than once, and so changes nothing.
using Report = void (*)(const Execution&, Composer&);

inline constexpr uint32_t max_parameter_bytes = 4096;
// What one path may hold of its disk's pages, in units that are the same for all disks.
inline constexpr uint32_t whole_page_share = 1 << 26;

inline constexpr size_t max_copy_lists = 16;

// What RECEIVE COPY RESULTS tells of an EXTENDED COPY.
struct CopyStatus {
    enum class State : uint8_t { running, completed, failed, unused };

    State state = State::unused;
    uint8_t list_id = 0;
    uint32_t lun = 0;
    uint16_t segments = 0;
    uint32_t bytes = 0;
};

struct OnPath;
struct Dormant;

class Execution : public ListLink<OnPath>, public ListLink<Dormant> {
public:
    enum class Pages : uint8_t { to_read, to_write, both };

    explicit Execution(Inventory& inventory) : inventory_(inventory) {}

    // For the nexus and the path.
    void begin(ItNexus& nexus, Path* path, Task& task);
    void wake();
    void abort();
    // Fails the command now, or after the transfer that is under way.
    void terminate(Sense sense);
    // Terminates it if it keeps this disk busy but does not wait for it. True if that was done before.
    bool hurry(const Disk& disk);
    void retire();
    void forget_path();
    void excuse_if_slow();
    bool owes_status() const { return phase_ < Phase::cancelling; }
    bool copies_with(const Disk& disk) const {
        return copying_ && (source_ == &disk || destination_ == &disk);
    }
    TaskAttribute attribute() const { return attribute_; }

    // For commands. The path is null if there is no such LUN, and then there is no disk.
    Inventory& inventory() const { return inventory_; }
    ItNexus& nexus() const { return *nexus_; }
    Path* path() const { return path_; }
    Disk& disk() const { return *disk_; }
    const Task& task() const { return *task_; }

    Sense take_attention();
    uint32_t taken_attentions() const { return taken_attentions_; }

    void succeed(PageSpan last_data = {});
    void fail(Sense sense);
    void conflict();
    // The host offered less data than the command can do with.
    void refuse_short_data();
    // Succeeds with as much of the report as the CDB and the host have room for.
    void reply(uint32_t allocation_bytes, Report report);
    // The same for data that fits in `scratch`.
    void reply_with(uint32_t allocation_bytes, Bytes data);

    // Fetches the host's first bytes into `parameters`, holding no pages afterwards.
    void receive_parameters(uint32_t bytes, Step next);
    Bytes parameters() const { return Bytes(scratch).first(parameter_bytes_); }

    // Blocks of data are moved in pieces, from the start of the extent that is set here.
    void set_extent(uint64_t sector, uint64_t sectors);
    // An extent that is read from one disk and written to another. It is walked backwards if it overlaps so.
    void set_copy_extent(Path& source, uint64_t from, Path& destination, uint64_t to, uint64_t sectors);
    bool has_more_pieces() const { return sectors_left_ > 0; }
    // Gives back the last piece's pages, and takes those of the next.
    void take_piece(Pages pages, Step next);
    uint32_t piece_bytes() const { return static_cast<uint32_t>(io_.sectors) * sector_bytes; }
    PageSpan read_pages() { return for_read_.span(); }
    PageSpan write_pages() { return for_write_.span(); }

    void receive(PageSpan data, Step next);
    void send(PageSpan data, Step next);
    uint32_t moved_bytes() const { return moved_bytes_; }

    // These act on the piece.
    void read(Step next);
    void write(Step next, Operation operation = Operation::write);
    // Keeps other writes off the piece until `unlock`.
    void lock(Step next);
    void unlock();
    // These act on the whole extent.
    void unmap(Step next);
    void query(Step next);
    const BlockIo& result() const { return io_; }
    void flush(Step next);

    // Waits to be the only one who changes the disk's reservations or modes, until the command ends.
    void take_turn(Step next);
    // For the holder of the turn. An abort waits for the store, so that nothing changes after its answer.
    // `saved` runs even then, and must see to it that `resume` is called.
    void save(SavedState next, std::function<void(bool)> saved);
    // In a pair, waits until what the command has changed would outlast this node.
    void confirm(Step next);
    // False if the command has ended meanwhile: do not touch this again.
    bool resume();

    Cdb cdb;
    bool fua = false;  // Reads come from the medium, and writes reach it before they complete.
    uint32_t wanted_in_bytes = 0;
    uint32_t wanted_out_bytes = 0;
    uint32_t cursor = 0;  // The command's own.
    CopyStatus* copy_status = nullptr;

private:
    enum class Phase : uint8_t {
        running,
        transferring,
        terminating,  // Fails once its transfer is over.
        cancelling,   // Is dropped once its transfer or its save is over.
        ended,
    };
    using Resume = void (Execution::*)();

    template <Resume next>
    Callback then() {
        return [this] { (this->*next)(); };
    }
    void proceed() { next_(*this); }

    // What a node without its lease knows may be stale. False: `next` is run later, or the command fails.
    template <Resume next>
    bool check_lease();
    void start();
    void finish_io();

    void take_whole_extent();
    bool pay(const Path& path, uint32_t bytes, Callback resume);
    void pay_destination();
    void claim_path_share();
    void claim_nexus_share();
    void lease_for_write();
    void lease_for_read();
    void lease_parameter_pages(uint32_t bytes, Step next);
    void send_report();
    void release_pages();
    void return_nexus_share();
    void restore_nexus_share();

    CallbackOf<bool> begin_transfer(uint32_t bytes, Step next);
    void end_transfer(bool moved, uint32_t bytes);
    void change(Operation operation, Step next);
    void submit_change();
    void submit(Disk& disk, Operation operation, uint64_t sector);
    Sense sense_of_io() const;

    Bytes encoded(Sense sense);
    void fail_with(uint8_t status, Bytes sense);
    void respond(uint8_t status, Bytes sense, PageSpan last_data = {});
    void count(bool succeeded);
    void stop(bool succeeded);
    void stop_copying();
    void release_what_is_idle();

    Inventory& inventory_;
    Task* task_ = nullptr;
    ItNexus* nexus_ = nullptr;
    Path* path_ = nullptr;
    Disk* disk_ = nullptr;
    // The same disk and path, unless `copying_`.
    Disk* source_ = nullptr;
    Disk* destination_ = nullptr;
    const Path* source_path_ = nullptr;
    const Path* destination_path_ = nullptr;

    Phase phase_ = Phase::ended;
    TaskAttribute attribute_ = TaskAttribute::simple;
    Pages pages_ = Pages::to_read;
    bool suspended_ = false;  // The device or the store works for it.
    bool saving_ = false;
    bool has_turn_ = false;
    bool has_written_ = false;
    bool copying_ = false;
    bool backwards_ = false;
    bool hurried_ = false;
    bool has_paid_ = false;
    bool has_missed_ = false;  // The cache, in any of its reads.
    uint32_t taken_attentions_ = 0;
    Step next_ = nullptr;
    WaitEntry wait_;

    uint64_t extent_sector_ = 0;
    uint64_t sectors_left_ = 0;
    uint64_t piece_sector_ = 0;
    uint64_t source_distance_ = 0;  // From where a piece is written to where it is read, modulo 2^64.
    uint32_t moved_bytes_ = 0;
    uint64_t block_bytes_ = 0;  // Of all its pieces so far.
    Nanos began_at_ = 0;
    Toll toll_;

    uint32_t share_ = 0;  // What the piece costs, and then what has been charged for it.
    uint32_t path_share_ = 0;
    uint32_t nexus_share_ = 0;
    uint32_t parameter_share_ = 0;
    Nanos charged_at_ = 0;
    BufferSource* write_source_ = nullptr;
    BufferSource* read_source_ = nullptr;
    BlockIo io_;

    uint32_t parameter_bytes_ = 0;
    uint32_t leased_parameter_bytes_ = 0;
    uint32_t allocation_bytes_ = 0;
    Step after_parameters_ = nullptr;
    Report report_ = nullptr;
    Sense verdict_;
    SenseBuffer sense_;
    RangeHold hold_;
    PageLease for_read_;
    PageLease for_write_;

public:
    std::array<std::byte, max_parameter_bytes> scratch;  // Last, as plain reads and writes never touch it.
};

}  // namespace svc::scsi
