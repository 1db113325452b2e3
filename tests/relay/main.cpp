// A loopback relay that plays the cables between a node and an iSCSI array or another system;
// tests/harness/relay.py drives it. Each line on standard input is an order: a word, then numbers, the first
// of which is the cable. It is answered by one line once it is in force. The relay ends with its input.
#include <sys/prctl.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <iterator>
#include <sstream>

#include "tests/relay/cable.h"

namespace svc::relay {
namespace {

using Numbers = std::vector<uint64_t>;

Fault fault_from(const Numbers& numbers) {
    Fault fault{.answer = {static_cast<uint8_t>(numbers.at(1)), static_cast<uint8_t>(numbers.at(2)),
                           static_cast<uint16_t>(numbers.at(3))},
                .remaining = numbers.at(4),
                .every = numbers.at(5),
                .first_lba = numbers.at(6),
                .last_lba = numbers.at(7)};
    for (size_t i = 8; i < numbers.size(); ++i) fault.opcodes.insert(static_cast<uint8_t>(numbers[i]));
    return fault;
}

class Relay {
public:
    void run() {
        while (std::cin) wait_and_receive(advance());
    }

private:
    Seconds advance();
    void wait_and_receive(Seconds until);
    void read_order();
    std::string obey(const std::string& order, const Numbers& numbers);

    std::map<uint16_t, Array> arrays_;  // By port.
    std::map<uint64_t, Cable> cables_;
};

// In the order in which one stage feeds the next.
Seconds Relay::advance() {
    Seconds next = never;
    for (auto& [_, cable] : cables_) next = std::min(next, cable.to_array.advance());
    for (auto& [_, array] : arrays_)
        for (auto& [lun, disk] : array.disks) next = std::min(next, disk.advance());
    for (auto& [_, cable] : cables_) {
        next = std::min(next, cable.to_host.advance());
        for (const auto& connection : cable.connections) next = std::min(next, connection->advance());
        for (const auto& tunnel : cable.tunnels)
            for (Stream* end : {&tunnel->host, &tunnel->server}) end->flush();
        const auto is_over = [](const auto& each) {
            return !each->host.is_open() && !each->server.is_open();
        };
        std::erase_if(cable.connections, is_over);
        std::erase_if(cable.tunnels, is_over);
    }
    return next;
}

void Relay::wait_and_receive(Seconds until) {
    std::vector<pollfd> sockets;
    std::vector<Action> readers;
    const auto watch = [&](pollfd interest, Action reader) {
        sockets.push_back(interest);
        readers.push_back(std::move(reader));
    };
    for (auto& entry : cables_) {
        Cable& cable = entry.second;
        watch({cable.listener.get(), POLLIN, 0}, [&cable] { cable.accept(); });
        for (const auto& connection : cable.connections) {
            watch(connection->host.interest(), [each = connection.get()] { each->receive_from_host(); });
            watch(connection->server.interest(), [each = connection.get()] { each->receive_from_server(); });
        }
        for (const auto& tunnel : cable.tunnels)
            for (Stream* end : {&tunnel->host, &tunnel->server})
                watch(end->interest(), [each = tunnel.get(), end] { each->carry(*end); });
    }
    watch({STDIN_FILENO, POLLIN, 0}, [this] { read_order(); });

    const Seconds wait = std::clamp(until - now(), 0.0, 60.0);
    const timespec timeout{static_cast<time_t>(wait), static_cast<long>(std::fmod(wait, 1) * 1e9)};
    ppoll(sockets.data(), sockets.size(), &timeout, nullptr);
    for (size_t i = 0; i < sockets.size(); ++i)
        if ((sockets[i].revents & ~POLLOUT) != 0) readers[i]();
}

// The sender awaits each answer, so no second line can hide from `ppoll` in the stream's buffer.
void Relay::read_order() {
    std::string line, order;
    if (!std::getline(std::cin, line)) return;
    std::istringstream words(line);
    words >> order;
    const Numbers numbers(std::istream_iterator<uint64_t>(words), {});
    std::cout << obey(order, numbers) << '\n' << std::flush;
}

std::string Relay::obey(const std::string& order, const Numbers& numbers) {
    Cable& cable = cables_[numbers.at(0)];
    const auto byte = [&](size_t i) { return static_cast<uint8_t>(numbers.at(i)); };
    const auto real = [&](size_t i) { return static_cast<double>(numbers.at(i)); };
    std::string reply;
    if (order == "plug") {  // The array's port.
        cable.group = static_cast<uint16_t>(numbers.at(0));
        cable.array_port = static_cast<uint16_t>(numbers.at(1));
        cable.array = &arrays_[cable.array_port];
        reply = std::to_string(port_of(cable.listener));
    } else if (order == "opaque") {
        cable.is_opaque = true;
    } else if (order == "rate") {  // Bytes a second.
        for (Wire* wire : {&cable.to_array, &cable.to_host}) wire->set_rate(real(1));
    } else if (order == "delay") {  // Microseconds, each way.
        for (Wire* wire : {&cable.to_array, &cable.to_host}) wire->set_delay(real(1) / 1e6);
    } else if (order == "stall") {
        cable.set_stalled(true);
    } else if (order == "hold") {
        cable.stall_at_next_write = true;
    } else if (order == "cut") {
        cable.cut();
    } else if (order == "mend") {
        cable.is_cut = false;
        cable.set_stalled(false);
    } else if (order == "swap") {  // The LUN asked for, the LUN reached.
        cable.swapped_luns[byte(1)] = byte(2);
    } else if (order == "fault") {
        cable.faults.push_back(fault_from(numbers));
    } else if (order == "heal") {
        cable.faults.clear();
    } else if (order == "explicit") {
        cable.array->explicit_alua = true;
    } else if (order == "alua") {  // The state, whether to raise unit attentions.
        cable.array->alua_states[cable.group] = byte(1);
        cable.array->alua_announcements += numbers.at(2);
    } else if (order == "limits") {  // Sectors to a transfer, to an UNMAP.
        cable.array->max_transfer_sectors = numbers.at(1);
        cable.array->max_unmap_sectors = numbers.at(2);
    } else if (order == "disk") {  // LUN, sectors, actuators, overhead and seek in us, bytes a second.
        cable.array->disks.emplace(
            byte(1), Disk({numbers.at(2), numbers.at(3), real(4) / 1e6, real(5) / 1e6, real(6)}));
    } else if (order == "counts") {
        for (const auto& [name, count] : cable.counts) reply += name + '=' + std::to_string(count) + ' ';
    } else {
        throw std::invalid_argument("unknown order " + order);
    }
    return reply;
}

}  // namespace
}  // namespace svc::relay

int main() try {
    prctl(PR_SET_TIMERSLACK, 1000);  // The default of 50 microseconds would show in short service times.
    svc::relay::Relay().run();
    return 0;
} catch (const std::exception& error) {
    std::cerr << "relay: " << error.what() << '\n';
    return 1;
}
