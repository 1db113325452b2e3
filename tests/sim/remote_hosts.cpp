#include "tests/sim/remote_hosts.h"

#include "tests/sim/node.h"
#include "tests/sim/stamp.h"
#include "tests/support/scsi_requests.h"

namespace svc::sim {
namespace {

namespace requests = test::requests;

constexpr size_t chain_queue_depth = 16;
constexpr uint32_t read_sectors = 512;
constexpr uint8_t fua = 0x08;

const Counter acknowledged("remote copy", "a write was acknowledged");
const Counter refused("remote copy", "a secondary was sent a write, and did not take it");

uint64_t last_chain_tag = uint64_t{1} << 32;  // Clear of `HostCommand`'s.
uint32_t last_write = 0;

std::string data_of(uint32_t member, uint32_t first, uint32_t count, uint32_t number) {
    std::string data(size_t{count} * sector_bytes, '\0');
    for (uint32_t i = 0; i < count; ++i)
        fill_sector(reinterpret_cast<std::byte*>(&data[size_t{i} * sector_bytes]),
                    word_of(member, first + i, number));
    return data;
}

}  // namespace

class RemoteHosts::Command final : public scsi::Task {
public:
    Command(const Site& site, Session& its_session, uint64_t vdisk, test::ScsiRequest request,
            std::function<void(const Command&)> done)
        : session(its_session), site_(site), out_(std::move(request.out)), done_(std::move(done)) {
        tag = ++last_chain_tag;
        lun = uint64_t{Hosts::lun_of(vdisk)} << 48;
        std::memcpy(cdb.data(), request.cdb.data(), request.cdb.size());
        in_bytes = request.in_bytes;
        out_bytes = static_cast<uint32_t>(out_.size());
    }

    void submit() {
        if (session.closing) return end();
        session.nexus->submit(*this);
    }
    void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) override {
        session.process.post_after(site_.hosts.transfer_delay(), [=, this] {
            data.copy_from(reinterpret_cast<const std::byte*>(&out_[offset]));
            done(true);
        });
    }
    void send(uint32_t /*offset*/, PageSpan data, CallbackOf<bool> done) override {
        take(data);
        session.process.post([done] { done(true); });
    }
    void respond(const scsi::Response& response) override {
        session.process.step();
        if (response.data.size > 0) take(response.data);
        is_answered = true;
        is_good = response.status == 0;
        if (!response.sense.empty())
            say("#{} gets sense {:x}/{:02x}{:02x}", tag, response.sense[2], response.sense[12],
                response.sense[13]);
        drop();
    }
    // Each transfer ends by itself.
    void cancel_transfer() override {}
    void drop() override {
        session.process.post([this] { session.nexus->retire(*this); });
        end();
    }
    bool is_over() const { return !done_ || !session.process.alive(); }

    Session& session;
    bool is_answered = false;
    bool is_good = false;
    std::vector<uint64_t> words;

private:
    void take(PageSpan data) {
        for_each_sector(data, [this](const std::byte* sector) { words.push_back(word_in(sector)); });
    }
    void end() {
        say("#{} ends {}", tag, is_good ? "well" : "badly");
        add_to_hash(tag << 1 | (is_good ? 1 : 0));
        std::string().swap(out_);
        std::exchange(done_, {})(*this);
    }

    const Site& site_;
    std::string out_;
    std::function<void(const Command&)> done_;
};

RemoteHosts::RemoteHosts(Site& site, const std::vector<uint64_t>& vdisks, Timeline& timeline)
    : site_(site), vdisks_(vdisks), timeline_(timeline) {
    site.hosts.in_place_of_command = [this] {
        if (one_in(4)) begin_chain(3);
    };
}

bool RemoteHosts::idle() const { return std::ranges::all_of(pending_, &Command::is_over); }

RemoteHosts::Command* RemoteHosts::send(uint64_t vdisk, test::ScsiRequest request,
                                        std::function<void(const Command&)> done) {
    const uint32_t path = below(HostCommand::paths);
    Session* session = site_.hosts.session_on(path);
    if (session == nullptr) session = site_.hosts.session_on(path ^ 1);
    if (session == nullptr) return nullptr;
    auto* const command = new Command(site_, *session, vdisk, std::move(request), std::move(done));
    pending_.push_back(command);
    session->process.post([command] { command->submit(); });
    return command;
}

