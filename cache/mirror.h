// The cache's side of a pair.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/link.h"

namespace svc::cache {

class Mirror {
public:
    struct Damage {
        bool any() const { return owner_unknown || !vdisks.empty(); }

        bool owner_unknown = false;
        std::vector<uint64_t> vdisks;
    };

    Damage recover();
    void discard_copies();
    uint32_t capacity() const;
    void attach(uint32_t partner_capacity);
    void synchronize(Callback done);
    void set_write_back(bool on);
    bool on_message(std::span<const std::byte> message);
    void detach();
    void go_alone();
    uint64_t copies_of(uint64_t vdisk) const;
};

}  // namespace svc::cache
