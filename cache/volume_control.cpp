// Volume: management's requests. They are rare, so they may allocate.
#include <utility>

#include "cache/mirror.h"
#include "cache/volume.h"

namespace svc::cache {
namespace {

constexpr uint64_t every_page = UINT64_MAX;

}  // namespace

Volume::Control& Volume::begin_control(Done done) {
    admit_arrivals();  // They were submitted first.
    Control& control = controls_.emplace_front();
    control.self = controls_.begin();
    control.done = std::move(done);
    return control;
}

void Volume::lock_all(Done done, CallbackOf<Control&> locked) {
    Control& control = begin_control(std::move(done));
    control.next = locked;
    const auto resume = [&control] { control.next(control); };
    if (lock_.acquire(control.io.hold, 0, every_page, RangeLock::Mode::exclusive, resume)) resume();
}

void Volume::end_control(Control& control, Status status) {
    control.io.done = [this, &control, status] { report(control, status); };
    finish(control.io, status);
}

void Volume::report(Control& control, Status status) {
    const Done done = std::move(control.done);  // It may destroy the volume.
    controls_.erase(control.self);
    done(status);
}

void Volume::make_stable(Control& control, CallbackOf<Control&> then) {
    control.next = then;
    after_pending_writes(control.io, [this, &control] {
        write_back_.make_all_stable(control.io, [this, &control] { settle(control); });
    });
}

void Volume::discard(Control& control, CallbackOf<Control&> then) {
    control.next = then;
    after_pending_writes(control.io, [this, &control] {
        write_back_.abandon(control.io.wait, [this, &control] {
            write_back_.discard_all();
            settle(control);
        });
    });
}

void Volume::settle(Control& control) {
    if (space_.settle()) return control.next(control);
    space_.wait(control.io.wait, [this, &control] { settle(control); });
}

void Volume::drain(Done done) {
    make_stable(begin_control(std::move(done)),
                [this](Control& control) { end_control(control, control.io.status); });
}

void Volume::set_cached(bool cached, Done done) {
    if (cached) {
        return lock_all(std::move(done), [this](Control& control) {
            cached_ = true;
            end_control(control, Status::ok);
        });
    }
    // Most of the draining is done first, so that hosts are held only for what they write meanwhile.
    drain([this, done = std::move(done)](Status status) {
        if (status != Status::ok) return done(status);
        lock_all(done, [this](Control& locked) {
            make_stable(locked, [this](Control& control) {
                if (control.io.status == Status::ok) {
                    disown_pages();
                    cached_ = false;
                }
                end_control(control, control.io.status);
            });
        });
    });
}

void Volume::hold(Done done) {
    // The lock only waits out what was admitted before.
    lock_all(std::move(done), [this](Control& locked) {
        if (corrupt_) return end_control(locked, Status::offline);
        make_stable(locked, [this](Control& control) {
            if (control.io.status != Status::ok) return end_control(control, control.io.status);
            after_releases(control.io, [this, &control] { end_hold(control); });
        });
    });
    ++holds_;
}

void Volume::end_hold(Control& control) {
    // From the run queue, so that nothing can happen between this check and `done`.
    control.io.done = [this, &control] {
        const bool stands = holds_ > 0 && owned_ && standing_down_ == 0;
        report(control, stands ? Status::ok : Status::offline);
    };
    finish(control.io, Status::ok);
}

void Volume::release(bool forget_pages) {
    online_checked_at_ = -1;  // A target comes online in this very turn.
    admit_arrivals();
    if (forget_pages) forget_clean_pages();
    if (holds_ > 0 && --holds_ == 0) admit_held();
}

void Volume::admit_held() {
    List<BlockIo> held;
    held.splice_back(held_);
    while (!held.empty()) {
        BlockIo& io = held.pop_front();
        // The vdisk may have shrunk meanwhile.
        io.end() > sectors() ? finish(io, Status::failed) : admit(io);
    }
}

void Volume::forget_clean_pages() {
    // A fill that is under way ends in a page that can no longer be found.
    if (dirty_pages() == 0) return disown_pages();
    PageTable& table = backing_.table;
    table.for_each_in(backing_.key, 0, every_page, [&table](Page& page) {
        if (page.dirty == 0) table.remove(page);
    });
}

void Volume::set_prepared(bool prepared) {
    admit_arrivals();
    prepared_ = prepared;
    write_back_.set_hurried(prepared_ || write_through_, prepared_);
}

void Volume::disown_pages() {
    ASSERT(dirty_pages() == 0);
    backing_.key = backing_.table.new_key();
    has_pages_ = false;
}

void Volume::refuse_requests() {
    admit_arrivals();
    ++standing_down_;
    admit_held();
}

void Volume::close(Done done) {
    refuse_requests();
    lock_all(std::move(done), [this](Control& locked) {
        discard(locked, [this](Control& control) { end_control(control, Status::ok); });
    });
}

void Volume::take_over() {
    admit_arrivals();
    if (std::exchange(owned_, true)) return;
    List<Page> pages;
    backing_.key = mirror_->copies_.hand_out(backing_.vdisk, pages);
    if (pages.empty()) return;
    for (Page& page : pages) adopt(page);
    mirror_->on_copies_adopted();
}

void Volume::adopt(Page& page) {
    has_pages_ = true;
    space_.note_unreserved();
    write_back_.adopt(page);
}

void Volume::set_write_through(bool on) {
    write_through_ = on;
    write_back_.set_hurried(prepared_ || write_through_, prepared_);
}

void Volume::stand_down(bool discard_dirty, Done done) {
    ASSERT(mirror_ != nullptr);
    refuse_requests();
    lock_all(std::move(done), [this, discard_dirty](Control& locked) {
        const auto emptied = [this](Control& control) {
            if (control.io.status == Status::ok)
                return after_releases(control.io, [this, &control] { fall_idle(control); });
            --standing_down_;
            end_control(control, control.io.status);
        };
        discard_dirty ? discard(locked, emptied) : make_stable(locked, emptied);
    });
}

void Volume::fall_idle(Control& control) {
    disown_pages();
    set_write_through(false);
    owned_ = false;
    --standing_down_;
    end_control(control, Status::ok);
}

}  // namespace svc::cache
