#include "cache/copies.h"

#include <cstring>
#include <utility>

namespace svc::cache {

uint64_t Copies::count_of(uint64_t vdisk) const {
    const auto found = sets_.find(vdisk);
    return found == sets_.end() ? 0 : found->second.count;
}

Copies::Set& Copies::set_of(uint64_t vdisk) {
    const auto [entry, added] = sets_.try_emplace(vdisk);
    if (added) entry->second.key = table_.new_key();
    return entry->second;
}

void Copies::erase_if_unused(uint64_t vdisk, const Set& set) {
    if (set.count == 0 && !set.expected) sets_.erase(vdisk);
}

void Copies::expect(uint64_t vdisk, bool expected) {
    Set& set = set_of(vdisk);
    set.expected = expected;
    erase_if_unused(vdisk, set);
}

void Copies::begin_write(uint64_t vdisk, uint64_t sector, uint32_t sectors) {
    arriving_.vdisk = vdisk;
    arriving_.sector = sector;
    arriving_.span = {arriving_.pages.data(), static_cast<uint32_t>(sector % page_sectors * sector_bytes),
                      sectors * sector_bytes};
    for (std::byte*& data : std::span(arriving_.pages).first(arriving_.span.page_count()))
        data = table_.data_of(table_.take());
}

void Copies::append(std::span<const std::byte> data, uint64_t message) {
    const auto bytes = static_cast<uint32_t>(data.size());
    arriving_.span.subspan(arriving_.filled, bytes).copy_from(data.data());
    arriving_.filled += bytes;
    if (missing_bytes() > 0) return;

    const std::span frames = std::span(arriving_.pages).first(arriving_.span.page_count());
    const uint64_t end = arriving_.sector + arriving_.span.size / sector_bytes;
    uint64_t index = arriving_.sector / page_sectors;
    for (const std::byte* frame : frames) {
        Page& page = table_.page_at(frame);
        page.index = index++;
        page.valid = page.dirty = mask_within(page.index, arriving_.sector, end);
    }
    commit(arriving_.vdisk, frames, message);
    arriving_.span = {};
    arriving_.filled = 0;
}

void Copies::drop_unfinished_write() {
    for (const std::byte* frame : std::span(arriving_.pages).first(arriving_.span.page_count()))
        table_.unpin(table_.page_at(frame));
    arriving_.span = {};
    arriving_.filled = 0;
}

void Copies::put_page(uint64_t vdisk, uint64_t index, SectorMask dirty, const std::byte* data) {
    Page& page = table_.take();
    page.index = index;
    page.valid = page.dirty = dirty;
    std::byte* const frame = table_.data_of(page);
    std::memcpy(frame, data, page_bytes);
    commit(vdisk, {&frame, 1}, 0);
}

void Copies::commit(uint64_t vdisk, std::span<std::byte* const> frames, uint64_t message) {
    Set& set = set_of(vdisk);
    CacheSlice& memory = table_.memory();
    for (const std::byte* frame : frames) {
        Page& fresh = table_.page_at(frame);
        if (const Page* old = table_.find(set.key, fresh.index)) table_.inherit(fresh, *old);
        memory.describe(table_.frame_of(fresh), vdisk, fresh.index, fresh.dirty);
    }
    memory.commit();
    // Last page first, so that the frames that this frees are given out again in their order.
    for (size_t i = frames.size(); i-- > 0;) {
        Page& fresh = table_.page_at(frames[i]);
        if (Page* old = table_.find(set.key, fresh.index)) drop(set, *old);
        fresh.age = message;
        table_.insert(fresh, set.key, fresh.index);
        add(set, fresh);
    }
}

void Copies::keep(Page& page, uint64_t vdisk) { add(set_of(vdisk), page); }

void Copies::add(Set& set, Page& page) {
    page.flags.copy = true;
    set.pages.push_back(page);
    ++set.count;
    ++count_;
}

void Copies::drop(Set& set, Page& page) {
    table_.memory().forget(table_.frame_of(page));
    page.unlink();
    page.dirty = 0;
    table_.remove(page);
    table_.unpin(page);
    --set.count;
    --count_;
}

void Copies::release(uint64_t vdisk, uint64_t first, uint32_t count, uint64_t up_to) {
    const auto found = sets_.find(vdisk);
    if (found == sets_.end()) return;
    Set& set = found->second;
    for (uint32_t i = count; i-- > 0;)
        if (Page* page = table_.find(set.key, first + i); page != nullptr && page->age <= up_to)
            drop(set, *page);
    erase_if_unused(vdisk, set);
}

uint64_t Copies::hand_out(uint64_t vdisk, List<Page>& pages) {
    Set& set = set_of(vdisk);
    pages.splice_back(set.pages);
    count_ -= std::exchange(set.count, 0);
    const uint64_t key = std::exchange(set.key, table_.new_key());
    erase_if_unused(vdisk, set);
    return key;
}

void Copies::discard_all() {
    for (auto& [vdisk, set] : sets_)
        for (Page& page : set.pages) drop(set, page);
    std::erase_if(sets_, [](const auto& entry) { return !entry.second.expected; });
}

}  // namespace svc::cache
