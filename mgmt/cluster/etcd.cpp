#include "mgmt/cluster/etcd.h"

#include <httplib.h>
#include <openssl/evp.h>

#include <nlohmann/json.hpp>
#include <thread>

namespace svc::cluster {
namespace {

using Json = nlohmann::json;
using namespace std::chrono_literals;

constexpr Patience first_try = 1s;  // If there are other endpoints to try. It doubles with each round.
constexpr Patience between_rounds = 50ms;
constexpr Patience longest_quiet_watch = 60s;
constexpr size_t max_idle_connections = 4;

// gRPC's.
enum Code : uint8_t {
    ok = 0,
    cancelled = 1,
    unknown = 2,
    late = 4,
    not_found = 5,
    out_of_range = 11,
    internal = 13,
    unavailable = 14
};

std::string to_base64(const std::string& bytes) {
    std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
    EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                    reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
    text.pop_back();
    return text;
}

// The gateway leaves out fields that are empty or 0, and writes numbers as text.
const Json& field(const Json& object, const char* name) {
    static const Json none;
    const auto found = object.find(name);
    return found == object.end() ? none : *found;
}

std::string_view text_in(const Json& object, const char* name) {
    const Json& value = field(object, name);
    return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

uint64_t number_in(const Json& object, const char* name) {
    const Json& value = field(object, name);
    return value.is_number() ? value.get<uint64_t>() : mgmt::parse_number(text_in(object, name)).value_or(0);
}

std::string bytes_in(const Json& object, const char* name) {
    const std::string_view text = text_in(object, name);
    if (text.empty()) return {};
    std::string bytes(text.size(), '\0');
    const int length =
        EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                        reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
    if (length < 3) throw Error("etcd's answer is garbled");
    bytes.resize(length - (text.ends_with("==")  ? 2
                           : text.ends_with('=') ? 1
                                                 : 0));  // OpenSSL counts the padding.
    return bytes;
}

Json to_request(const Condition& condition) {
    Json json{{"key", to_base64(condition.key)},
              {"result", condition.type == Condition::Type::exists ? "GREATER" : "EQUAL"}};
    if (condition.type == Condition::Type::value) {
        json["target"] = "VALUE";
        json["value"] = to_base64(condition.value);
    } else {
        json["target"] = "MOD";
        json["mod_revision"] = std::to_string(condition.revision);
    }
    return json;
}

Json to_request(const Operation& operation) {
    Json json{{"key", to_base64(operation.key)}};
    if (!operation.end.empty()) json["range_end"] = to_base64(operation.end);
    if (!operation.value.empty()) json["value"] = to_base64(operation.value);
    if (operation.lease != 0) json["lease"] = std::to_string(operation.lease);
    if (operation.limit != 0) json["limit"] = std::to_string(operation.limit);
    if (operation.keys_only) json["keys_only"] = true;
    constexpr std::array names{"request_range", "request_put", "request_delete_range"};
    return {{names.at(static_cast<size_t>(operation.type)), std::move(json)}};
}

template <class T>
Json to_requests(const std::vector<T>& items) {
    Json list = Json::array();
    for (const T& item : items) list.push_back(to_request(item));
    return list;
}

std::string body_with(const char* name, uint64_t number) {
    return Json{{name, std::to_string(number)}}.dump();
}

void check_readable(const std::string& path, const char* key) {
    if (!path.empty() && ::access(path.c_str(), R_OK) != 0)
        throw Error("cannot read {}, which cluster.{} names: {}", path, key, errno_text(errno));
}

}  // namespace

// To one endpoint. It connects when it has to.
class Connection {
public:
    struct Result {
        bool sent = false;
        int status = 0;
        std::string failure;
    };

    Connection(const std::string& url, const mgmt::EtcdSettings& settings) {
        const size_t start = url.find("://") + 3;
        const size_t colon = url.rfind(':');
        const size_t bracket = url[start] == '[' ? 1 : 0;
        const std::string host = url.substr(start + bracket, colon - start - 2 * bracket);
        const int port = std::stoi(url.substr(colon + 1));
        if (url.starts_with("https"))
            use_tls(host, port, settings);
        else
            client_ = std::make_unique<httplib::ClientImpl>(host, port);
        client_->set_keep_alive(true);
        client_->set_tcp_nodelay(true);
        // A node re-executes itself.
        client_->set_socket_options([](int socket) { ::fcntl(socket, F_SETFD, FD_CLOEXEC); });
    }

    Result post(const char* path, const std::string& body, Patience to_connect, Patience to_answer,
                const std::function<bool(std::string_view)>& receive) {
        client_->set_connection_timeout(to_connect);
        client_->set_write_timeout(to_answer);
        client_->set_read_timeout(to_answer);
        httplib::Request request;
        request.method = "POST";
        request.path = path;
        request.body = body;
        request.set_header("Content-Type", "application/json");
        // A member that is cut off then says so at once, and ends its watches.
        request.set_header("Grpc-Metadata-hasleader", "true");
        request.content_receiver = [&receive](const char* data, size_t length, uint64_t, uint64_t) {
            return receive({data, length});
        };
        httplib::Response response;
        auto error = httplib::Error::Success;
        client_->send(request, response, error);
        return result_of(error, response.status);
    }

