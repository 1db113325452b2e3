// For a server that gives each client a thread. A Client has a `thread`, and an atomic flag `finished`.
#pragma once

#include <list>
#include <string_view>
#include <system_error>
#include <thread>

#include "core/log.h"

namespace svc::mgmt {

// Drops the client if no thread can be started. `what` is as in "a control connection".
template <class Client, class Serve>
void serve_newest(std::list<Client>& clients, std::string_view what, Serve serve) {
    Client& client = clients.back();
    try {
        client.thread = std::thread([&client, serve] {
            serve(client);
            client.finished = true;
        });
    } catch (const std::system_error& error) {
        log::warning("dropped {}, as no thread could be started: {}", what, error.what());
        clients.pop_back();
    }
}

template <class Client>
void reap_finished(std::list<Client>& clients) {
    clients.remove_if([](Client& client) {
        if (!client.finished) return false;
        client.thread.join();
        return true;
    });
}

}  // namespace svc::mgmt
