// Volume: management's requests. They are rare, so they may allocate.
#include <memory>

#include "cache/volume.h"

namespace svc::cache {
namespace {

constexpr uint64_t every_page = UINT64_MAX;

}  // namespace

// Owns itself until `end_control`.
struct Volume::Control {
    Done done;
    CallbackOf<Control&> locked;
    BlockIo io;
};

void Volume::lock_all(Done done, CallbackOf<Control&> locked) {
    Control& control = *new Control{std::move(done), locked};
    const auto resume = [&control] { control.locked(control); };
    if (lock_.acquire(control.io.hold, 0, every_page, RangeLock::Mode::exclusive, resume)) resume();
}

void Volume::end_control(Control& control, Status status) {
    control.io.done = [&control] {
        const std::unique_ptr<Control> owned(&control);
        control.done(control.io.status);
    };
    finish(control.io, status);
}

void Volume::drain(Done done) {
    Control& control = *new Control{std::move(done)};
    write_back_.make_all_stable(control.io, [this, &control] { end_control(control, control.io.status); });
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
        lock_all(done, [this](Control& control) {
            write_back_.make_all_stable(control.io, [this, &control] {
                if (control.io.status == Status::ok) {
                    drop_pages(0, divide_up(sectors(), page_sectors));
                    cached_ = has_pages_ = false;
                }
                end_control(control, control.io.status);
            });
        });
    });
}

void Volume::close(Done done) {
    lock_all(std::move(done), [this](Control& control) {
        write_back_.abandon(control.io.wait, [this, &control] {
            write_back_.discard_all();  // Clean pages are left to age out, as a serial is never used again.
            end_control(control, Status::ok);
        });
    });
}

}  // namespace svc::cache
