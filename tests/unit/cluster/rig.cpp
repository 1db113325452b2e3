#include "tests/unit/cluster/rig.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <list>

#include "core/assert.h"
#include "core/random.h"

namespace svc::cluster {
namespace {

namespace fs = std::filesystem;

SocketAddress loopback(uint16_t port) { return SocketAddress::parse("127.0.0.1:1").with_port(port); }
std::string url_of(uint16_t port) { return "http://" + loopback(port).text(); }

// Below the ephemeral range, so that no outgoing connection takes the port during a restart.
FileDescriptor bound_socket() {
    while (true) {
        FileDescriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
        const SocketAddress address = loopback(10'000 + SystemRandom().next() % 22'000);
        if (::bind(socket.get(), address.get(), address.size()) == 0) return socket;
    }
}

uint16_t port_of(const FileDescriptor& socket) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin_port);
}

std::string make_scratch() {
    std::string path = "/dev/shm/svcnode-test-XXXXXX";
    ASSERT(mkdtemp(path.data()) != nullptr);
    return path;
}

pid_t spawn(std::vector<std::string> words) {
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    const pid_t child = ::fork();
    if (child != 0) return child;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const int output : {1, 2}) ::dup2(::open("/dev/null", O_WRONLY | O_CLOEXEC), output);
    ::execvp(arguments[0], arguments.data());
    ::_exit(127);
}

template <class Result, class Start>
Result awaited(Start start) {
    const auto promise = std::make_shared<std::promise<Result>>();
    start([promise](Result result) { promise->set_value(std::move(result)); });
    return promise->get_future().get();
}

}  // namespace

void eventually(const std::function<bool()>& condition) {
    for (const Deadline deadline = after(long_enough); !condition(); std::this_thread::sleep_for(Patience(2)))
        if (has_passed(deadline)) throw Error("waited in vain");
}

TestEtcd::TestEtcd() : directory(make_scratch()), port(port_of(bound_socket())), endpoints({{url_of(port)}}) {
    start();
}

TestEtcd::~TestEtcd() {
    stop();
    fs::remove_all(directory);
}

void TestEtcd::start() {
    process_ = spawn(
        {"etcd", "--data-dir=" + directory + "/etcd", "--heartbeat-interval=10", "--election-timeout=100",
         "--listen-client-urls=" + url_of(port), "--advertise-client-urls=" + url_of(port),
         "--listen-peer-urls=" + url_of(port_of(bound_socket())),
         "--initial-advertise-peer-urls=" + url_of(port), "--initial-cluster=default=" + url_of(port)});
    eventually([this] {
        try {
            return run({.then = {Operation::get("/")}}).succeeded;
        } catch (const Unreachable&) {
            return false;
        }
    });
}

void TestEtcd::stop() {
    if (process_ == 0) return;
    ::kill(process_, SIGKILL);
    ::waitpid(std::exchange(process_, 0), nullptr, 0);
}

void TestEtcd::wipe() {
    stop();
    fs::remove_all(directory + "/etcd");
    start();
}

// A copy of its files keeps etcd's own ID, so it is the hardest backup to tell from the original.
void TestEtcd::back_up() {
    stop();
    ::waitpid(spawn({"cp", "-a", directory + "/etcd", directory + "/backup"}), nullptr, 0);
    start();
}

void TestEtcd::restore() {
    stop();
    fs::remove_all(directory + "/etcd");
    fs::rename(directory + "/backup", directory + "/etcd");
    start();
}

size_t TestEtcd::bytes_under(const std::string& prefix) {
    size_t bytes = 0;
    for (const KeyValue& entry : run({.then = {Operation::get(prefix, end_of(prefix))}}).found)
        bytes += entry.key.size() + entry.value.size();
    return bytes;
}

bool TestEtcd::has_all_history() const {
    int status = 0;
    ::waitpid(spawn({"etcdctl", "--endpoints=" + url_of(port), "get", "--rev=2", "/"}), &status, 0);
    return status == 0;
}

Relay::Relay(uint16_t target) : listener_(bound_socket()) {
    ::listen(listener_.get(), 64);
    thread_ = std::jthread([this, target](const std::stop_token& stop) { serve(stop, target); });
}

std::string Relay::url() const { return url_of(port_of(listener_)); }

