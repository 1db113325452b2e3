// Chooses the shard for each new connection. It belongs to shard 0, which has the listeners.
//
// Strangers are few on the whole node: a new one displaces the one that has been quiet for longest on the
// shard that has the most, so idle connections can neither keep a host out nor use up the descriptors.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/crew.h"
#include "drivers/iscsi/session_table.h"

namespace svc::iscsi {

inline constexpr uint32_t max_strangers = 256;

class Dealer {
public:
    explicit Dealer(SessionTable& own) : tables_{&own} {}
    // One table for each shard of the mesh.
    void spread(Mesh& mesh, std::vector<SessionTable*> tables);
    Crew& crew() { return crew_; }

    // The shard with the fewest connections, whose table then expects one more.
    uint32_t deal();
    // The shard that was told to, if any has a stranger.
    std::optional<uint32_t> dismiss_stranger();
    // This reaches each shard after the connections that are on their way there. `closed` runs once no
    // session is left on any.
    void close_all(Callback closed);

private:
    Crew crew_;
    std::vector<SessionTable*> tables_;
};

}  // namespace svc::iscsi
