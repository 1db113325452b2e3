// Looks after the sockets on which the tcp provider waits for a connection request. Left alone,
// libfabric 1.17 reads them in blocking mode, so half a request stops the shard for good, and it keeps silent
// ones for ever.
//
// It has no call that lists them, but they are the members of its event queue's epoll set, which /proc shows.
// Partner systems call the same port, and their sockets are taken from the provider before it reads a byte.
#pragma once

#include <vector>

#include "core/file_descriptor.h"
#include "core/shard.h"
#include "drivers/fabric/site_listener.h"

namespace svc::fabric {

class Lobby {
public:
    static constexpr size_t capacity = 32;

    // Throws Error.
    Lobby(Shard& shard, int epoll, Nanos patience);

    void pass_sites_to(TakeCaller take) { take_site_ = std::move(take); }
    // After every call that runs the event queue: one call accepts a socket, and the next may read it.
    void inspect();
    // Stops listening too. The provider closes the callers when it next runs.
    void dismiss_all();

private:
    struct Member {
        int descriptor;
        uint64_t context;  // The provider's, in the epoll set.
        uint64_t inode;
        bool operator==(const Member&) const = default;
    };
    struct Caller {
        Member socket;
        Nanos deadline;
    };

    std::vector<Member> members() const;
    void admit(Member member);
    bool is_from_site(int socket) const;
    bool pass_on(Member member);

    Shard& shard_;
    int epoll_;
    uint16_t port_ = 0;
    TakeCaller take_site_;
    Nanos patience_;
    FileDescriptor listing_;
    std::vector<Member> known_;
    std::vector<Caller> callers_;  // Oldest first.
    Timer timer_;
};

}  // namespace svc::fabric
