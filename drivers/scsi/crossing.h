// A task whose disk lives on another shard. A stand-in runs there, and each call of `transport.h` crosses as
// one job. Data does not cross: the transport moves it to or from the home's own pages.
#pragma once

#include <deque>
#include <utility>

#include "drivers/scsi/berth.h"

namespace svc::scsi {

class Lane;

class Crossing {
public:
    Crossing(Lane& lane, Courier& to_home, Courier& to_gate)
        : lane_(lane), to_home_(to_home), stand_in_(*this, to_gate) {}

    // For the gate. Once `login_closed` is set, the task is only ever cancelled or dropped.
    void submit(Task& task, Berth& berth, const bool& login_closed);
    void retire();

private:
    friend class Lane;

    struct Command {
        uint64_t tag;
        uint64_t lun;
        decltype(Task::cdb) cdb;
        uint32_t in_bytes;
        uint32_t out_bytes;
        TaskAttribute attribute;
    };

    // A transfer uses only the data and its offset.
    struct Reply {
        Response response;
        std::byte* only_page;  // Spares the gate a look at the home's list of pages.
    };

    // The one cache line that both shards touch, each in its turn.
    union alignas(apart_bytes) Parcel {
        Parcel() : command{} {}
        Command command;
        Reply reply;
    };
    static_assert(sizeof(Command) <= 64 && sizeof(Reply) <= 64);

    // The home's part.
    class alignas(apart_bytes) StandIn final : public Task {
    public:
        StandIn(Crossing& crossing, Courier& to_gate) : crossing_(crossing), to_gate_(to_gate) {}

        void begin(Berth& berth);
        void finish_transfer(bool moved) const { done_(moved); }
        void retire() { berth_->retire(*this); }

        void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
        void send(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
        void respond(const Response& response) override;
        void cancel_transfer() override;
        void drop() override;

    private:
        void pack(const Response& response);
        template <void (Crossing::*step)()>
        void tell_gate() {
            to_gate_.send([&crossing = crossing_] { (crossing.*step)(); });
        }

        Crossing& crossing_;
        Courier& to_gate_;
        Berth* berth_ = nullptr;
        CallbackOf<bool> done_;
    };

    void receive() { transfer(&Task::receive); }
    void send() { transfer(&Task::send); }
    void transfer(void (Task::*move)(uint32_t, PageSpan, CallbackOf<bool>));
    void finish_transfer(bool moved);
    void respond();
    void cancel_transfer();
    void drop() { task_->drop(); }

    // The gate's part.
    Lane& lane_;
    Courier& to_home_;
    Task* task_ = nullptr;
    const bool* login_closed_ = nullptr;
    Crossing* next_free_ = nullptr;
    bool transferring_ = false;

    Parcel parcel_;
    StandIn stand_in_;
};

// The crossings from one gate to one home. It belongs to the gate, and grows to the most that were ever in
// use. One may be used again as soon as it is retired, as the home hears of the two in that order.
class alignas(apart_bytes) Lane {
public:
    Lane(Home& destination, Courier& out, Courier& back) : home(destination), to_home(out), to_gate(back) {}

    Crossing& take() {
        if (free_ == nullptr) return crossings_.emplace_back(*this, to_home, to_gate);
        return *std::exchange(free_, free_->next_free_);
    }
    void give_back(Crossing& crossing) { crossing.next_free_ = std::exchange(free_, &crossing); }

    Home& home;
    Courier& to_home;
    Courier& to_gate;

private:
    Crossing* free_ = nullptr;
    std::deque<Crossing> crossings_;
};

}  // namespace svc::scsi