void Relay::serve(const std::stop_token& stop, uint16_t target) {
    struct Pair {
        std::array<FileDescriptor, 2> ends;  // The node's, and etcd's.
        bool doomed = false;
    };
    const auto pass_on = [this](Pair& pair, size_t from) {
        std::array<char, 65536> buffer{};
        const ssize_t count = ::recv(pair.ends[from].get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
        if (count <= 0) return count < 0 && errno == EAGAIN;
        if (from == 1 && pair.doomed) return false;
        const std::string_view data(buffer.data(), count);
        if (data.find("request_put") != data.npos && data.find("request_delete_range") != data.npos)
            pair.doomed = loses_an_answer.exchange(false);
        return silent || ::send(pair.ends[1 - from].get(), data.data(), data.size(), MSG_NOSIGNAL) == count;
    };
    std::list<Pair> pairs;
    while (!stop.stop_requested()) {
        std::vector<pollfd> sockets{{listener_.get(), POLLIN}};
        for (const Pair& pair : pairs)
            for (const FileDescriptor& end : pair.ends) sockets.push_back({end.get(), POLLIN});
        ::poll(sockets.data(), sockets.size(), 20);
        pairs.remove_if([&](Pair& pair) { return !pass_on(pair, 0) || !pass_on(pair, 1); });
        if (sockets[0].revents == 0) continue;
        auto& ends = pairs.emplace_back().ends;
        ends[0].reset(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        ends[1].reset(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
        if (::connect(ends[1].get(), loopback(target).get(), loopback(target).size()) != 0) pairs.pop_back();
    }
}

TestNode::TestNode(const TestEtcd& etcd, const std::string& name, uint32_t io_group) {
    settings = {.name = name, .system_name = "lab", .etcd = etcd.endpoints.settings, .io_group = io_group};
    settings.state_dir = fmt::format("{}/{}", etcd.directory, SystemRandom().next());
    settings.fabric_advertise = loopback(7470);
    fs::create_directory(settings.state_dir);
    options.kinds = {"thing"};
    options.seed = [] { return Seed{SystemRandom().next()}; };
    options.cache_id = [] { return 77; };
}

TestNode& TestNode::start() {
    stop();
    expulsion_.clear();
    store = mgmt::open_sqlite_store(settings.state_dir + "/config.db", true);
    cluster = std::make_unique<Cluster>(settings, *store, options);
    things_ = store->load_by_key("thing");
    arbiter_ = &cluster->arbiter([](const std::function<void()>& work) { work(); });
    cluster->start({{}, on_question, [this](const std::string& reason) {
                        const std::lock_guard lock(mutex_);
                        expulsion_ = reason;
                    }});
    return *this;
}

void TestNode::stop() {
    cluster.reset();
    store.reset();
}

void TestNode::store_alone(const Changes& changes) {
    mgmt::open_sqlite_store(settings.state_dir + "/config.db")->commit(changes);
    options.has_objects = true;
}

void TestNode::create_file(const std::string& name) const {
    std::ofstream(settings.state_dir + "/" + name).flush();
}

void TestNode::apply(const Changes& changes) {
    for (const mgmt::StoreChange& change : changes) {
        things_.erase(change.key);
        if (change.record) things_[change.key] = *change.record;
    }
}

void TestNode::take_update() {
    if (const auto update = cluster->take_update()) apply(update->changes);
}

uint64_t TestNode::commit(const Changes& changes) {
    const CommandLock lock = cluster->lock(long_enough);
    take_update();
    const uint64_t sequence = cluster->commit(lock, changes);
    apply(changes);
    return sequence;
}

TestNode::Things TestNode::things() {
    take_update();
    if (things_ != store->load_by_key("thing")) throw Error("the store differs from the updates");
    return things_;
}

std::optional<group::View> TestNode::read() {
    return awaited<std::optional<group::View>>([this](auto done) { arbiter_->read(done); });
}

bool TestNode::propose(uint64_t revision, const group::Record& record, const group::States& changes) {
    return awaited<bool>([&](auto done) { arbiter_->propose(revision, record, changes, done); });
}

std::optional<group::States> TestNode::read_states() {
    return awaited<std::optional<group::States>>([this](auto done) { arbiter_->read_states(done); });
}

std::string TestNode::expulsion() const {
    const std::lock_guard lock(mutex_);
    return expulsion_;
}

}  // namespace svc::cluster
