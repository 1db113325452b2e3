#include "vdisk/flash_bitmap.h"

#include <bit>

#include "vdisk/bitmap_layout.h"

namespace svc::vdisk {
namespace {

Le64& run_of(PagedMap::Payload page) { return *reinterpret_cast<Le64*>(page.data()); }
uint8_t* rows_of(PagedMap::Payload page) { return reinterpret_cast<uint8_t*>(page.data() + sizeof(Le64)); }

}  // namespace

FlashBitmap::FlashBitmap(Grounds& grounds, const FlashPlan& plan, uint64_t sectors)
    : area_(grounds, plan.target, plan.bitmap, bitmap_pages(plan, sectors)),
      grain_sectors_(plan.grain_sectors),
      grains_(divide_up(sectors, grain_sectors_)),
      page_grains_(bitmap_page_grains(plan)),
      incremental_(plan.incremental),
      tallies_(bitmap_pages(plan, sectors)) {}

void FlashBitmap::set_run(uint64_t base_run, uint64_t run) {
    base_run_ = base_run;
    if (std::exchange(run_, run) == run) return;
    for (Tally& tally : tallies_) tally.had = tally.unchanged = run == base_run ? 0 : tally.unchanged;
    surveyed_ = 0;
}

// A new run of an incremental mapping lacks what changed in the last.
uint8_t FlashBitmap::byte_at(PagedMap::Payload page, Row row, uint64_t index) const {
    const uint64_t run = run_of(page).get();
    if (run < base_run_) return 0;
    const uint8_t has = rows_of(page)[index];
    const uint8_t changed = incremental_ ? rows_of(page)[page_grains_ / 8 + index] : 0;
    if (run < run_) return row == Row::has ? has & ~changed : 0;
    return row == Row::has ? has : changed;
}

Task<Stretch> FlashBitmap::stretch(Row row, Range range) {
    const uint64_t first = range.begin / grain_sectors_;
    const uint64_t page_start = round_down(first, page_grains_);
    const uint64_t end = std::min(page_grains_, divide_up(range.end, grain_sectors_) - page_start);
    Stretch found;
    found.status = co_await area_.pages().read(first / page_grains_, [&](PagedMap::Payload page) {
        uint64_t bit = first - page_start;
        found.is_set = (byte_at(page, row, bit / 8) >> bit % 8 & 1) != 0;
        for (; bit < end; bit = round_up(bit + 1, 8)) {
            const unsigned unlike = (byte_at(page, row, bit / 8) ^ (found.is_set ? 0xffU : 0U)) >> bit % 8;
            if (unlike == 0) continue;
            bit += std::countr_zero(unlike);
            break;
        }
        found.end = std::min(range.end, (page_start + bit) * grain_sectors_);
    });
    co_return found;
}

Task<Status> FlashBitmap::set(Row row, Range range) {
    const uint64_t end = divide_up(range.end, grain_sectors_);
    Status status = Status::ok;
    for (uint64_t grain = range.begin / grain_sectors_; status == Status::ok && grain < end;
         grain = round_up(grain + 1, page_grains_)) {
        status = co_await area_.pages().change(grain / page_grains_, [&](PagedMap::Payload page) {
            const uint64_t row_bytes = page_grains_ / 8;
            if (run_of(page).get() != run_) {
                for (uint64_t i = 0; i < row_bytes; ++i) rows_of(page)[i] = byte_at(page, Row::has, i);
                if (incremental_) std::fill_n(rows_of(page) + row_bytes, row_bytes, 0);
                run_of(page).set(run_);
            }
            uint8_t* bits = rows_of(page) + (row == Row::has ? 0 : row_bytes);
            const uint64_t page_start = round_down(grain, page_grains_);
            for (uint64_t bit = grain - page_start; bit < std::min(page_grains_, end - page_start); ++bit)
                bits[bit / 8] |= 1 << bit % 8;
            count(page, grain / page_grains_);
        });
    }
    co_return status;
}

void FlashBitmap::count(PagedMap::Payload page, uint64_t number) {
    const uint64_t run = run_of(page).get();
    const uint64_t row_bytes = page_grains_ / 8;
    int had = 0;
    int unchanged = 0;
    for (uint64_t i = 0; run >= base_run_ && i < row_bytes; i += sizeof(uint32_t)) {
        const uint32_t has = reinterpret_cast<const Le32*>(rows_of(page) + i)->get();
        if (has == 0) continue;
        had += std::popcount(has);
        unchanged += std::popcount(
            incremental_ ? has & ~reinterpret_cast<const Le32*>(rows_of(page) + row_bytes + i)->get() : has);
    }
    tallies_[number] = {static_cast<uint16_t>(run < run_ ? unchanged : had),
                        static_cast<uint16_t>(unchanged)};
}

Task<Status> FlashBitmap::survey_next() {
    const uint64_t number = surveyed_;
    const Status status =
        co_await area_.pages().read(number, [&](PagedMap::Payload page) { count(page, number); });
    if (status == Status::ok && surveyed_ == number) ++surveyed_;
    co_return status;
}

uint32_t FlashBitmap::percent(uint16_t Tally::*field) const {
    uint64_t sum = 0;
    for (const Tally& tally : tallies_) sum += tally.*field;
    return static_cast<uint32_t>(sum * 100 / grains_);
}

}  // namespace svc::vdisk
