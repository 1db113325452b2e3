#include "mgmt/health/support_bundle.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/utsname.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "mgmt/command.h"
#include "mgmt/control_socket.h"
#include "mgmt/health/verdict.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

constexpr unsigned bundle_patience_seconds = 60;

class Tarball {
public:
    // Only its owner may read it, as it has the names of hosts and their addresses.
    Tarball(std::string path, std::string folder)
        : path_(std::move(path)),
          folder_(std::move(folder)),
          file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) {
        if (!file_)
            throw Error("cannot create {}: {}; name a new file in a folder that you may write to", path_,
                        errno_text(errno));
    }
    ~Tarball() {
        if (!is_whole_) ::unlink(path_.c_str());
    }

    void begin() {
        check(archive_write_set_format_pax_restricted(writer_.get()));
        check(archive_write_add_filter_gzip(writer_.get()));
        check(archive_write_open_fd(writer_.get(), file_.get()));
    }

    void add(const std::string& name, const std::string& contents) {
        const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                                  archive_entry_free);
        archive_entry_set_pathname(entry.get(), (folder_ + "/" + name).c_str());
        archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
        archive_entry_set_size(entry.get(), static_cast<int64_t>(contents.size()));
        archive_entry_set_mtime(entry.get(), std::time(nullptr), 0);
        check(archive_write_header(writer_.get(), entry.get()));
        check(archive_write_data(writer_.get(), contents.data(), contents.size()));
    }

    void end() {
        check(archive_write_close(writer_.get()));
        is_whole_ = true;
    }

private:
    void check(int64_t result) const {
        if (result < 0) throw Error("cannot write {}: {}", path_, errno_text(archive_errno(writer_.get())));
    }

    const std::string path_;
    const std::string folder_;
    const FileDescriptor file_;
    const std::unique_ptr<::archive, decltype(&archive_write_free)> writer_{archive_write_new(),
                                                                            archive_write_free};
    bool is_whole_ = false;
};

// SVC's clients expect some listings to show these, to those who may see them.
void withhold_secrets(nlohmann::ordered_json& json) {
    if (!json.is_structured()) return;
    for (const auto& field : json.items()) {
        if (field.key().find("secret") != std::string::npos && field.value() != "")
            field.value() = "(withheld)";
        withhold_secrets(field.value());
    }
}

bool needs_no_words(const Command& command) {
    return (command.operand.name.empty() || command.operand.need == Need::optional) &&
           std::ranges::count(command.options, Need::required, &Option::need) == 0;
}

class Bundler {
public:
    Bundler(const std::string& socket_path, Tarball& tarball)
        : socket_path_(socket_path), tarball_(tarball) {}

    // What is refused leaves its reason, since a bundle is most needed when something is broken.
    std::optional<std::string> ask(const std::string& file, const std::vector<std::string>& words) {
        Answer answer = ask_node(socket_path_, words, bundle_patience_seconds);
        if (!answer.refused) return std::move(answer.text);
        tarball_.add(file + ".error", answer.text + "\n");
        return std::nullopt;
    }

    void add_text(const std::string& file, const std::vector<std::string>& words) {
        if (const auto text = ask(file, words)) tarball_.add(file, *text);
    }

    void add_health() {
        const auto json = ask("health.json", {"health", "-json"});
        if (!json) return;
        tarball_.add("health.json", *json);
        tarball_.add("health.txt", health_verdict(*json).text);
    }

    nlohmann::ordered_json add_listing(const std::string& name, std::vector<std::string> words) {
        const std::string file = fmt::format("listings/{}.json", name);
        words.insert(words.begin() + 1, {"-json", "-bytes"});
        const auto text = ask(file, words);
        if (!text) return {};
        auto rows = nlohmann::ordered_json::parse(*text);
        withhold_secrets(rows);
        tarball_.add(file, rows.dump(1) + "\n");
        return rows;
    }

    void add_listings(const Command& command) {
        const std::string name(command.name);
        std::vector<std::string> words{name};
        // Or each would take a second.
        if (std::ranges::count(command.options, "total", &Option::name) > 0) words.emplace_back("-total");
        const nlohmann::ordered_json rows = add_listing(name, words);
        // Only their detailed views say why they are not online.
        if (name != "lsnode" && name != "lsmdisk") return;
        for (const auto& row : rows) {
            const std::string id = row.at("id");
            if (name == "lsnode" || row.at("status") != "online") add_listing(name + "-" + id, {name, id});
        }
    }

private:
    const std::string& socket_path_;
    Tarball& tarball_;
};

std::string local_versions() {
    utsname kernel{};
    ::uname(&kernel);
    return fmt::format("svcctl {}\n{} {} {} {}\n", SVC_VERSION, kernel.sysname, kernel.release,
                       kernel.version, kernel.machine);
}

}  // namespace

std::string save_support_bundle(const std::string& socket_path, const Arguments& arguments) {
    const std::string folder = "svcnode-support-" + timestamp_text(std::time(nullptr));
    const std::string path = arguments.operand().value_or(folder + ".tar.gz");
    Tarball tarball(path, folder);
    tarball.begin();
    Bundler bundler(socket_path, tarball);
    // First, before the other questions crowd out what happened.
    bundler.add_text("log.txt", {"showlog"});
    bundler.add_health();
    tarball.add("versions.txt", local_versions());
    bundler.add_text("settings.txt", {"showsettings"});
    bundler.add_text("metrics.txt", {"metrics"});
    for (const Subject& subject : command_table())
        for (const Command& command : subject.commands)
            if (command.is_listing() && needs_no_words(command)) bundler.add_listings(command);
    tarball.end();
    return render(Reply::message(fmt::format("Saved {}", path)), arguments.format());
}

}  // namespace svc::mgmt
