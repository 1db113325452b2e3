#include "drivers/fabric/site_wire.h"

#include <fmt/core.h>

namespace svc::fabric {
namespace {

// A frame's kind is one of these, or a topic.
constexpr uint8_t greeting_frame = 128;
constexpr uint8_t identity_frame = 129;
constexpr uint8_t keepalive_frame = 130;

// Silence is counted in ticks, so that a pause of this node's own is not held against the partner.
constexpr int ticks_of_silence = 8;

constexpr auto malformed = "it sent a malformed message";

Reach reach_of(Verdict verdict) {
    constexpr std::array reaches{Reach::no_partnership, Reach::wrong_secret, Reach::partner_stopped,
                                 Reach::identifying, Reach::connected};
    return reaches.at(static_cast<size_t>(verdict));
}

}  // namespace

bool have_same_terms(const Partnership& one, const Partnership& other) {
    return one.key == other.key && one.stretched_secret == other.stretched_secret &&
           one.partner == other.partner && one.stopped == other.stopped;
}

SiteWire::SiteWire(Site& site, Owner& owner, FileDescriptor socket, std::optional<Partnership> dialled_for)
    : site_(site),
      shard_(site.reactor.shard()),
      owner_(owner),
      dialled_(dialled_for.has_value()),
      partnership_(std::move(dialled_for).value_or(Partnership{})),
      stream_(site.reactor, site.tls, std::move(socket), dialled_, site.config.version, *this),
      timer_(shard_) {
    timer_.start(patience, [this] { end("there was no answer"); });
}

void SiteWire::send(Topic topic, std::span<const std::byte> header, PageSpan data) {
    stream_.send(static_cast<uint8_t>(topic), header, data);
}

void SiteWire::describe_self() {
    if (machine_.in(State::open)) stream_.send(identity_frame, encode(site_.config.self));
}

void SiteWire::on_other_version(uint32_t version) {
    const uint32_t ours = site_.config.version;
    refuse(version > ours ? Reach::newer_protocol : Reach::older_protocol,
           fmt::format("it speaks protocol version {}, and this node version {}", version, ours));
}

void SiteWire::on_secure() {
    machine_.fire(shard_, Event::secured);
    if (!dialled_) return;
    Hello hello{.proof = challenge().prove(Role::dialer, partnership_)};
    hello.id.set(site_.config.self.id);
    hello.expected.set(partnership_.partner);
    stream_.send(greeting_frame, bytes_of(hello));
}

void SiteWire::on_frame(uint8_t kind, std::span<const std::byte> bytes) {
    if (machine_.in(State::proving) && kind == greeting_frame)
        return dialled_ ? read_answer(bytes) : read_hello(bytes);
    if (!machine_.in(State::open)) return end(malformed);
    if (kind < site_.receivers.size()) {
        if (Receiver* receiver = site_.receivers[kind]) receiver->on_message(*this, bytes);
    } else if (kind == identity_frame && dialled_) {
        read_identity(bytes);
    } else if (kind != keepalive_frame) {
        end(malformed);
    }
}

void SiteWire::read_hello(std::span<const std::byte> bytes) {
    const auto hello = read_struct<Hello>(bytes);
    if (!hello) return end(malformed);
    const Challenge asked = challenge();
    const auto [verdict, proved] = judge(*hello, asked, site_.config.self.id, site_.partnerships);
    const Answer answer{proved ? asked.prove(Role::listener, *proved) : SiteProof{}, verdict};
    std::vector<std::byte> message = proved ? encode(site_.config.self) : std::vector<std::byte>{};
    message.insert(message.begin(), bytes_of(answer).begin(), bytes_of(answer).end());
    stream_.send(greeting_frame, message);
    if (verdict != Verdict::welcome) return refuse(reach_of(verdict), {});
    partnership_ = *proved;
    begin();
}

void SiteWire::read_answer(std::span<const std::byte> bytes) {
    const auto answer = read_struct<Answer>(bytes);
    if (!answer || answer->verdict > Verdict::welcome) return end(malformed);
    if (!comes_with_proof(answer->verdict)) return refuse(reach_of(answer->verdict), {});
    if (!challenge().is_met(answer->proof, Role::listener, partnership_))
        return refuse(Reach::wrong_secret, {});

    const auto identity = decode_identity(bytes.subspan(sizeof(Answer)));
    if (!identity) return end(malformed);
    if (identity->id == site_.config.self.id) return refuse(Reach::ourselves, {});
    if (partner() != 0 && identity->id != partner())
        return refuse(Reach::another_system, fmt::format("it is {} ({:016x}), not {:016x}", identity->name,
                                                         identity->id, partner()));
    contact_.partner = identity;
    if (answer->verdict != Verdict::welcome) return refuse(reach_of(answer->verdict), {});
    if (partner() == 0) return refuse(Reach::identifying, {});
    begin();
}

void SiteWire::read_identity(std::span<const std::byte> bytes) {
    const auto identity = decode_identity(bytes);
    if (!identity || identity->id != partner()) return end(malformed);
    contact_.partner = identity;
    owner_.on_news(*this);
}

void SiteWire::begin() {
    machine_.fire(shard_, Event::welcome);
    has_opened_ = true;
    contact_.reach = Reach::connected;
    stream_.trust();
    tick();
    owner_.on_news(*this);
    for (Receiver* receiver : site_.receivers)
        if (receiver) receiver->on_open(*this);
}

void SiteWire::tick() {
    silent_ticks_ = stream_.has_heard() ? 0 : silent_ticks_ + 1;
    if (silent_ticks_ == ticks_of_silence) return end("it fell silent");
    timer_.start(site_.config.silence_limit / ticks_of_silence, [this] { tick(); });
    if (!stream_.has_spoken()) stream_.send(keepalive_frame, {});
}

// A listener waits for the dialer to hang up, so that its answer is sure to arrive.
void SiteWire::refuse(Reach reach, std::string cause) {
    machine_.fire(shard_, Event::refuse);
    contact_.reach = reach;
    contact_.detail = std::move(cause);
    if (dialled_) close();
}

void SiteWire::end(std::string cause) {
    if (machine_.in(State::ended)) return;
    if (!machine_.in(State::refusing)) {
        contact_.reach = Reach::unreachable;
        contact_.detail = std::move(cause);
    }
    machine_.fire(shard_, Event::end);
    stream_.stop();
    timer_.cancel();
    shard_.run_queue().sched_async(ending_, [this] {
        for (Receiver* receiver : site_.receivers)
            if (receiver && has_opened_) receiver->on_close(*this);
        owner_.on_ended(*this);
    });
}

}  // namespace svc::fabric
