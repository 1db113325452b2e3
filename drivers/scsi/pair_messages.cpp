// What the two nodes tell each other of ports, logins and disks, and how each message finds its object.
#include "drivers/scsi/pair.h"
#include "drivers/scsi/transport_id.h"

namespace svc::scsi {

using wire::le16;
using wire::le32;
using wire::le64;
using wire::Reserver;
using wire::Type;

void Pair::tell_ports() {
    bool is_first = true;
    for (const auto& [id, port] : inventory_.ports)
        if (node_of_port(id) == options.node)
            partner.send_with_text(wire::Port{.is_first = std::exchange(is_first, false),
                                              .protocol = port.protocol,
                                              .relative_id = le16(id)},
                                   port.name);
}

void Pair::add_login(ItNexus& nexus, Host& host) {
    if (!host.forward_share)
        host.forward_share = std::make_shared<WaitChannel>(shard.run_queue(), host_share_pages());
    nexus.forward_share = host.forward_share;
    nexus.login = ++last_login_;
    logins_[nexus.login] = &nexus;
    tell_login(nexus);
}

void Pair::tell_login(const ItNexus& nexus) {
    const NexusId& id = nexus.id();
    partner.send_with_text(wire::Login{.protocol = id.protocol,
                                       .relative_port = le16(id.relative_port),
                                       .initiator_name_bytes = le16(id.name.size()),
                                       .login = le64(nexus.login),
                                       .isid = le64(id.isid)},
                           id.name + nexus.port().name);
}

void Pair::remove_login(const ItNexus& nexus, const Completion& completion) {
    logins_.erase(nexus.login);
    const uint64_t request = partner.ask(completion, Partner::Until::closed);
    partner.send(wire::AboutLogin{Type::logout, le64(nexus.login), le64(request)});
}

ItNexus* Pair::find_login(uint64_t login) const {
    const auto found = logins_.find(login);
    return found == logins_.end() ? nullptr : found->second;
}

void Pair::reset_nexus(ItNexus& nexus, const Completion& completion) {
    nexus.reset_request = partner.ask(completion);
    partner.send(wire::AboutLogin{Type::reset_nexus, le64(nexus.login), le64(nexus.reset_request)});
}

bool Pair::reset_disk(Disk& disk, Attention attention, const Completion& completion) {
    disk.reset_request = partner.ask(nullptr);
    partner.send(wire::ResetDisk{.whole_target = attention != Attention::lun_reset,
                                 .disk = le64(disk.serial),
                                 .request = le64(disk.reset_request),
                                 .quiet_request = le64(partner.ask(completion))});
    return partner.present() || disk.route != Route::unavailable;
}

void Pair::tell_state(const Disk& disk, bool is_last) {
    wire::DiskState state{.is_last = is_last,
                          .write_through = disk.modes.write_through,
                          .descriptor_sense = disk.modes.descriptor_sense,
                          .write_protect = disk.modes.write_protect,
                          .disk = le64(disk.serial)};
    if (const Path* const holder = disk.reserver()) {
        state.reserver = holder->nexus.is_proxy ? Reserver::at_receiver : Reserver::at_sender;
        state.login.set(holder->nexus.login);
    } else if (disk.absent_reserver() != 0) {
        state.reserver = Reserver::at_receiver;
        state.login.set(disk.absent_reserver());
    }
    partner.send(state);
}

void Pair::tell_attention(const Path& path, Attention attention) {
    Attentions raised;
    raised.raise(attention);
    partner.send(wire::Attention{
        .login = le64(path.nexus.login), .disk = le64(path.disk.serial), .attentions = le32(raised.bits())});
}

template <class Message>
bool Pair::handle(Bytes message, bool (Pair::*handler)(const Message&, Bytes)) {
    const std::optional<Message> header = read_struct<Message>(message);
    return header && (this->*handler)(*header, message.subspan(sizeof(Message)));
}

bool Pair::on_message(Bytes message) {
    if (message.empty() || !partner.present()) return false;
    switch (static_cast<Type>(message[0])) {
        case Type::task: return handle(message, &Pair::on_task);
        case Type::data_out:
        case Type::delivered:
        case Type::abort:
        case Type::retired: return handle(message, &Pair::on_guest_news);
        case Type::fetch: return handle(message, &Pair::on_fetch);
        case Type::data_in: return handle(message, &Pair::on_data_in);
        case Type::end: return handle(message, &Pair::on_end);
        case Type::port: return handle(message, &Pair::on_port);
        case Type::login: return handle(message, &Pair::on_login);
        case Type::logout:
        case Type::evict:
        case Type::reset_nexus: return handle(message, &Pair::on_login_news);
        case Type::attention: return handle(message, &Pair::on_attention);
        case Type::disk_state: return handle(message, &Pair::on_disk_state);
        case Type::reset_disk: return handle(message, &Pair::on_reset_disk);
        case Type::sync:
        case Type::answer: return handle(message, &Pair::on_request);
        case Type::throttle_use: return handle(message, &Pair::on_throttle_use);
    }
    return false;
}

bool Pair::on_task(const wire::Task& message, Bytes data) { return proxies.on_task(message, data); }

bool Pair::on_guest_news(const wire::AboutTask& message, Bytes data) {
    Guest* const guest = proxies.find_guest(message.slot.get());
    if (guest == nullptr) return false;
    if (message.type == Type::data_out) return guest->on_data(data);
    if (!data.empty()) return false;
    if (message.type == Type::delivered) return guest->on_delivered();
    if (message.type == Type::retired) return guest->on_retired();
    guest->on_abort();
    return true;
}

bool Pair::on_fetch(const wire::Fetch& message, Bytes rest) {
    Errand* const errand = errands.at(message.slot.get());
    return errand != nullptr && rest.empty() && errand->on_fetch(message.offset.get(), message.bytes.get());
}

bool Pair::on_data_in(const wire::DataIn& message, Bytes data) {
    Errand* const errand = errands.at(message.slot.get());
    return errand != nullptr && errand->on_data(data, message.delivers != 0);
}

bool Pair::on_end(const wire::End& message, Bytes data) {
    Errand* const errand = errands.at(message.slot.get());
    return errand != nullptr && errand->on_end(message, data);
}

bool Pair::on_throttle_use(const wire::ThrottleUse& message, Bytes rest) {
    if (!rest.empty()) return false;
    inventory_.throttling.on_partners_use(message.throttle.get(), message.commands.get(),
                                          message.bytes.get());
    return true;
}

bool Pair::is_partners(const TargetPort& port) const {
    constexpr size_t max_iscsi_name_bytes = 223 + sizeof(",t,0x0000") - 1;
    if (node_of_port(port.relative_id) != options.partner || port.relative_id % 256 == 0) return false;
    if (port.protocol == Protocol::iscsi) return port.name.size() <= max_iscsi_name_bytes;
    return port.protocol == Protocol::srp && port.name.size() == srp_name_digits &&
           port.name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool Pair::on_port(const wire::Port& message, Bytes name) {
    const TargetPort port{message.protocol, message.relative_id.get(), std::string(text_of(name))};
    if (!is_partners(port)) return false;
    if (message.is_first != 0)
        std::erase_if(inventory_.ports,
                      [&](const auto& old) { return node_of_port(old.first) == options.partner; });
    inventory_.ports[port.relative_id] = port;
    return true;
}

bool Pair::on_login(const wire::Login& message, Bytes names) {
    const size_t split = message.initiator_name_bytes.get();
    if (split > names.size()) return false;
    const TargetPort port{message.protocol, message.relative_port.get(),
                          std::string(text_of(names.subspan(split)))};
    const InitiatorPort initiator{message.protocol, std::string(text_of(names.first(split))),
                                  message.isid.get()};
    return is_partners(port) && proxies.on_login(message.login.get(), initiator, port);
}

bool Pair::on_login_news(const wire::AboutLogin& message, Bytes rest) {
    if (!rest.empty()) return false;
    const uint64_t login = message.login.get();
    if (message.type == Type::evict) {
        if (ItNexus* const nexus = find_login(login)) nexus->evict(nullptr);
        return true;
    }
    if (message.type == Type::logout && !proxies.on_logout(login)) return false;
    if (ItNexus* const proxy = proxies.find(login)) proxy->release_reserves();
    for (auto& [serial, disk] : inventory_.disks)
        if (login != 0 && disk.absent_reserver() == login) disk.set_reserver(nullptr);
    for (auto& [serial, state] : early_states_)
        if (state.reserver == Reserver::at_sender && state.login.get() == login)
            state.reserver = Reserver::none;
    partner.answer(message.request.get());
    return true;
}

bool Pair::on_attention(const wire::Attention& message, Bytes rest) {
    const uint32_t bits = message.attentions.get();
    if (!rest.empty() || (bits & ~Attentions::all) != 0) return false;
    const ItNexus* const nexus = find_login(message.login.get());
    if (Path* const path = nexus != nullptr ? nexus->path_to(message.disk.get()) : nullptr) {
        path->attentions.add(bits);
        path->lent_attentions |= bits;
    }
    return true;
}

bool Pair::on_disk_state(const wire::DiskState& message, Bytes rest) {
    if (!rest.empty() || message.reserver > Reserver::at_receiver) return false;
    Disk* const disk = find_disk(message.disk.get());
    if (disk == nullptr) {
        early_states_[message.disk.get()] = message;
        return true;
    }
    if (message.is_last != 0)
        for (Path& path : disk->paths()) path.lent_attentions = 0;
    if (disk->owned || partner.is_unanswered(disk->reset_request)) return true;

    const uint64_t proxy_login = message.reserver == Reserver::at_sender ? message.login.get() : 0;
    const ItNexus* const holder = message.reserver == Reserver::at_receiver ? find_login(message.login.get())
                                                                            : proxies.find(proxy_login);
    const bool holds = holder != nullptr && !partner.is_unanswered(holder->reset_request);
    disk->mirror({message.write_through != 0, message.descriptor_sense != 0, message.write_protect != 0},
                 holds ? holder->path_to(disk->serial) : nullptr, proxy_login);
    return true;
}

bool Pair::on_reset_disk(const wire::ResetDisk& message, Bytes rest) {
    if (!rest.empty()) return false;
    partner.answer(message.request.get());
    const Completion quiet = inventory_.completions.make(
        [this, session = partner.session(), request = message.quiet_request.get()] {
            if (partner.session() == session) partner.answer(request);
        });
    early_states_.erase(message.disk.get());
    if (Disk* const disk = find_disk(message.disk.get()))
        disk->reset(message.whole_target != 0 ? Attention::power_on_or_reset : Attention::lun_reset, quiet);
    return true;
}

bool Pair::on_request(const wire::Request& message, Bytes rest) {
    if (!rest.empty()) return false;
    if (message.type == Type::answer) return partner.on_answer(message.request.get());
    partner.answer(message.request.get());
    return true;
}

}  // namespace svc::scsi