    // For any thread.
    void interrupt() { client_->stop(); }

private:
    void use_tls(const std::string& host, int port, const mgmt::EtcdSettings& settings) {
        check_readable(settings.ca_file, "etcd_ca");
        check_readable(settings.cert_file, "etcd_cert");
        check_readable(settings.key_file, "etcd_key");
        auto client = std::make_unique<httplib::SSLClient>(host, port);
        SSL_CTX* context = client->ssl_context();
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
        // Or OpenSSL would ask the terminal for a key's passphrase.
        SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
        if (!settings.cert_file.empty() &&
            (SSL_CTX_use_certificate_chain_file(context, settings.cert_file.c_str()) != 1 ||
             SSL_CTX_use_PrivateKey_file(context, settings.key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
             SSL_CTX_check_private_key(context) != 1))
            throw Error("{} and {} must be a certificate and its key, in PEM and without a passphrase",
                        settings.cert_file, settings.key_file);
        if (!settings.ca_file.empty()) {
            if (SSL_CTX_load_verify_locations(context, settings.ca_file.c_str(), nullptr) != 1)
                throw Error("{}, which cluster.etcd_ca names, must hold certificates in PEM",
                            settings.ca_file);
            client->set_ca_cert_path(settings.ca_file);
        }
        client->enable_server_certificate_verification(true);
        client_ = std::move(client);
        tls_ = true;
    }

    Result result_of(httplib::Error error, int status) const {
        switch (error) {
            case httplib::Error::Connection:
            case httplib::Error::ConnectionTimeout: return {false, 0, "cannot connect"};
            case httplib::Error::SSLLoadingCerts:
            case httplib::Error::SSLConnection:
                return {false, 0, "no TLS handshake; check https://, cluster.etcd_cert and cluster.etcd_key"};
            case httplib::Error::SSLServerVerification:
                return {false, 0, "its certificate is not for that address, or not from cluster.etcd_ca"};
            default:
                return {true, status, tls_ ? "no answer; it may not accept cluster.etcd_cert" : "no answer"};
        }
    }

    std::unique_ptr<httplib::ClientImpl> client_;
    bool tls_ = false;
};

struct Etcd::Reply {
    // Of a stream too, whose one message is wrapped.
    explicit Reply(const std::string& text) : json(Json::parse(text, nullptr, false)) {
        if (json.contains("result")) json = Json(json["result"]);
        const bool streamed = field(json, "error").is_object();
        const Json& error = streamed ? json["error"] : json;
        message = text_in(error, "message");
        if (!json.contains("header"))
            code = std::max<uint64_t>(number_in(error, streamed ? "grpc_code" : "code"), cancelled);
    }

    // Another endpoint or another moment may do better.
    bool is_transient() const {
        return code == cancelled || code == unknown || code == late || code == internal ||
               code == unavailable;
    }

    const Json& checked(uint64_t harmless = ok) const {
        if (code == ok || code == harmless) return json;
        const bool full = message.find("space exceeded") != std::string::npos;
        const std::string text =
            fmt::format("etcd refuses ({}){}", message,
                        full ? "; compact and defragment it, then run etcdctl alarm disarm" : "");
        if (repeated) throw Unanswered("{}", text);
        throw Error("{}", text);
    }

