#include "drivers/fabric/site_dialer.h"

#include "core/error.h"
#include "core/log.h"

namespace svc::fabric {
namespace {

constexpr Nanos first_delay = 50 * millisecond;
constexpr Nanos max_delay = second;

}  // namespace

SiteDialer::SiteDialer(Site& site, Partnership partnership, const SocketAddress& address, Callback changed)
    : site_(site),
      partnership_(std::move(partnership)),
      address_(address),
      changed_(changed),
      pause_(site.reactor.shard()) {
    pause_.start(0, [this] { dial(); });
}

void SiteDialer::hurry() {
    if (pause_.running()) pause_.start(0, [this] { dial(); });
}

void SiteDialer::retire() {
    retired_ = true;
    pause_.cancel();
    if (wire_) wire_->close();
}

void SiteDialer::dial() {
    dialled_at_ = site_.reactor.shard().now();
    try {
        FileDescriptor socket(::socket(address_.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (!socket || (connect(socket.get(), address_.get(), address_.size()) != 0 && errno != EINPROGRESS))
            throw Error("{}", errno_text(errno));
        wire_.emplace(site_, static_cast<SiteWire::Owner&>(*this), std::move(socket), partnership_);
    } catch (const Error& error) {
        contact_ = {.detail = error.what()};
        pause();
    }
}

void SiteDialer::on_news(SiteWire& wire) {
    contact_ = wire.contact();
    changed_();
}

void SiteDialer::on_ended(SiteWire& wire) {
    contact_ = wire.contact();
    if (wire.has_opened() && !retired_) {
        log::warning("lost the connection to the partner system at {}: {}", address_.text(), contact_.detail);
        // Not for one that ends as soon as it opens.
        if (site_.reactor.shard().now() - dialled_at_ > max_delay) delay_ = 0;
    }
    wire_.reset();
    pause();
}

void SiteDialer::pause() {
    delay_ = std::clamp(2 * delay_, first_delay, max_delay);
    if (!retired_) pause_.start(delay_, [this] { dial(); });
    changed_();
}

}  // namespace svc::fabric
