#include "drivers/backend/iscsi_path.h"

#include <fmt/core.h>
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <netdb.h>
#include <poll.h>

#include "core/error.h"
#include "core/socket_address.h"

namespace svc::backend {
namespace {

static_assert(sizeof(scsi_iovec) == sizeof(iovec) &&
              offsetof(scsi_iovec, iov_len) == offsetof(iovec, iov_len));
static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT);

constexpr int max_redirects = 4;
// Short, so that an attempt that is stuck in a dead cable does not delay the one that would succeed.
constexpr Nanos max_login_time = 5 * second;
constexpr Nanos first_reset_patience = 50 * millisecond;
constexpr int unread_reply_bytes = 2 * Tuning{}.queue_depth * max_io_bytes;

// libiscsi would look the name up on the reactor.
std::string resolve(const IscsiUrl& url) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (getaddrinfo(url.host.c_str(), url.port.c_str(), &hints, &found) != 0) return {};
    std::string portal = SocketAddress(*found->ai_addr).text();
    freeaddrinfo(found);
    return portal;
}

Outcome outcome_of(int status, const scsi_task& task) {
    std::span<const uint8_t> sense;
    // The data segment is the sense data behind a two-byte length.
    if (status == SCSI_STATUS_CHECK_CONDITION && task.datain.size > 2)
        sense = std::span(task.datain.data, task.datain.size).subspan(2);
    return scsi_outcome(static_cast<uint8_t>(status), sense);
}

// LUNs above 255 use flat addressing, and libiscsi sends the number as it is.
int wire_lun(int lun) { return lun > 255 ? lun | 0x4000 : lun; }

}  // namespace

IscsiPath::IscsiPath(Reactor& reactor, Workers& workers, const Timeouts& timeouts, IscsiUrl url,
                     std::string initiator)
    : ScsiPath(reactor.shard(), timeouts),
      reactor_(reactor),
      workers_(workers),
      url_(std::move(url)),
      initiator_(std::move(initiator)) {}

template <class Start>
Task<Outcome> IscsiPath::exchange(Nanos limit, Start start) {
    const iscsi_command_cb on_answer = [](iscsi_context*, int status, void*, void* self) {
        auto& path = *static_cast<IscsiPath*>(self);
        Exchange& pending = path.exchange_;
        if (!pending.resume) return;
        pending.status = status;
        path.shard_.run_queue().sched_async(pending.entry, std::exchange(pending.resume, {}));
    };
    if (context_ && start(on_answer) != 0) drop(iscsi_get_error(context_));
    try {
        if (context_ && !watch_)
            watch_.emplace(reactor_, iscsi_get_fd(context_), EPOLLOUT,
                           [this](uint32_t events) { service(events); });
        else if (context_)
            schedule_flush();
    } catch (const Error& error) {
        drop(error.what());
    }
    if (!context_) co_return lost();
    Timer deadline(shard_);
    deadline.start(limit, [this] { drop("no answer in time"); });
    co_await until_called([this](Callback resume) { exchange_.resume = resume; });
    if (context_ && exchange_.status != SCSI_STATUS_GOOD && exchange_.status != SCSI_STATUS_REDIRECT)
        drop(iscsi_get_error(context_));
    co_return context_ ? Outcome{} : lost();
}

Task<Outcome> IscsiPath::open() {
    std::string portal;
    co_await workers_.run([&] { portal = resolve(url_); });
    if (portal.empty()) co_return Outcome{Severity::lost, "its host name is not known"};
    for (int redirects = 0; redirects <= max_redirects; ++redirects) {
        const Outcome outcome = co_await log_in(portal);
        if (!outcome.ok() || exchange_.status != SCSI_STATUS_REDIRECT) co_return outcome;
        portal = iscsi_get_target_address(context_);
        close();
    }
    co_return Outcome{Severity::lost, "the array keeps redirecting the login"};
}

Task<Outcome> IscsiPath::log_in(std::string portal) {
    context_ = iscsi_create_context(initiator_.c_str());
    if (!context_) co_return Outcome{Severity::lost, "cannot make an iSCSI session", ENOMEM};
    configure();
    const Nanos limit = std::min(timeouts_.io, max_login_time);
    Outcome outcome = co_await exchange(limit, [&](iscsi_command_cb done) {
        return iscsi_connect_async(context_, portal.c_str(), done, this);
    });
    if (!outcome.ok()) co_return outcome;
    // Closing then throws away what has not been sent, so that the kernel cannot deliver it later.
    const linger abortive{1, 0};
    setsockopt(iscsi_get_fd(context_), SOL_SOCKET, SO_LINGER, &abortive, sizeof abortive);
    outcome = co_await exchange(
        limit, [&](iscsi_command_cb done) { return iscsi_login_async(context_, done, this); });
    co_return outcome;
}

