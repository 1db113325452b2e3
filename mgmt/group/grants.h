// The leases that partners grant each other. One runs from when it was asked for, by the asker's clock; the
// granter counts from when it answered, and a little longer, so that it ends first for its holder.
#pragma once

#include <algorithm>

#include "core/clock.h"
#include "mgmt/group/messages.h"

namespace svc::group {

// How long to wait until a lease has surely ended, on clocks whose rates differ by up to 6%.
constexpr Nanos outlasting(Nanos lease) { return lease + lease / 16; }

class Grants {
public:
    Grants(Clock& clock, Link& link) : clock_(clock), link_(link) {}

    void begin(Nanos duration) {
        duration_ = duration;
        held_until_ = clock_.now();
    }
    void request() {
        Message{.kind = Message::Kind::lease_request, .value = static_cast<uint64_t>(clock_.now())}.send(
            link_);
    }
    void on_request(const Message& request) {
        given_until_ = std::max(given_until_, clock_.now() + outlasting(duration_));
        Message{.kind = Message::Kind::lease_grant, .value = request.value}.send(link_);
    }
    void on_grant(const Message& grant) {
        const Nanos asked = std::min(static_cast<Nanos>(grant.value), clock_.now());
        held_until_ = std::max(held_until_, asked + duration_);
    }

    Nanos duration() const { return duration_; }
    Nanos held_until() const { return held_until_; }
    Nanos given_until() const { return given_until_; }
    bool held() const { return clock_.now() < held_until_; }
    bool given() const { return clock_.now() < given_until_; }
    // A whole lease has passed with none held.
    bool hopeless() const { return clock_.now() > held_until_ + duration_; }

private:
    Clock& clock_;
    Link& link_;
    Nanos duration_ = 0;
    Nanos held_until_ = 0;
    Nanos given_until_ = 0;
};

}  // namespace svc::group
