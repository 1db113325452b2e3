#include "mgmt/disk_state_store.h"

#include "core/error.h"
#include "core/log.h"

namespace svc::mgmt {

DiskStateStore::DiskStateStore(Store& store, Reactor& reactor) : store_(store), reactor_(reactor) {}

DiskStateStore::~DiskStateStore() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    changed_.notify_one();
    writer_.join();
}

void DiskStateStore::save(uint64_t disk_serial, std::vector<std::byte> state, CallbackOf<bool> done) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back({{disk_serial, std::move(state)}, done});
    changed_.notify_one();
}

void DiskStateStore::store_saves() {
    while (true) {
        std::vector<Save> saves;
        {
            std::unique_lock lock(mutex_);
            changed_.wait(lock, [this] { return stopping_ || !waiting_.empty(); });
            if (waiting_.empty()) return;
            saves.swap(waiting_);
        }
        const bool stored = commit(saves);
        for (const Save& save : saves) reactor_.post([done = save.done, stored] { done(stored); });
    }
}

bool DiskStateStore::commit(const std::vector<Save>& saves) {
    try {
        std::vector<StoreChange> changes;
        changes.reserve(saves.size());
        for (const Save& save : saves)
            changes.push_back(save.state.bytes.empty() ? StoreChange{DiskState::kind, save.state.serial}
                                                       : put(save.state));
        store_.commit(changes);
        return true;
    } catch (const Error& error) {
        log::error("a host's change of reservations or mode pages was refused: {}", error.what());
        return false;
    }
}

}  // namespace svc::mgmt
