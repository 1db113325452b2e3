#include "mgmt/control_socket.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <optional>

#include "core/endian.h"
#include "core/error.h"
#include "core/log.h"
#include "mgmt/client_threads.h"

namespace svc::mgmt {
namespace {

constexpr uint32_t protocol_version = 1;
constexpr uint32_t max_request_bytes = 1 << 20;
constexpr size_t max_clients = 256;
constexpr timeval client_patience{.tv_sec = 30};

// The length keeps a command line that was cut short from being run.
struct FrameHeader {
    Le32 version;
    Le32 refused;
    Le32 length;  // Of what follows: words that each end in NUL, or the answer's text, then NUL and its work.
};
static_assert(sizeof(FrameHeader) == 12);

void set_patience(int socket, timeval patience) {
    for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO})
        ::setsockopt(socket, SOL_SOCKET, direction, &patience, sizeof patience);
}

bool send_all(int socket, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t sent = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR) continue;
        if (sent < 0) return false;
        bytes.remove_prefix(static_cast<size_t>(sent));
    }
    return true;
}

bool receive_all(int socket, char* bytes, size_t count) {
    while (count > 0) {
        const ssize_t received = ::recv(socket, bytes, count, 0);
        if (received < 0 && errno == EINTR) continue;
        if (received <= 0) return false;
        bytes += received;
        count -= static_cast<size_t>(received);
    }
    return true;
}

void send_frame(int socket, const Answer& frame) {
    FrameHeader header{};
    header.version.set(protocol_version);
    header.refused.set(frame.refused ? 1 : 0);
    header.length.set(static_cast<uint32_t>(frame.text.size()));
    if (send_all(socket, {reinterpret_cast<const char*>(&header), sizeof header}))
        send_all(socket, frame.text);
}

// Nothing if the peer went away.
std::optional<Answer> receive_frame(int socket, uint32_t max_bytes) {
    FrameHeader header{};
    if (!receive_all(socket, reinterpret_cast<char*>(&header), sizeof header)) return std::nullopt;
    if (header.version.get() != protocol_version)
        throw Error("the control protocols differ; use the svcctl that came with this svcnode");
    if (header.length.get() > max_bytes) throw Error("a command line may have at most {} bytes", max_bytes);
    Answer frame{header.refused.get() != 0, std::string(header.length.get(), '\0')};
    if (!receive_all(socket, frame.text.data(), frame.text.size())) return std::nullopt;
    return frame;
}

// Calls bind or connect. An address holds only 107 bytes of path, so a longer one goes by way of /proc.
bool attach(int (*call)(int, const sockaddr*, socklen_t), int socket, std::string path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    FileDescriptor directory;
    if (const size_t slash = path.rfind('/');
        path.size() >= sizeof address.sun_path && slash != std::string::npos) {
        directory.reset(::open(path.substr(0, slash + 1).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
        if (!directory) return false;
        path = fmt::format("/proc/self/fd/{}{}", directory.get(), path.substr(slash));
    }
    if (path.size() >= sizeof address.sun_path) {
        errno = ENAMETOOLONG;
        return false;
    }
    path.copy(address.sun_path, path.size());
    return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

std::vector<std::string> words_of(std::string_view request) {
    std::vector<std::string> words;
    for (size_t end = 0; (end = request.find('\0')) != std::string_view::npos; request.remove_prefix(end + 1))
        words.emplace_back(request.substr(0, end));
    return words;
}

Caller caller_at(int socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        throw Error("cannot tell who is calling: {}", errno_text(errno));
    passwd account{};
    passwd* found = nullptr;
    std::array<char, 4096> strings{};
    ::getpwuid_r(peer.uid, &account, strings.data(), strings.size(), &found);
    return {.name = found != nullptr ? found->pw_name : std::to_string(peer.uid)};
}

Answer packed(Answer answer) {
    if (!answer.work.empty()) answer.text += '\0' + answer.work;
    return answer;
}

Answer unpacked(Answer frame) {
    const size_t end = frame.text.find('\0');
    if (end == std::string::npos) return frame;
    return {frame.refused, frame.text.substr(0, end), frame.text.substr(end + 1)};
}

}  // namespace

Answer ask_node(const std::string& socket_path, const std::vector<std::string>& words,
                unsigned patience_seconds) {
    const FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    set_patience(socket.get(), {.tv_sec = patience_seconds});
    if (!attach(::connect, socket.get(), socket_path)) {
        const int cause = errno;
        throw Error("cannot reach a node at {}: {}; {}", socket_path, errno_text(cause),
                    cause == EACCES ? "run svcctl with sudo, or as the user that runs svcnode"
                                    : "start svcnode, or name its STATE_DIR/control.sock with --socket or "
                                      "SVCCTL_SOCKET");
    }
    Answer request;
    for (const std::string& word : words) request.text += word + '\0';
    send_frame(socket.get(), request);
    errno = 0;
    if (auto frame = receive_frame(socket.get(), UINT32_MAX)) return unpacked(std::move(*frame));
    if (errno == EAGAIN)
        throw Error("the node at {} has not answered in {} s; see whether svcnode is frozen", socket_path,
                    patience_seconds);
    throw Error("the node stopped before it answered; once it is back, see whether the command took effect");
}

ControlServer::ControlServer(std::string path, Handler handler)
    : path_(std::move(path)),
      handler_(std::move(handler)),
      listener_(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    ::unlink(path_.c_str());
    // Nobody can connect before `listen`, so the mode is right in time.
    if (!attach(::bind, listener_.get(), path_) || ::chmod(path_.c_str(), 0600) != 0 ||
        ::listen(listener_.get(), SOMAXCONN) != 0)
        throw Error("cannot listen on {}: {}", path_, errno_text(errno));
    acceptor_ = std::thread([this] { accept_clients(); });
}

ControlServer::~ControlServer() {
    ::unlink(path_.c_str());
    stopping_ = true;
    ::shutdown(listener_.get(), SHUT_RDWR);
    acceptor_.join();
    for (Client& client : clients_) ::shutdown(client.socket.get(), SHUT_RD);
    for (Client& client : clients_) client.thread.join();
}

void ControlServer::accept_clients() {
    while (!stopping_) {
        FileDescriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        reap_finished(clients_);
        if (!socket) {
            if (!stopping_) ::usleep(50'000);  // Out of descriptors: the client waits in the backlog.
            continue;
        }
        if (clients_.size() >= max_clients) {
            send_frame(socket.get(),
                       {true, fmt::format("the node has {} clients already; try again", max_clients)});
            continue;
        }
        set_patience(socket.get(), client_patience);
        clients_.emplace_back().socket = std::move(socket);
        serve_newest(clients_, "a control connection", [this](Client& client) { serve(client); });
    }
}

void ControlServer::serve(Client& client) {
    const int socket = client.socket.get();
    try {
        if (const auto request = receive_frame(socket, max_request_bytes))
            send_frame(socket, packed(handler_(words_of(request->text), caller_at(socket))));
    } catch (const Error& error) {
        send_frame(socket, {true, error.what()});
    }
    ::shutdown(socket, SHUT_RDWR);
}

}  // namespace svc::mgmt
