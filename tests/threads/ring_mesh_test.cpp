#include <latch>
#include <vector>

#include "tests/threads/crew.h"
#include "tests/threads/tests.h"

namespace svc::test {
namespace {

// Numbered jobs on one ring, each with a note in plain memory that only the ring makes visible.
struct Stream {
    static constexpr uint32_t total = 6000;

    void send(uint32_t count) {
        for (; count > 0; --count, ++sent) {
            notes[sent] = sent + 1;
            courier.send([this, number = sent] {
                ASSERT(number == received && notes[number] == number + 1);
                if (++received == total) finished.count_down();
            });
        }
    }

    // A burst in each round trip, so that the ring wraps while both ends are at work.
    void send_the_rest() {
        send(std::min(total - sent, 1 + sent % 300));
        if (sent < total) courier.send([this] { back.send([this] { send_the_rest(); }); });
    }

    Courier& courier;
    Courier& back;
    std::latch& finished;
    std::vector<uint32_t> notes = std::vector<uint32_t>(total);
    uint32_t sent = 0;
    uint32_t received = 0;
};

struct Rally {
    void hit(uint32_t from) {
        if (--strokes_left == 0) return finished.count_down();
        const uint32_t to = (from + 1) % Crew::size;
        mesh.courier(from, to).send([this, to] { hit(to); });
    }

    Mesh& mesh;
    uint32_t strokes_left;
    std::latch finished{1};
};

}  // namespace

void rings_keep_their_order_as_they_grow_and_wrap() {
    Crew crew;
    std::latch finished(ptrdiff_t{Crew::size} * Crew::size);
    std::latch all_full(Crew::size);
    std::array<std::vector<Stream>, Crew::size> streams;
    for (uint32_t from = 0; from < Crew::size; ++from) {
        for (uint32_t to = 0; to < Crew::size; ++to)
            streams[from].push_back({crew.mesh().courier(from, to), crew.mesh().courier(to, from), finished});
        // The last ring to be filled has no receiver that turns, so it must grow.
        crew.reactor(from).post([&, from] {
            for (Stream& stream : streams[from]) stream.send(1500);
            all_full.arrive_and_wait();
            for (Stream& stream : streams[from]) stream.send_the_rest();
        });
    }
    finished.wait();
    crew.stop();
}

void a_job_wakes_a_sleeping_shard() {
    Crew crew;
    Rally rally{crew.mesh(), 1000};
    crew.reactor(0).post([&rally] { rally.hit(0); });
    rally.finished.wait();
    crew.stop();
}

}  // namespace svc::test
