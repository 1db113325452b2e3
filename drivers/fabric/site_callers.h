// The wires that others have dialled. Callers that have proved nothing get a bounded share of memory and of
// the shard's time, and one host cannot use up the others'.
#pragma once

#include <list>
#include <map>

#include "drivers/fabric/site_wire.h"

namespace svc::fabric {

class SiteCallers final : private SiteWire::Owner {
public:
    static constexpr size_t max_unproved = 32;
    static constexpr size_t max_wires_a_partner = 64;
    // In a second. Each may cost a handshake.
    static constexpr size_t max_calls = 256;
    static constexpr size_t max_calls_a_host = 64;

    // `opened` is given the partnership's key.
    SiteCallers(Site& site, CallbackOf<uint64_t> opened) : site_(site), opened_(opened) {}

    void take(FileDescriptor socket);
    // Closes the wires that the site's partnerships no longer allow.
    void review();
    void describe_self();

private:
    struct Caller {
        std::string host;
        std::unique_ptr<SiteWire> wire;
    };

    void on_news(SiteWire& wire) override;
    void on_ended(SiteWire& wire) override;
    bool may_call(const std::string& host);
    void limit_unproved();
    void report(const Caller& caller);

    Site& site_;
    CallbackOf<uint64_t> opened_;
    std::list<Caller> callers_;  // Oldest first.

    Nanos counted_until_ = 0;
    size_t calls_ = 0;
    std::map<std::string, size_t> calls_by_host_;
    std::map<Reach, Nanos> quiet_until_;
};

}  // namespace svc::fabric
