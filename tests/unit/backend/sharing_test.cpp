// Several whole back ends on one real file, and on one LUN of a tgtd.
#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <future>

#include "drivers/backend/disk_lock.h"
#include "drivers/backend/events.h"
#include "drivers/backend/fingerprint.h"
#include "drivers/backend/keys.h"
#include "tests/unit/backend/real_node.h"

namespace svc::backend::test {
namespace {

using Catch::Contains;
using Paths = std::vector<std::string>;

constexpr uint64_t sharing_system = 7;

class Tgt {
public:
    Tgt() {
        const std::string command =
            fmt::format("exec env {} /usr/sbin/tgtd --foreground --iscsi portal=127.0.0.1:{} >{} 2>&1",
                        socket_, port_, (folder_.path / "log").string());
        if ((process_ = fork()) == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
            _exit(127);
        }
        for (int tries = 0; tries < 3000 && !administer("system --op show"); ++tries) usleep(10'000);
        REQUIRE(administer("target --op new --tid 1 --targetname iqn.2026-12.test:array"));
        REQUIRE(administer("target --op bind --tid 1 --initiator-address ALL"));
        REQUIRE(administer("logicalunit --op new --tid 1 --lun 1 --backing-store " +
                           folder_.make("lun").string()));
        REQUIRE(administer("logicalunit --op update --tid 1 --lun 1 --params thin_provisioning=1"));
    }

    ~Tgt() {
        kill(process_, SIGKILL);
        waitpid(process_, nullptr, 0);
    }

    // Two, by two names for one portal.
    Paths paths() const {
        return {fmt::format("iscsi://127.0.0.1:{}/iqn.2026-12.test:array/1", port_),
                fmt::format("iscsi://127.1:{}/iqn.2026-12.test:array/1", port_)};
    }

    std::string contents() const {
        std::string bytes(disk_bytes, 0);
        std::ifstream(folder_.path / "lun").read(bytes.data(), disk_bytes);
        return bytes;
    }

private:
    static uint16_t free_port() {
        const FileDescriptor probe(socket(AF_INET, SOCK_STREAM, 0));
        sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof address;
        REQUIRE(bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size) == 0);
        getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size);
        return ntohs(address.sin_port);
    }

    bool administer(const std::string& words) const {
        const std::string command =
            fmt::format("{} /usr/sbin/tgtadm --lld iscsi --mode {} >/dev/null 2>&1", socket_, words);
        return std::system(command.c_str()) == 0;  // NOLINT(cert-env33-c,concurrency-mt-unsafe)
    }

    const Folder folder_{"/dev/shm"};
    const std::string socket_ = "TGT_IPC_SOCKET=" + (folder_.path / "control").string();
    const uint16_t port_ = free_port();
    pid_t process_ = 0;
};

// The load outlives the node, which ends its requests.
struct LoadedNode {
    LoadedNode(const Paths& paths, const MdiskRecord& record, uint32_t number)
        : node(paths, {record}, sharing_system, number) {
        node.eventually([&] { return node.backend.device(1).online(); });
        node.reactor.call([&] {
            load.emplace(node.backend.device(1), number, 8, 512, first_free_sector + 512 * number);
            load->expect_anything();
        });
    }

    ~LoadedNode() {
        node.reactor.call([&] { load->stop(); });
    }

    bool progresses() {
        uint64_t goal = 0;
        node.reactor.call([&] { goal = load->completed + 50; });
        bool sound = false;
        const bool ended = node.eventually([&] {
            sound =
                load->errors == 0 && load->wrong_sectors == 0 && !node.events.is_raised(events::path_changed);
            return !sound || (load->completed >= goal && node.backend.settled(1));
        });
        return ended && sound;
    }

    std::optional<VerifiedLoad> load;
    Node node;
};

}  // namespace

TEST_CASE(
    "The nodes of a cluster share a file, and keep out a single node, another system and their own twins") {
    const Folder folder;
    const Paths paths{folder.make("a.img")};
    Node first(paths, {}, sharing_system, 1);
    const MdiskRecord record = first.backend.manage(1, 16 << 20);
    LoadedNode second(paths, record, 2);
    CHECK(second.progresses());
    CHECK(first.status().fencing == "lease");
    CHECK(is_locked(paths[0]));

    const auto refusal = [&](uint64_t system, uint32_t number) {
        const MdiskRecord image{.serial = 1, .identity = paths[0], .mode = MdiskMode::image, .sectors = 8};
        return std::async(std::launch::async, [&paths, image, system, number] {
            Node intruder(paths, {image}, system, number);
            const auto reason = [&] { return intruder.backend.status(1).reason; };
            intruder.eventually(
                [&] { return intruder.backend.device(1).online() || reason().ends_with("it"); });
            return intruder.status().reason;
        });
    };
    for (auto& attempt : std::array{refusal(9, 0), refusal(9, 3), refusal(sharing_system, 2)})
        CHECK_THAT(attempt.get(), Contains("has locked it"));
}