void IscsiPath::configure() {
    const uint64_t port_id = shard_.random().next();
    iscsi_set_isid_random(context_, port_id & 0xff'ffff, port_id >> 48);
    iscsi_set_noautoreconnect(context_, 1);
    iscsi_set_session_type(context_, ISCSI_SESSION_NORMAL);
    iscsi_set_targetname(context_, url_.target.c_str());
    iscsi_set_header_digest(
        context_, url_.header_digest ? ISCSI_HEADER_DIGEST_CRC32C : ISCSI_HEADER_DIGEST_NONE_CRC32C);
    // Else an early error would end a write while libiscsi still had unsolicited data queued from its
    // buffers.
    iscsi_set_initial_r2t(context_, ISCSI_INITIAL_R2T_YES);
    iscsi_set_initiator_username_pwd(context_, url_.user.c_str(), url_.secret.c_str());
    iscsi_set_target_username_pwd(context_, url_.target_user.c_str(), url_.target_secret.c_str());
}

// tgt finishes a reset only once it has sent every earlier reply. So if this process is frozen, its partner
// can fence it only if the kernel takes them all in. That much room needs CAP_NET_ADMIN.
Task<Outcome> IscsiPath::claim() {
    if (lease && is_tgt() && context_)
        setsockopt(iscsi_get_fd(context_), SOL_SOCKET, SO_RCVBUFFORCE, &unread_reply_bytes,
                   sizeof unread_reply_bytes);
    co_return Outcome{};
}

Task<Outcome> IscsiPath::check() {
    // Data has shown all that a question could, but for a change between the two active ALUA states.
    const bool busy = std::exchange(carried_data_, false) || !in_flight_.empty();
    if (busy && !has_alua()) co_return context_ ? Outcome{} : lost();
    const Outcome outcome = co_await ScsiPath::check();
    co_return outcome;
}

// tgt answers a reset when the commands that it holds have ended. Each remembers only the last reset that
// waits for it, so one that another node's has overtaken is never answered, and has to be sent again.
Task<Outcome> IscsiPath::reset() {
    const bool may_be_overtaken = lease && is_tgt();
    return manage_tasks(ISCSI_TM_LUN_RESET, may_be_overtaken ? first_reset_patience : timeouts_.io);
}

Task<Outcome> IscsiPath::abort_own() { return manage_tasks(ISCSI_TM_ABORT_TASK_SET, timeouts_.io); }

Task<Outcome> IscsiPath::manage_tasks(int function, Nanos repeat_after) {
    const auto management = std::make_shared<Management>(shard_);
    const Nanos deadline = shard_.now() + timeouts_.io;
    std::erase_if(managements_, [](const auto& earlier) { return earlier->unanswered == 0; });
    if (!context_) co_return lost();
    managements_.push_back(management);
    for (; !management->response && shard_.now() < deadline; repeat_after *= 2) {
        if (function == ISCSI_TM_LUN_RESET && !may_change()) co_return lease_lapsed;
        ++management->unanswered;
        if (iscsi_task_mgmt_async(context_, wire_lun(url_.lun), static_cast<iscsi_task_mgmt_funcs>(function),
                                  0xffff'ffff, 0, on_managed, management.get()) != 0) {
            drop(iscsi_get_error(context_));
            co_return lost();
        }
        schedule_flush();
        const auto jitter = static_cast<Nanos>(shard_.random().next() % repeat_after);
        co_await management->answered.sleep(std::min(repeat_after + jitter, deadline - shard_.now()));
        if (management->login_ended) co_return lost();
    }
    if (!management->response) {
        drop("no answer in time");
        co_return lost();
    }
    if (management->response == ISCSI_TMR_FUNC_COMPLETE) co_return Outcome{};
    const bool unsupported = management->response == ISCSI_TMR_TMF_NOT_SUPPORTED;
    co_return Outcome{unsupported ? Severity::unsupported : Severity::failed,
                      "the array refused to reset the LUN"};
}

void IscsiPath::on_managed(iscsi_context* /*context*/, int status, void* response, void* argument) {
    if (status != SCSI_STATUS_GOOD || !response) return;  // The login is ending.
    auto& management = *static_cast<Management*>(argument);
    --management.unanswered;
    management.response = *static_cast<uint32_t*>(response);
    management.answered.ring();
}

void IscsiPath::submit(Command& command) {
    carried_data_ = true;
    ScsiPath::submit(command);
}

void IscsiPath::execute(ScsiRequest& request) {
    request.residual = 0;
    request.transport = this;
    request.transport_task = nullptr;
    if (!context_) {
        request.outcome = lost();
        return shard_.run_queue().sched_async(request.wait, request.done);
    }
    in_flight_.push_back(request);
    const int direction = request.bytes == 0   ? SCSI_XFER_NONE
                          : request.sends_data ? SCSI_XFER_WRITE
                                               : SCSI_XFER_READ;
    scsi_task* task = scsi_create_task(static_cast<int>(request.cdb_bytes()), request.cdb.data(), direction,
                                       static_cast<int>(request.bytes));
    if (!task) return drop("out of memory");
    request.transport_task = task;
    if (request.bytes > 0)
        (request.sends_data ? scsi_task_set_iov_out : scsi_task_set_iov_in)(
            task, reinterpret_cast<scsi_iovec*>(request.data.data()), static_cast<int>(request.data.size()));
    if (iscsi_scsi_command_async(context_, wire_lun(url_.lun), task, on_response, nullptr, &request) != 0)
        return drop(iscsi_get_error(context_));
    schedule_flush();
}

void IscsiPath::on_response(iscsi_context* /*context*/, int status, void* /*task*/, void* argument) {
    auto& request = *static_cast<ScsiRequest*>(argument);
    auto& path = *static_cast<IscsiPath*>(request.transport);
    // Not a SCSI status but libiscsi's own: the session is over. It cannot be destroyed from in here.
    if (status > 0xff) {
        path.broken_ = true;
        return;
    }
    auto* task = static_cast<scsi_task*>(request.transport_task);
    request.outcome = outcome_of(status, *task);
    if (task->residual_status == SCSI_RESIDUAL_UNDERFLOW)
        request.residual = static_cast<uint32_t>(task->residual);
    scsi_free_scsi_task(task);
    request.unlink();
    path.shard_.run_queue().sched_async(request.wait, request.done);
}

void IscsiPath::schedule_flush() {
    if (!flush_entry_.linked()) shard_.end_of_turn().sched_async(flush_entry_, [this] { service(EPOLLOUT); });
}

void IscsiPath::service(uint32_t events) {
    if (iscsi_service(context_, static_cast<int>(events & (EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP))) < 0) {
        // A refused login says more than the closing of the connection that follows it. After the login,
        // libiscsi says only that it may not reconnect.
        return drop(iscsi_is_logged_in(context_) != 0 ? "the connection was lost"
                                                      : iscsi_get_error(context_));
    }
    if (broken_ || (events & (EPOLLERR | EPOLLHUP | EPOLLRDHUP)) != 0) {
        const bool refused = exchange_.entry.linked() && exchange_.status != SCSI_STATUS_GOOD;
        if (refused && exchange_.status == SCSI_STATUS_REDIRECT) return watch_.reset();
        return drop(refused ? iscsi_get_error(context_) : "the connection was lost");
    }
    const auto wanted = static_cast<uint32_t>(iscsi_which_events(context_));
    // What a reply has released goes out in this turn. Only a full socket is worth waiting for.
    if ((wanted & EPOLLOUT) && !(events & EPOLLOUT)) return schedule_flush();
    watch_->set_events(wanted | EPOLLRDHUP);
}

void IscsiPath::drop(const char* why) {
    if (!context_) return;
    const std::string_view text(why);
    error_[text.substr(0, text.find('\n')).copy(error_.data(), error_.size() - 1)] = 0;
    watch_.reset();
    wait_cancel(flush_entry_);
    iscsi_destroy_context(std::exchange(context_, nullptr));
    broken_ = false;
    for (const auto& management : std::exchange(managements_, {})) {
        management->login_ended = true;
        management->answered.ring();
    }
    while (!in_flight_.empty()) {
        ScsiRequest& request = in_flight_.pop_front();
        scsi_free_scsi_task(static_cast<scsi_task*>(request.transport_task));
        request.outcome = lost();
        shard_.run_queue().sched_async(request.wait, request.done);
    }
    if (exchange_.resume)
        shard_.run_queue().sched_async(exchange_.entry, std::exchange(exchange_.resume, {}));
    if (on_lost) on_lost(lost());
}

}  // namespace svc::backend
