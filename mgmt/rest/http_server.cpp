#include "mgmt/rest/http_server.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>

#include "core/error.h"
#include "core/log.h"
#include "mgmt/client_threads.h"
#include "mgmt/rest/certificate.h"
#include "mgmt/rest/protocol.h"

namespace svc::mgmt::rest {
namespace {

constexpr size_t max_connections = 128;
constexpr int listen_backlog = 1024;
constexpr char tls_handshake_record = 0x16;

FileDescriptor open_listener(const HttpServer::Options& options) {
    const SocketAddress& address = options.address;
    FileDescriptor listener(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const int on = 1;
    if (!listener || ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        ::setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        ::bind(listener.get(), address.get(), address.size()) != 0 ||
        ::listen(listener.get(), listen_backlog) != 0)
        throw Error("cannot listen on {}: {}; check {}", address.text(), errno_text(errno), options.key);
    return listener;
}

FileDescriptor open_stop_event() {
    FileDescriptor event(::eventfd(0, EFD_CLOEXEC));
    if (!event) throw Error("cannot make an eventfd: {}", errno_text(errno));
    return event;
}

Response ask_for_tls(const Request& /*request*/) {
    return Response::refusal(400, "This port speaks HTTPS; write https in place of http");
}

}  // namespace

HttpServer::HttpServer(const Options& options, Handler handler)
    : options_(options),
      handler_(std::move(handler)),
      listener_(open_listener(options)),
      stopping_(open_stop_event()),
      acceptor_([this] { accept_clients(); }) {}

HttpServer::~HttpServer() {
    ::eventfd_write(stopping_.get(), 1);
    acceptor_.join();
    ::shutdown(listener_.get(), SHUT_RDWR);
    for (Client& client : clients_) client.thread.join();
}

void HttpServer::accept_clients() {
    while (true) {
        std::array<pollfd, 2> watched{{{listener_.get(), POLLIN}, {stopping_.get(), POLLIN}}};
        ::poll(watched.data(), watched.size(), -1);
        if (watched[1].revents != 0) return;
        sockaddr_in6 storage{};
        auto* peer = reinterpret_cast<sockaddr*>(&storage);
        socklen_t size = sizeof storage;
        FileDescriptor socket(::accept4(listener_.get(), peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (!socket && errno != EAGAIN && errno != ECONNABORTED) ::usleep(50'000);  // Out of descriptors.
        if (!socket || !make_room()) continue;
        clients_.emplace_back(std::move(socket), SocketAddress(*peer).host(), stopping_.get());
        serve_newest(clients_, "an HTTP connection", [this](Client& client) {
            serve(client.connection);
            client.connection.close();
        });
    }
}

// The address with the most connections gives up the one that has waited longest.
bool HttpServer::make_room() {
    reap_finished(clients_);
    if (clients_.size() < max_connections) return true;
    ::usleep(1000);  // So that a flood cannot turn all places over before a newcomer has spoken.
    std::map<std::string_view, int> counts;
    for (const Client& client : clients_) ++counts[client.connection.address()];
    std::multimap<std::pair<int, Connection::Time>, std::list<Client>::iterator> candidates;
    for (auto client = clients_.begin(); client != clients_.end(); ++client)
        if (const auto since = client->connection.waiting_since())
            candidates.insert({{-counts[client->connection.address()], *since}, client});
    for (const auto& [rank, client] : candidates) {
        if (!client->connection.evict()) continue;
        client->thread.join();
        clients_.erase(client);
        return true;
    }
    return false;
}

void HttpServer::serve(Connection& connection) {
    const std::chrono::nanoseconds timeout(options_.request_timeout);
    connection.allow(timeout);
    try {
        if (options_.tls != nullptr) {
            const std::optional<char> first = connection.peek();
            if (!first) return;
            if (first != tls_handshake_record) return serve_requests(connection, ask_for_tls, timeout);
            const std::shared_ptr<ssl_ctx_st> context = options_.tls->current();
            if (!context || !connection.start_tls(*context)) return;
        }
        serve_requests(connection, handler_, timeout);
    } catch (const std::exception& error) {
        log::warning("dropped an HTTP connection from {}: {}", connection.address(), error.what());
    }
}

}  // namespace svc::mgmt::rest