TEST_CASE("A fence on a file waits for a dead node's last write, but not for a node that lives") {
    const Folder folder;
    const Paths paths{folder.make("a.img")};
    Node node(paths, {}, sharing_system, 1);
    node.backend.manage(1, 16 << 20);
    FileDescriptor in_kernel(open(paths[0].c_str(), O_RDWR));
    FileDescriptor in_process(open(paths[0].c_str(), O_RDWR));
    REQUIRE(set_mark(in_kernel.get(), {sharing_system, 2}, Mark::writing));
    REQUIRE(set_mark(in_process.get(), {sharing_system, 2}, Mark::alive));
    const auto settled = [&] { return node.backend.settled(1); };
    node.reactor.call([&] { node.backend.fence(sharing_system + 2); });
    CHECK(node.eventually(settled));

    in_process.reset();
    node.reactor.call([&] { node.backend.fence(sharing_system + 2); });
    usleep(50'000);
    CHECK(node.eventually([&] { return !settled(); }));
    in_kernel.reset();
    CHECK(node.eventually(settled));
}

TEST_CASE("A file is one mdisk under each node's own name for it, and another file under that name is not") {
    const Folder folder;
    const fs::path file = folder.make("a.img");
    fs::create_hard_link(file, folder.path / "b.img");
    Node first(Paths{file}, {}, sharing_system, 1);
    if (!names_one_file(first.found.at(0).fingerprint)) return;  // This file system keeps no birth times.
    Node second(Paths{folder.path / "b.img"}, first.found, sharing_system, 2);
    CHECK(second.found.empty());
    const MdiskRecord record =
        GENERATE(false, true) ? first.backend.manage(1, 16 << 20) : first.backend.import_image(1);
    second.reactor.call([&] { second.backend.update(record); });
    CHECK(second.eventually([&] { return second.backend.status(1).fencing == "lease"; }));

    const MdiskRecord released = first.backend.release(1);
    CHECK(second.backend.rescan().empty());
    second.reactor.call([&] { second.backend.update(released); });
    CHECK(second.eventually([&] { return !is_locked(file) && second.backend.device(1).online(); }));

    fs::remove(file);
    CHECK(Node(Paths{folder.make("a.img")}, {record}, sharing_system, 3).status().state ==
          MdiskState::offline);
    CHECK(agree_across_machines("inode 12", "inode 12 born 1.5"));
    CHECK_FALSE(agree_across_machines("inode 12 born 1.6", "inode 12 born 1.5"));
    CHECK_FALSE(agree_across_machines("inode 1", "inode 12 born 1.5"));
}

TEST_CASE("Eight nodes on tgt start at once, fence each other at once, and see no error") {
    const Tgt tgt;
    const MdiskRecord record = Node(tgt.paths(), {}, sharing_system, 1).backend.manage(1, 16 << 20);
    std::array<std::optional<LoadedNode>, max_nodes> nodes;
    for (int round = 0; round < 2; ++round) {
        {
            std::vector<std::jthread> starters;
            for (uint32_t i = 0; i < max_nodes; i += round + 1)
                starters.emplace_back([&, i] { nodes[i].emplace(tgt.paths(), record, i + 1); });
        }
        for (auto& each : nodes) REQUIRE(each->progresses());
        for (uint32_t i = 0; i < max_nodes; ++i)
            nodes[i]->node.reactor.call([&] { nodes[i]->node.backend.fence(sharing_system + (i ^ 1) + 1); });
        for (auto& each : nodes) REQUIRE(each->progresses());
    }
    for (auto& each : nodes) CHECK(each->node.status().active_paths == 2);
}

TEST_CASE("A node that is fenced on tgt writes nothing more until it has the lease again") {
    const Tgt tgt;
    Node heir(tgt.paths(), {}, sharing_system, 1);
    LoadedNode old(tgt.paths(), heir.backend.manage(1, 16 << 20), 2);
    REQUIRE(old.progresses());
    // It is frozen in the middle of a turn, with commands under way.
    std::string fenced;
    old.node.reactor.call([&] {
        old.node.lease.set(0);
        heir.reactor.call([&] { heir.backend.fence(sharing_system + 2); });
        if (heir.eventually([&] { return heir.backend.settled(1); })) fenced = tgt.contents();
    });
    usleep(200'000);
    CHECK((fenced == tgt.contents()));
    old.node.reactor.call([&] { old.node.lease.set(Lease::forever); });
    CHECK(old.progresses());
}

}  // namespace svc::backend::test