void RemoteHosts::begin_chain(uint32_t commands) {
    std::erase_if(pending_, std::mem_fn(&Command::is_over));
    if (commands == 0 || pending_.size() >= chain_queue_depth || mode == Mode::quiet) return;
    if (mode == Mode::refused && !one_in(16)) return;
    const Action next = [this, commands] {
        after(microsecond, [this, commands] { begin_chain(commands - 1); });
    };
    const uint32_t member = below(vdisks_.size());
    if (!one_in(12)) return write(member, next);
    say("#{} flushes member {}", last_chain_tag + 1, member);
    send(vdisks_[member], requests::synchronize_cache(), [=, this, start = moment()](const Command& command) {
        if (command.is_good) timeline_.note_flush(member, start);
        next();
    });
}

void RemoteHosts::write(uint32_t member, const Action& next) {
    enum class Kind : uint8_t { plain, forced, atomic, zeros, unmap };
    const Kind kind =
        one_in(4) ? one_of({Kind::forced, Kind::atomic, Kind::zeros, Kind::unmap}) : Kind::plain;
    // Many meet at the start, at the border of a grain, and at the end.
    uint32_t first =
        one_in(2) ? below(sizes[member]) : one_of<uint32_t>({0, 496, sizes[member] - 16}) + below(16);
    uint32_t count = one_in(12) ? spread(32, 256) : one_of<int64_t>({8, spread(1, 32)});
    if (one_in(2)) first -= first % page_sectors;
    if (kind == Kind::unmap && one_in(2)) {
        count = one_of({128, 512});
        first -= first % count;
    }
    count = std::min(count, sizes[member] - first);
    const uint32_t number = kind >= Kind::zeros ? 0 : ++last_write;
    const std::string data = data_of(member, first, count, number);
    test::ScsiRequest request = kind == Kind::unmap ? requests::unmap({{first, count}})
                                : kind == Kind::atomic
                                    ? requests::write_atomic(first, data)
                                    : requests::write(first, data, kind == Kind::forced ? fua : 0);
    say("#{} writes {:x} to {}+{} of member {}, kind {}", last_chain_tag + 1, number, first, count, member,
        static_cast<int>(kind));
    if (mode == Mode::refused) {
        send(vdisks_[member], std::move(request), [](const Command& command) {
            if (command.is_good) fail("written secondary: #{} was acknowledged", command.tag);
            refused();
        });
        return;
    }
    const bool is_stable = kind != Kind::plain && kind != Kind::zeros;
    const auto write = std::make_shared<Timeline::Write*>();
    const auto done = [=, this](const Command& command) {
        if (command.is_answered) (*write)->end = moment();
        next();
        if (!command.is_good) return;
        acknowledged();
        (*write)->acknowledged = (*write)->end;
        if (is_stable) (*write)->stable = (*write)->end;
        on_acknowledged(*site_.machine(command.session.process.node).node);
    };
    if (send(vdisks_[member], std::move(request), done) != nullptr)
        *write = &timeline_.begin_write(member, first, count, number);
}

const RemoteHosts::Command* RemoteHosts::insist(uint64_t vdisk, const test::ScsiRequest& request) {
    const Nanos deadline = now() + 120 * second;
    for (Nanos pause = millisecond; now() < deadline; pause = std::min(2 * pause, second)) {
        if (std::ranges::count(vdisks_, vdisk) == 0 && site_.management.is_incomplete(vdisk)) return nullptr;
        if (const Command* const command = send(vdisk, request, [](const Command&) {})) {
            run_until([command] { return command->is_over(); }, deadline - now());
            if (command->is_good) return command;
        }
        run_for(pause);
    }
    fail("no service: vdisk {} of system {} fails{}", vdisk, scene(), site_.describe());
}

void RemoteHosts::flush() {
    for (const uint64_t vdisk : vdisks_) insist(vdisk, requests::synchronize_cache());
}

std::optional<Image> RemoteHosts::read(const std::vector<uint64_t>& vdisks) {
    Image image;
    for (const uint64_t vdisk : vdisks) {
        std::vector<uint64_t>& words = image.emplace_back();
        const uint64_t sectors = site_.management.catalog().plan(vdisk).sectors;
        for (uint64_t first = 0; first < sectors; first += read_sectors) {
            const auto count = static_cast<uint32_t>(std::min<uint64_t>(read_sectors, sectors - first));
            const Command* const command = insist(vdisk, requests::read(first, count));
            if (command == nullptr) return std::nullopt;
            ASSERT(command->words.size() == count);
            words.insert(words.end(), command->words.begin(), command->words.end());
        }
    }
    return image;
}

}  // namespace svc::sim
