// Listens, and gives each of a bounded number of connections a thread. When they are all taken, a newcomer
// gets the place of one that is only waiting for its peer, so that slow clients cannot keep a quick one out.
#pragma once

#include <list>
#include <thread>

#include "core/clock.h"
#include "core/socket_address.h"
#include "mgmt/rest/connection.h"
#include "mgmt/rest/http.h"

namespace svc::mgmt::rest {

class TlsContexts;

class HttpServer {
public:
    struct Options {
        std::string_view key;  // In the configuration file, of the address.
        SocketAddress address;
        Nanos request_timeout;
        TlsContexts* tls = nullptr;  // Null for plain HTTP.
    };

    // Throws Error.
    HttpServer(const Options& options, Handler handler);
    // Waits for the handlers that are running, and for no peer.
    ~HttpServer();

private:
    struct Client {
        Client(FileDescriptor socket, std::string address, int stopping)
            : connection(std::move(socket), std::move(address), stopping) {}

        Connection connection;
        std::thread thread;
        std::atomic<bool> finished = false;
    };

    void accept_clients();
    bool make_room();
    void serve(Connection& connection);

    const Options options_;
    const Handler handler_;
    const FileDescriptor listener_;
    const FileDescriptor stopping_;
    std::list<Client> clients_;
    std::thread acceptor_;
};

}  // namespace svc::mgmt::rest
