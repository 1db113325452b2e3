// A whole node inside the test program, on files in memory, where ten thousand commits take no time.
#pragma once

#include <fcntl.h>

#include <filesystem>

#include "mgmt/job.h"

namespace svc::mgmt {

struct Scratch {
    Scratch() { ASSERT(mkdtemp(path.data()) != nullptr); }
    ~Scratch() { std::filesystem::remove_all(path); }

    std::string path = "/dev/shm/svcnode-test-XXXXXX";
};

class TestNode {
public:
    ~TestNode() { stop(); }

    std::string disk_path(int number) const { return fmt::format("{}/{:05}.img", scratch_.path, number); }

    void add_disk(uint64_t bytes) {
        const FileDescriptor file(open(disk_path(disks_++).c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
        ASSERT(ftruncate(file.get(), static_cast<off_t>(bytes)) == 0);
    }

    // Or restarts.
    void start() {
        stop();
        node_ = std::make_unique<Node>(Settings{.state_dir = scratch_.path + "/state",
                                                .cache_bytes = 8 * mib,
                                                .memory_dir = scratch_.path,
                                                .paths = {scratch_.path + "/*.img"}});
        node_->start();
    }

    // Throws the reason for a refusal.
    std::string operator()(const std::string& line) {
        const Answer answer = node_->execute(split(line, " "));
        if (answer.refused) throw Error("{}", answer.text);
        return answer.text;
    }

    size_t count(const std::string& listing) { return split((*this)(listing + " -nohdr"), "\n").size(); }

private:
    void stop() {
        if (node_) node_->halt(node_->quiesce());
        node_.reset();
    }

    Scratch scratch_;
    int disks_ = 0;
    std::unique_ptr<Node> node_;
};

}  // namespace svc::mgmt
