// The Unix socket between svcctl and svcnode: one command line and one answer to a connection.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "core/file_descriptor.h"
#include "mgmt/role.h"

namespace svc::mgmt {

struct Answer {
    bool refused = false;
    std::string text;
    std::string work;  // With -wait: what to follow, as lsprogress -work takes it.
};

// Throws Error if no node answers. With no patience given, it waits for as long as the command takes.
Answer ask_node(const std::string& socket_path, const std::vector<std::string>& words,
                unsigned patience_seconds = 0);

// Gives each client a thread, so that none waits for a slow one. Only the socket's owner can connect.
class ControlServer {
public:
    using Handler = std::function<Answer(const std::vector<std::string>& words, const Caller& caller)>;

    // Replaces whatever is at `path`, so hold the lock on its directory.
    ControlServer(std::string path, Handler handler);
    // Waits for the commands that are running.
    ~ControlServer();

private:
    struct Client {
        FileDescriptor socket;
        std::thread thread;
        std::atomic<bool> finished = false;
    };

    void accept_clients();
    void serve(Client& client);

    const std::string path_;
    const Handler handler_;
    FileDescriptor listener_;
    std::atomic<bool> stopping_ = false;
    std::list<Client> clients_;
    std::thread acceptor_;
};

}  // namespace svc::mgmt
