#include "drivers/scsi/proxies.h"

#include <utility>

#include "drivers/scsi/detour.h"

namespace svc::scsi {

bool Proxies::on_login(uint64_t login, InitiatorPort initiator, TargetPort port) {
    if (login == 0 || proxies_.contains(login)) return false;
    open(login, proxies_[login] = {std::move(initiator), std::move(port)});
    return true;
}

// An eviction drops tasks with no status, which the host learns only by losing its login.
void Proxies::open(uint64_t login, Proxy& proxy) {
    const auto evict = [this, login, &proxy] {
        proxy.evicted = true;
        close(proxy);
        partner_.send(wire::AboutLogin{wire::Type::evict, wire::le64(login)});
    };
    proxy.nexus = inventory_.open_nexus(proxy.initiator, proxy.port, evict, login);
}

void Proxies::open_missing() {
    for (auto& [login, proxy] : proxies_)
        if (proxy.nexus == nullptr && !proxy.evicted) open(login, proxy);
}

bool Proxies::on_logout(uint64_t login) {
    const auto found = proxies_.find(login);
    if (found == proxies_.end()) return false;
    close(found->second);
    proxies_.erase(found);
    return true;
}

void Proxies::close(Proxy& proxy) {
    if (proxy.nexus == nullptr) return;
    ++closing_;
    std::exchange(proxy.nexus, nullptr)->close([this] {
        if (--closing_ == 0) when_closed_.clear();
    });
}

void Proxies::close_all(const Completion& completion) {
    for (const auto& guest : guests_)
        if (guest) guest->on_session_closed();
    for (auto& [login, proxy] : proxies_) close(proxy);
    proxies_.clear();
    if (closing_ > 0) when_closed_.push_back(completion);
}

ItNexus* Proxies::find(uint64_t login) const {
    const auto found = proxies_.find(login);
    return found == proxies_.end() ? nullptr : found->second.nexus;
}

Guest* Proxies::find_guest(uint32_t slot) const {
    return slot < guests_.size() && guests_[slot] && !guests_[slot]->idle() ? guests_[slot].get() : nullptr;
}

bool Proxies::on_task(const wire::Task& message, Bytes data) {
    const uint32_t slot = message.slot.get();
    const uint32_t out_bytes = message.out_bytes.get();
    const bool has_data = message.in_bytes.get() > 0 || out_bytes > 0;
    if (slot >= guests_.size() || find_guest(slot) != nullptr || (has_data && message.window.get() == 0) ||
        message.attribute > static_cast<uint8_t>(TaskAttribute::aca) ||
        (!data.empty() && data.size() != out_bytes))
        return false;
    if (!guests_[slot]) guests_[slot] = std::make_unique<Guest>(inventory_.shard.run_queue(), partner_, slot);

    // The LUN may have another number here, or be another disk's, while a change of mappings spreads.
    ItNexus* const nexus = find(message.login.get());
    Path* const path = nexus != nullptr ? nexus->path_to(message.disk.get()) : nullptr;
    if (path == nullptr) {
        guests_[slot]->refuse(message);
        return true;
    }
    if (path->detour && message.is_alone != 0) path->detour->stop_bouncing();
    if (path->disk.route == Route::local || path->disk.route == Route::hold)
        path->attentions.add(message.attentions.get());
    guests_[slot]->begin(message, data, *path);
    return true;
}

}  // namespace svc::scsi
