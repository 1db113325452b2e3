// Each command is all or nothing: a node is killed after each write that it makes to its database.
#include <sqlite3.h>
#include <sys/wait.h>

#include <catch2/catch.hpp>
#include <csignal>
#include <fstream>

#include "tests/unit/mgmt/test_node.h"

using namespace svc;
using namespace svc::mgmt;

namespace {

constexpr int disks = 4;
thread_local int writes_left = 0;  // On the command's thread, so that events do not count.

ssize_t write_and_perhaps_die(int file, const void* data, size_t bytes, off_t offset) {
    const ssize_t written = pwrite(file, data, bytes, offset);
    if (--writes_left == 0) std::raise(SIGKILL);
    return written;
}

void die_after(int writes) {
    sqlite3_vfs* files = sqlite3_vfs_find(nullptr);
    for (const char* call : {"pwrite", "pwrite64"})
        files->xSetSystemCall(files, call, reinterpret_cast<sqlite3_syscall_ptr>(write_and_perhaps_die));
    writes_left = writes;
}

struct Lab : TestNode {
    Lab() {
        for (int i = 0; i < disks; ++i) add_disk(64 * mib);
    }

    void set_up() {
        start();
        for (const char* line :
             {"mkmdiskgrp -name p -ext 16 -mdisk 0:1 -force", "mkvdisk -name v -mdiskgrp p -size 16 -mdisk 0",
              "mkmdiskgrp -name images -ext 16", "mkvdisk -name image -mdiskgrp images -vtype image -mdisk 2",
              "mkhost -name h -iscsiname iqn.test:h", "mkhostcluster -name c -host h",
              "mkvolumehostclustermap -hostcluster c v", "mkvdiskhostmap -host h image"})
            (*this)(line);
    }

    // Without the UIDs and paths, which differ from one lab to the next.
    std::string configuration() {
        std::string all;
        for (const std::string listing : {"lsmdisk", "lsmdiskgrp", "lsvdisk", "lsvdiskextent", "lshost",
                                          "lshostcluster", "lshostvdiskmap"})
            for (const std::string& cell : split((*this)(listing + " -nohdr -delim !"), "!"))
                if (cell.size() < 32) all += cell + " ";
        return all;
    }

    std::string labels() const {
        std::string marks;
        for (int i = 0; i < disks; ++i) marks += std::ifstream(disk_path(i)).get() != 0 ? 'L' : '-';
        return marks;
    }

    // False if the command ended before that many writes.
    bool crash_during(const std::string& command, int writes) {
        const pid_t child = fork();
        if (child == 0) run_to_the_death(command, writes);
        int status = 0;
        REQUIRE(waitpid(child, &status, 0) == child);
        REQUIRE((status == SIGKILL || status == 0));
        return status == SIGKILL;
    }

    [[noreturn]] void run_to_the_death(const std::string& command, int writes) {
        try {
            set_up();
            die_after(writes);
            (*this)(command);
        } catch (const Error&) {
            _exit(1);
        }
        _exit(0);
    }
};

struct Expected {
    std::string before, after, labels_after;
};

Expected without_a_crash(const std::string& command) {
    Lab lab;
    lab.set_up();
    Expected expected{lab.configuration()};
    lab(command);
    expected.after = lab.configuration();
    expected.labels_after = lab.labels();
    return expected;
}

}  // namespace

TEST_CASE("A command that is killed has happened wholly, or not at all and can be given again", "[crash]") {
    const std::string command =
        GENERATE("mkmdiskgrp -ext 16 -mdisk 3", "rmmdisk -mdisk 1 p", "rmmdiskgrp -force p",
                 "mkvdisk -mdiskgrp p -size 32", "mkvdisk -mdiskgrp images -vtype image -mdisk 3",
                 "expandvdisksize -size 32 v", "shrinkvdisksize -size 8 v", "rmvdisk -force v",
                 "rmvdisk -force image", "rmhostcluster -keepmappings c", "rmhost -force h");
    const Expected expected = without_a_crash(command);
    REQUIRE(expected.before != expected.after);
    int undone = 0;
    int done = 0;
    for (int writes = 1;; ++writes) {
        CAPTURE(command, writes);
        Lab lab;
        if (!lab.crash_during(command, writes)) break;
        lab.start();
        const bool happened = lab.configuration() != expected.before;
        ++(happened ? done : undone);
        if (!happened) lab(command);
        // An image is drained before it is handed back, which a start does not wait for.
        for (int tries = 0; tries < 6000 && lab.configuration() != expected.after; ++tries) usleep(10'000);
        REQUIRE(lab.configuration() == expected.after);
        REQUIRE(lab.labels() == expected.labels_after);
        REQUIRE(lab("lseventlog -message no -fixed no").empty());
    }
    CHECK((undone > 0 && done > 0));
}