    Json json;
    uint64_t code = ok;
    std::string message;
    bool repeated = false;
};

std::string end_of(std::string prefix) {
    ++prefix.back();
    return prefix;
}

const KeyValue* Outcome::find(const std::string& key) const {
    const auto entry =
        std::find_if(found.begin(), found.end(), [&key](const KeyValue& each) { return each.key == key; });
    return entry == found.end() ? nullptr : &*entry;
}

Etcd::Etcd(Endpoints& endpoints) : endpoints_(endpoints), idle_(endpoints.settings.endpoints.size()) {
    std::signal(SIGPIPE, SIG_IGN);  // httplib writes without MSG_NOSIGNAL.
    for (size_t endpoint = 0; endpoint < idle_.size(); ++endpoint)
        put_back(take_connection(endpoint), endpoint, true);
}

Etcd::~Etcd() = default;

std::shared_ptr<Connection> Etcd::take_connection(size_t endpoint) {
    const std::lock_guard lock(mutex_);
    auto& idle = idle_[endpoint];
    if (idle.empty())
        idle.push_back(
            std::make_shared<Connection>(endpoints_.settings.endpoints[endpoint], endpoints_.settings));
    std::shared_ptr<Connection> connection = std::move(idle.back());
    idle.pop_back();
    busy_.insert(connection);
    return connection;
}

void Etcd::put_back(const std::shared_ptr<Connection>& connection, size_t endpoint, bool is_sound) {
    const std::lock_guard lock(mutex_);
    busy_.erase(connection);
    if (is_sound && idle_[endpoint].size() < max_idle_connections) idle_[endpoint].push_back(connection);
}

void Etcd::close() {
    closed_ = true;
    std::unique_lock lock(mutex_);
    const auto busy = busy_;
    lock.unlock();
    for (const auto& connection : busy) connection->interrupt();
}

Etcd::Reply Etcd::call(const char* path, const std::string& body, Deadline deadline) {
    const std::vector<std::string>& urls = endpoints_.settings.endpoints;
    std::vector<std::string> failures(urls.size());
    bool sent = false;
    const auto goes_on = [&] { return !closed_ && !has_passed(deadline); };
    for (Patience limit = urls.size() > 1 ? first_try : 1h; goes_on();
         limit = std::min<Patience>(2 * limit, 1h)) {
        bool any_listens = false;
        const size_t first = endpoints_.preferred;
        for (size_t step = 0; step < urls.size() && goes_on(); ++step) {
            size_t endpoint = (first + step) % urls.size();
            const auto left = std::chrono::ceil<Patience>(deadline - std::chrono::steady_clock::now());
            const Patience patience = std::clamp<Patience>(left, 1ms, limit);
            const std::shared_ptr<Connection> connection = take_connection(endpoint);
            std::string text;
            const auto result =
                connection->post(path, body, patience, patience, [&text](std::string_view data) {
                    text += data;
                    return true;
                });
            // Whatever httplib says: etcd's errors end in an HTTP trailer, which it takes for a broken
            // answer.
            Reply reply(text);
            reply.repeated = sent;
            put_back(connection, endpoint, !reply.is_transient());
            if (!reply.is_transient()) return reply;
            const bool foreign = reply.message.empty() && result.status >= 300 && result.status < 500;
            failures[endpoint] = fmt::format(
                "{}: {}", urls[endpoint],
                foreign
                    ? "not etcd's JSON gateway; check the port, https://, and etcd's --enable-grpc-gateway"
                : reply.message.empty() ? result.failure
                                        : reply.message);
            any_listens |= result.sent && !foreign;
            sent |= any_listens;
            endpoints_.preferred.compare_exchange_strong(endpoint, (endpoint + 1) % urls.size());
        }
        if (!any_listens) break;
        std::this_thread::sleep_for(between_rounds);
    }
    std::erase(failures, "");
    const std::string why = closed_            ? "the node is stopping"
                            : failures.empty() ? "out of time"
                                               : mgmt::joined(failures, "; ");
    if (sent) throw Unanswered("etcd does not answer ({})", why);
    throw Unreachable("etcd does not answer ({})", why);
}

Outcome Etcd::run(const Txn& txn, Deadline deadline) {
    Json request;
    request["compare"] = to_requests(txn.conditions);
    request["success"] = to_requests(txn.then);
    request["failure"] = to_requests(txn.otherwise);
    const Reply reply = call("/v3/kv/txn", request.dump(), deadline);
    const Json& json = reply.checked();

    Outcome outcome{.succeeded = field(json, "succeeded") == true, .repeated = reply.repeated};
    outcome.revision = number_in(field(json, "header"), "revision");
    outcome.etcd_id = number_in(field(json, "header"), "cluster_id");
    for (const Json& response : field(json, "responses")) {
        const Json& range = field(response, "response_range");
        outcome.more |= field(range, "more") == true;
        for (const Json& entry : field(range, "kvs"))
            outcome.found.push_back({bytes_in(entry, "key"), bytes_in(entry, "value"),
                                     number_in(entry, "create_revision"), number_in(entry, "mod_revision"),
                                     number_in(entry, "lease")});
    }
    return outcome;
}

Etcd::Lease Etcd::grant(std::chrono::seconds term) {
    const Reply reply = call("/v3/lease/grant", body_with("TTL", term.count()), after(usual_patience));
    return {number_in(reply.checked(), "ID"), std::chrono::seconds(number_in(reply.json, "TTL"))};
}

bool Etcd::renew(uint64_t lease) {
    return number_in(call("/v3/lease/keepalive", body_with("ID", lease), after(2s)).checked(), "TTL") > 0;
}

void Etcd::revoke(uint64_t lease, Deadline deadline) {
    call("/v3/lease/revoke", body_with("ID", lease), deadline).checked(not_found);
}

void Etcd::compact(uint64_t revision) {
    call("/v3/kv/compaction", body_with("revision", revision), after(usual_patience)).checked(out_of_range);
}

void Etcd::watch(const std::string& prefix, const std::function<void()>& on_news) {
    const size_t endpoint = endpoints_.preferred;
    const std::shared_ptr<Connection> connection = take_connection(endpoint);
    {
        const std::lock_guard lock(mutex_);
        watching_ = connection;
        watched_endpoint_ = endpoint;
    }
    Json request;
    request["create_request"] = {{"key", to_base64(prefix)}, {"range_end", to_base64(end_of(prefix))}};
    connection->post("/v3/watch", request.dump(), first_try, longest_quiet_watch, [&](std::string_view) {
        on_news();
        return !closed_;
    });
    put_back(connection, endpoint, false);
}

void Etcd::check_watch() {
    std::unique_lock lock(mutex_);
    const auto connection = watched_endpoint_ != endpoints_.preferred ? watching_ : nullptr;
    lock.unlock();
    if (connection) connection->interrupt();
}

}  // namespace svc::cluster
