// A task that cannot simply run here: it is held, or the partner runs it. Its one buffer is taken before it
// leaves and kept until it ends, and the owner needs none. So whatever arrives has a place, and no task that
// holds the owner's pages ever waits for anything here but its own host.
#pragma once

#include "core/buffer_source.h"
#include "core/shard.h"
#include "drivers/scsi/pair_wire.h"
#include "drivers/scsi/wire.h"

namespace svc::scsi {

class Detour;
class ItNexus;
class Pair;

struct OnDetour;
struct InLine;

class Errand : public ListLink<OnDetour>, public ListLink<InLine> {
public:
    explicit Errand(Pair& pair);

    // For the nexus and the execution.
    void abort();
    // Fails the task once neither the partner nor a transfer works on it.
    void terminate(Sense sense);
    void retire();
    bool owes_status() const { return phase_ < Phase::running_here && fate_ != Fate::drop; }
    // For a task that came back with its host's data.
    void copy_data(uint32_t offset, PageSpan to) { to.copy_from(buffer_.span().subspan(offset, to.size)); }

    // For the detour. From `run_here` on, each takes a waiting errand out of the line.
    void begin(Detour& detour, Task& task, uint64_t number);
    uint64_t number() const { return number_; }
    bool is_ordered() const { return task_->attribute == TaskAttribute::ordered; }
    void limit_wait();
    // False: the detour is woken when there is progress.
    bool take_buffer();
    void run_here();
    void depart();
    void bounce();
    void refuse();
    // What the partner did with it before the session ended can no longer take effect.
    void settle_if_lost();
    void forget_detour();

    // For the partner's messages. False if one is out of place.
    bool on_fetch(uint32_t offset, uint32_t bytes);
    bool on_data(Bytes data, bool delivers);
    bool on_end(const wire::End& end, Bytes data);
    void on_session_closed();
    void on_decided();

private:
    enum class Phase : uint8_t {
        waiting,   // In line.
        fetching,  // For a small write's data, and then for room on the link.
        away,
        lost,    // It was away when the session ended, and the partner may not know that yet.
        ending,  // Meets its fate once its transfer is over.
        running_here,
        ended,
    };
    enum class Fate : uint8_t { none, fail, drop };
    enum Stage : uint8_t { nothing, path_share, host_share, pages };

    void enter(Phase next);
    uint32_t slot() const;
    uint32_t buffer_pages() const { return static_cast<uint32_t>(divide_up(window_, page_bytes)); }
    void release_buffer();

    void on_prefetched(bool moved);
    void send_with_data();
    void send_task(PageSpan data);
    void send_fetched();
    void send_piece();
    CallbackOf<bool> begin_transfer(bool receives, uint32_t bytes);
    void end_transfer(bool receives, uint32_t bytes, bool moved);
    bool append(Bytes data);
    void respond(const wire::End& end);
    void free_slot();

    void seal(Fate fate);
    void come_back();
    void on_deadline();
    void end_if_quiet();

    Pair& pair_;
    Task* task_ = nullptr;
    ItNexus* nexus_ = nullptr;
    Detour* detour_ = nullptr;  // Null once its LUN is gone.
    uint64_t number_ = 0;
    Nanos deadline_ = 0;

    Phase phase_ = Phase::ended;
    Fate fate_ = Fate::none;
    uint8_t stage_ = nothing;
    bool awaits_stage_ = false;
    bool transferring_ = false;
    bool prefetched_ = false;  // The buffer has all of the host's data.
    bool holds_slot_ = false;  // At the partner.
    uint32_t window_ = 0;
    uint32_t moved_bytes_ = 0;  // To or from the host, once it was away.
    uint32_t filled_bytes_ = 0;
    PageSpan outgoing_;

    Sense verdict_;
    SenseBuffer sense_;
    WaitEntry wait_;
    Timer timer_;
    PageLease buffer_;
};

}  // namespace svc::scsi
