// A LUN of an iSCSI array, through libiscsi on the reactor. Each login is a new initiator port, and libiscsi
// never reconnects by itself: it would send old writes again behind the back of the fence.
#pragma once

#include <array>
#include <list>
#include <optional>

#include "core/reactor.h"
#include "drivers/backend/iscsi_url.h"
#include "drivers/backend/scsi_path.h"
#include "drivers/backend/workers.h"

struct iscsi_context;

namespace svc::backend {

class IscsiPath final : public ScsiPath {
public:
    IscsiPath(Reactor& reactor, Workers& workers, const Timeouts& timeouts, IscsiUrl url,
              std::string initiator);

    Task<Outcome> open() override;
    void close() override { drop("the connection was closed"); }
    Task<Outcome> check() override;
    Task<Outcome> claim() override;
    Task<Outcome> reset() override;
    Task<Outcome> abort_own() override;
    std::vector<std::string> links() const override { return {url_.portal()}; }
    void submit(Command& command) override;

private:
    void execute(ScsiRequest& request) override;
    static void on_response(iscsi_context* context, int status, void* task, void* request);

    Task<Outcome> log_in(std::string portal);
    void configure();
    // Runs one exchange that is not a SCSI command. `start` is handed libiscsi's callback and its argument.
    template <class Start>
    Task<Outcome> exchange(Nanos limit, Start start);
    Task<Outcome> manage_tasks(int function, Nanos repeat_after);
    static void on_managed(iscsi_context* context, int status, void* response, void* management);
    void schedule_flush();
    void service(uint32_t events);
    void drop(const char* why);
    Outcome lost() const { return {Severity::lost, error_.data()}; }

    Reactor& reactor_;
    Workers& workers_;
    const IscsiUrl url_;
    const std::string initiator_;
    iscsi_context* context_ = nullptr;
    std::optional<Watch> watch_;
    WaitEntry flush_entry_;
    List<ScsiRequest> in_flight_;
    bool broken_ = false;
    bool carried_data_ = false;  // Since the last `check`.
    std::array<char, 200> error_{};

    struct Exchange {
        WaitEntry entry;
        Callback resume;
        int status = 0;
    } exchange_;

    // A task management function, which may be sent more than once. It stays until each has been answered or
    // the login ends, so that a late answer cannot be taken for that of a later one.
    struct Management {
        explicit Management(Shard& shard) : answered(shard) {}
        Alarm answered;
        uint32_t unanswered = 0;
        bool login_ended = false;
        std::optional<uint32_t> response;
    };
    std::list<std::shared_ptr<Management>> managements_;
};

}  // namespace svc::backend
