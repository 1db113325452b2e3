// Mirror: the course of a pairing.
#include "cache/mirror.h"

#include <algorithm>
#include <utility>

#include "cache/cache.h"
#include "cache/salvage.h"
#include "core/log.h"

namespace svc::cache {

Mirror::Mirror(Cache& cache, Link& link)
    : cache_(cache),
      shard_(cache.shard_),
      table_(cache.table_),
      link_(link),
      copies_(table_),
      outbox_(shard_, link, table_.memory().frame_count()) {}

Mirror::Damage Mirror::recover() {
    CacheSlice& memory = table_.memory();
    Salvage found = salvage(table_, [this](uint64_t vdisk) { return copies_.key_of(vdisk); });
    for (Page* page : found.pages) copies_.keep(*page, memory.descriptor(table_.frame_of(*page)).vdisk);
    damaged_ = std::move(found.damaged);
    for (const uint32_t frame : damaged_) {
        table_.take_frame(frame);
        // Or later writes would catch up with its number, and make it look sound.
        if (memory.descriptor(frame).sequence > memory.committed()) memory.spoil(frame);
    }
    for (const uint32_t frame : found.worthless) memory.forget(frame);
    cache_.memory_.end_recovery();
    cache_.share_out();
    if (!found.pages.empty()) log::info("recovered {} dirty pages", found.pages.size());
    return {found.owner_unknown, {found.damaged_vdisks.begin(), found.damaged_vdisks.end()}};
}

void Mirror::discard_copies() {
    ASSERT(!connected());
    copies_.discard_all();
    for (const uint32_t frame : std::exchange(damaged_, {})) {
        table_.memory().forget(frame);
        table_.unpin(table_.page_in(frame));
    }
    cache_.share_out();
}

void Mirror::on_copies_adopted() { cache_.share_out(); }

uint32_t Mirror::capacity() const { return cache_.write_pages_ / 2; }

uint32_t Mirror::divide_frames(uint32_t stuck_pages) {
    // If a dead array has stranded more than our part, keeping to it would stop every other pool too.
    if (machine_.in(State::attached) || machine_.in(State::making_room))
        divided_ = stuck_pages == 0 || stuck_pages + max_io_pages <= own_frames_ || copies_.frames() > 0;
    return divided_ ? own_frames_ : cache_.write_pages_ - std::min(held_frames(), cache_.write_pages_);
}

void Mirror::attach(uint32_t partner_capacity) {
    ASSERT(!connected() && held_frames() == 0);
    go_alone();
    machine_.fire(shard_, Event::attach);
    own_frames_ = std::clamp(partner_capacity, max_io_pages, cache_.write_pages_ - capacity());
    taken_ = 0;
    cache_.share_out();
}

void Mirror::synchronize(Callback done) {
    ASSERT(!synchronized_.done);
    if (!connected()) return;
    synchronized_.done = done;
    if (machine_.in(State::mirroring)) return await_partner();
    start_sending();
}

void Mirror::set_write_back(bool on) {
    wants_write_back_ = on;
    if (on) start_sending();
    apply_write_back();
}

void Mirror::apply_write_back() {
    bool& in_force = cache_.policy_.write_back;
    in_force = wants_write_back_ && (in_force || machine_.in(State::mirroring));
    cache_.share_out();
}

void Mirror::start_sending() {
    if (!machine_.in(State::attached)) return;
    machine_.fire(shard_, Event::synchronize);
    make_room();
}

void Mirror::make_room() {
    if (!machine_.in(State::making_room) || !divided_ || sending_entry_.linked()) return;
    WaitChannel& credits = cache_.write_credits_;
    if (credits.count() < 0) {
        credits.sched_wait_n(0, sending_entry_, [this] { make_room(); });
        return;
    }
    machine_.fire(shard_, Event::room_made);
    outbox_.open();
    next_frame_ = cache_.dirty_pages() == 0 ? table_.memory().frame_count() : 0;
    send_dirty_pages(false);
}

// No page gets dirty meanwhile, so one pass finds them all.
void Mirror::send_dirty_pages(bool has_room) {
    const CacheSlice& memory = table_.memory();
    while (next_frame_ < memory.frame_count()) {
        if (!std::exchange(has_room, false) &&
            !link_.room().sched_wait_n(Link::max_data_bytes, sending_entry_,
                                       [this] { send_dirty_pages(true); }))
            return;
        auto message = wire::make<wire::Pages>(wire::Kind::pages);
        std::array<std::byte*, wire::Pages::max_count> frames{};
        uint32_t count = 0;
        for (; next_frame_ < memory.frame_count() && count < frames.size(); ++next_frame_) {
            const Descriptor& descriptor = memory.descriptor(next_frame_);
            if (descriptor.sequence == 0 || table_.page_in(next_frame_).flags.copy) continue;
            message.entries[count].vdisk.set(descriptor.vdisk);
            message.entries[count].place.set(descriptor.place);
            frames[count++] = memory.frame(next_frame_);
        }
        message.count.set(count);
        if (count > 0) outbox_.send_pages(message, {frames.data(), 0, count * page_bytes});
        link_.room().sched_signal_n(Link::max_data_bytes - count * page_bytes);
    }
    machine_.fire(shard_, Event::all_sent);
    if (synchronized_.done) await_partner();
    apply_write_back();
}

void Mirror::await_partner() {
    outbox_.follow(synchronized_, [this] {
        shard_.run_queue().sched_async(synchronized_.wait,
                                       [this] { std::exchange(synchronized_.done, {})(); });
    });
}

void Mirror::detach() {
    if (!connected()) return;
    machine_.fire(shard_, Event::detach);
    outbox_.freeze();
    copies_.drop_unfinished_write();
    for (WaitEntry* entry : {&sending_entry_, &ack_entry_, &synchronized_.wait}) wait_cancel(*entry);
    synchronized_.unlink();
    synchronized_.done = {};
}

void Mirror::go_alone() {
    detach();
    if (machine_.in(State::detached)) machine_.fire(shard_, Event::go_alone);
    divided_ = false;
    set_write_back(false);
    outbox_.close();
}

}  // namespace svc::cache
