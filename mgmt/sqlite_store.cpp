// A single node's store, and a cluster node's local copy.
#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include <mutex>

#include "core/crc32c.h"
#include "core/error.h"
#include "core/file_descriptor.h"
#include "mgmt/store.h"

namespace svc::mgmt {
namespace {

// Of the table and of every record in it. A database with a membership record has the even number. Formats 1
// and 2 have the same table, and vdisk records without plans, which are converted as they are read.
// Formats 3 and 4 have no remote copy.
constexpr int single_format = 5;
constexpr int cluster_format = 6;

constexpr const char* damage_advice =
    "; move state_dir aside, and run recoversystem or let the node join its cluster again";

// SQLite checks its own structure, but would not notice a wrong digit in an extent's address.
uint32_t checksum(std::string_view record) { return crc32c(std::as_bytes(std::span(record))); }

// A copy that was restored may be readable by all. SQLite gives its side files the mode of this one.
void create_for_owner(const std::string& path) {
    const FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!file || ::fchmod(file.get(), 0600) != 0)
        throw Error("cannot use {}: {}; it must belong to the user that runs svcnode", path,
                    errno_text(errno));
}

class SqliteStore final : public Store {
public:
    SqliteStore(std::string path, bool clustered) : path_(std::move(path)) {
        create_for_owner(path_);
        sqlite3* database = nullptr;
        const int opened = sqlite3_open_v2(path_.c_str(), &database, SQLITE_OPEN_READWRITE, nullptr);
        database_.reset(database);
        check(opened);
        sqlite3_busy_timeout(database, 10'000);  // Someone may be looking, or taking a backup.
        const int version = std::stoi(query("PRAGMA user_version"));
        if (version > cluster_format)
            throw Error("{} has format {}, and this svcnode reads only up to {}; run the newer svcnode",
                        path_, version, cluster_format);
        const bool is_members = version != 0 && version % 2 == 0;
        if (is_members && !clustered)
            throw Error(
                "{} belongs to a node of a cluster, which would destroy data if it ran by itself; put "
                "cluster.etcd back in the configuration file, or give a new system an empty state_dir",
                path_);
        if (const std::string verdict = query("PRAGMA integrity_check(1)"); verdict != "ok")
            throw Error("{} is damaged ({}){}", path_, verdict, damage_advice);
        execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
        if (version == 0) create_table();
        if (version != 0 && version < single_format) set_format(is_members);
    }

    std::vector<std::string> load(std::string_view kind) override {
        std::vector<std::string> records;
        for (auto& [key, record] : load_by_key(kind)) records.push_back(std::move(record));
        return records;
    }

    std::map<uint64_t, std::string> load_by_key(std::string_view kind) override {
        const std::lock_guard lock(mutex_);
        const Statement select = prepare("SELECT record, checksum, key FROM records WHERE kind = ?1");
        bind(select, 1, kind);
        std::map<uint64_t, std::string> records;
        while (step(select)) {
            std::string record = text_of(select);
            if (checksum(record) != sqlite3_column_int64(select.get(), 1))
                throw Error("{} is damaged (a {} record fails its checksum){}", path_, kind, damage_advice);
            records.emplace(sqlite3_column_int64(select.get(), 2), std::move(record));
        }
        return records;
    }

    void commit(const std::vector<StoreChange>& changes) override {
        const std::lock_guard lock(mutex_);
        const Statement put = prepare("INSERT OR REPLACE INTO records VALUES (?1, ?2, ?3, ?4)");
        const Statement erase = prepare("DELETE FROM records WHERE kind = ?1 AND key = ?2");
        execute("BEGIN IMMEDIATE");
        try {
            for (const StoreChange& change : changes) {
                const Statement& statement = change.record ? put : erase;
                bind(statement, 1, change.kind);
                check(sqlite3_bind_int64(statement.get(), 2, static_cast<int64_t>(change.key)));
                if (change.record) {
                    bind(statement, 3, *change.record);
                    check(sqlite3_bind_int64(statement.get(), 4, checksum(*change.record)));
                }
                step(statement);
                if (change.kind == membership_kind) set_format(change.record.has_value());
            }
            execute("COMMIT");
        } catch (const Error&) {
            sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
            throw;
        }
    }

private:
    using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

    void set_format(bool is_members) {
        execute(fmt::format("PRAGMA user_version = {}", is_members ? cluster_format : single_format));
    }

    void create_table() {
        execute(fmt::format(R"sql(BEGIN;
            CREATE TABLE records (kind TEXT NOT NULL, key INTEGER NOT NULL, record TEXT NOT NULL,
                                  checksum INTEGER NOT NULL, PRIMARY KEY (kind, key));
            PRAGMA user_version = {};
            COMMIT)sql",
                            single_format));
    }

    void check(int result) const {
        if (result == SQLITE_OK || result == SQLITE_DONE) return;
        const bool damaged = result == SQLITE_CORRUPT || result == SQLITE_NOTADB;
        throw Error("cannot use {}: {}{}", path_, sqlite3_errmsg(database_.get()),
                    damaged ? damage_advice : "");
    }

    void execute(const std::string& sql) {
        check(sqlite3_exec(database_.get(), sql.c_str(), nullptr, nullptr, nullptr));
    }

    Statement prepare(const char* sql) {
        sqlite3_stmt* statement = nullptr;
        check(sqlite3_prepare_v2(database_.get(), sql, -1, &statement, nullptr));
        return {statement, sqlite3_finalize};
    }

    void bind(const Statement& statement, int position, std::string_view text) {
        check(sqlite3_bind_text64(statement.get(), position, text.data(), text.size(), SQLITE_STATIC,
                                  SQLITE_UTF8));
    }

    // True if that gave a row. Otherwise the statement is ready to run again.
    bool step(const Statement& statement) {
        if (sqlite3_step(statement.get()) == SQLITE_ROW) return true;
        check(sqlite3_reset(statement.get()));
        return false;
    }

    // The first column of the current row.
    static std::string text_of(const Statement& statement) {
        const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement.get(), 0));
        return text != nullptr ? text : "";
    }

    std::string query(const char* sql) {
        const Statement statement = prepare(sql);
        return step(statement) ? text_of(statement) : "";
    }

    const std::string path_;
    std::mutex mutex_;
    std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, sqlite3_close};
};

}  // namespace

extern const int record_format = cluster_format;

std::unique_ptr<Store> open_sqlite_store(const std::string& path, bool clustered) {
    return std::make_unique<SqliteStore>(path, clustered);
}

}  // namespace svc::mgmt
