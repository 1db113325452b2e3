// Which CmdSN a session expects, and how many more it has promised to take (RFC 7143, section 4.2.2.1).
//
// One connection delivers requests in order, but a host may send an abort ahead of commands that it has
// numbered and still holds. Those must not run once the abort is answered, and the host may never send them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "drivers/iscsi/pdu.h"

namespace svc::iscsi {

class CommandNumbers {
public:
    enum class Verdict : uint8_t { in_turn, outside_window, aborted, after_gap };

    uint32_t expected() const { return expected_; }
    uint32_t highest() const { return expected_ + promised_ - 1; }
    uint32_t promised() const { return promised_; }

    void start_at(uint32_t first) {
        expected_ = first;
        promised_ = 0;
    }
    // The window never shrinks.
    void promise(uint32_t count) { promised_ = count > promised_ ? count : promised_; }

    // For each request that is not immediate.
    Verdict take(const Header& request) {
        if (request.sn.get() != expected_ || promised_ == 0 || !aborts_.empty()) return take_unusual(request);
        advance();
        return Verdict::in_turn;
    }

    // `request` is a task management request. True if it has overtaken the command that it names.
    bool abort_overtaken_task(const Header& request);
    // All that it has overtaken, on one LUN or on every one.
    void abort_overtaken_tasks(const Header& request, std::optional<uint64_t> lun);
    size_t remembered_aborts() const { return aborts_.size(); }

private:
    struct Abort {
        bool covers(uint32_t number) const { return number - first < end - first; }

        uint32_t first;
        uint32_t end;
        std::optional<uint64_t> lun;
    };

    void advance() {
        ++expected_;
        --promised_;
    }
    Verdict take_unusual(const Header& request);
    uint32_t overtaken_by(const Header& request) const;

    uint32_t expected_ = 0;
    uint32_t promised_ = 0;
    std::vector<Abort> aborts_;
};

}  // namespace svc::iscsi
