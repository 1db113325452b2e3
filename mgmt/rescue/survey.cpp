#include "mgmt/rescue/survey.h"

#include "core/assert.h"
#include "core/error.h"
#include "core/page_buffer.h"
#include "mgmt/records.h"

namespace svc::mgmt::rescue {
namespace {

// Reads ahead, as most frames are one page.
class SlotReader {
public:
    SlotReader(const Disk& disk, uint32_t node, bool clustered, uint32_t slot)
        : disk_(disk), area_(disk.layout(), clustered), node_(node), slot_(slot) {}

    // As far as it is whole: the tag of its last frame, and the records then.
    std::optional<Backup> read() {
        std::optional<Backup> whole;
        for (uint64_t page = 0; has(page + 1); page += frame_pages(whole->tag.payload_bytes)) {
            const Tag tag = Tag::parse(std::string_view(bytes_).substr(page * page_bytes));
            is_too_new = page == 0 && tag.condition == Tag::Condition::too_new;
            if (!tag.is(whole ? Tag::Kind::entry : Tag::Kind::snapshot) || tag.page != page ||
                !tag.is_of(disk_.label.system_id, disk_.label.serial, node_) ||
                (whole && tag.snapshot != whole->tag.snapshot) || !has(page + frame_pages(tag.payload_bytes)))
                break;
            const auto payload =
                std::string_view(bytes_).substr(page * page_bytes + Tag::bytes, tag.payload_bytes);
            if (!tag.describes(payload)) break;
            if (whole)
                apply_changes(whole->records, payload);
            else
                whole = {tag, unpack(payload)};
            whole->tag = tag;
        }
        return whole;
    }

    bool is_too_new = false;

private:
    bool has(uint64_t pages) {
        const uint64_t held = bytes_.size() / page_bytes;
        if (pages <= held || pages > area_.slot_pages()) return pages <= held;
        // A bad sector beyond the end of the log must not spoil it.
        for (const uint64_t end : {std::clamp(2 * held, pages, area_.slot_pages()), pages}) {
            const auto more = disk_.read(area_.address(node_, slot_, held), (end - held) * page_bytes);
            if (!more) continue;
            bytes_ += *more;
            return true;
        }
        return false;
    }

    const Disk& disk_;
    const Area area_;
    const uint32_t node_;
    const uint32_t slot_;
    std::string bytes_;
};

Tag read_head(const Disk& disk, uint32_t node) {
    const auto page = disk.read(Area(disk.layout(), true).head(node), page_bytes);
    if (!page) return {Tag::Condition::damaged};
    const Tag head = Tag::parse(*page);
    // The area is not formatted, and may hold what another system left.
    const bool is_own = head.is(Tag::Kind::head) && head.is_of(disk.label.system_id, disk.label.serial, node);
    return is_own || head.condition != Tag::Condition::valid ? head : Tag{Tag::Condition::blank};
}

void merge_marks(Records& merged, const Records& more) {
    const auto age = [](const std::string& record) {
        const auto marks = parse_record<DiskState>(record);
        return std::pair(marks.serial, edition_of(marks.bytes));
    };
    for (const auto& [name, record] : more) {
        if (name.first != marks_kind) continue;
        std::string& kept = merged.try_emplace(name, record).first->second;
        if (record != kept && age(record) > age(kept)) kept = record;
    }
}

class RecordStore final : public Store {
public:
    explicit RecordStore(const Records& records) : records_(records) {}

    std::vector<std::string> load(std::string_view kind) override {
        std::vector<std::string> found;
        for (auto& [key, record] : load_by_key(kind)) found.push_back(std::move(record));
        return found;
    }
    std::map<uint64_t, std::string> load_by_key(std::string_view kind) override {
        std::map<uint64_t, std::string> found;
        for (auto next = records_.lower_bound({std::string(kind), 0});
             next != records_.end() && next->first.first == kind; ++next)
            found.emplace(next->first.second, next->second);
        return found;
    }
    void commit(const std::vector<StoreChange>& /*changes*/) override { PANIC("a copy is only read"); }

private:
    const Records& records_;
};

}  // namespace

std::unique_ptr<Store> store_of(const Records& records) { return std::make_unique<RecordStore>(records); }

std::optional<std::string> Disk::read(uint64_t address, uint64_t bytes) const {
    std::string all(bytes, '\0');
    PageBuffer buffer(std::min<uint64_t>(bytes, max_io_bytes) / page_bytes);
    for (uint64_t done = 0; done < bytes; done += max_io_bytes) {
        const PageSpan data =
            buffer.span(0, static_cast<uint32_t>(std::min<uint64_t>(bytes - done, max_io_bytes)));
        BlockIo io;
        reactor->call_and_wait([&](Callback then) {
            io.prepare(Operation::read, (address + done) / sector_bytes, data.size / sector_bytes, data,
                       then);
            if (io.end() <= device->sectors()) return device->submit(io);
            io.complete(reactor->shard().run_queue(), Status::failed);
        });
        if (io.status != Status::ok) return std::nullopt;
        data.copy_to(reinterpret_cast<std::byte*>(&all[done]));
    }
    return all;
}

vdisk::MdiskLayout Disk::layout() const {
    return vdisk::MdiskLayout::plan(label.sectors, label.extent_bytes / sector_bytes);
}

std::vector<Disk> read_labels(Reactor& reactor, backend::Backend& back_end,
                              const std::vector<uint64_t>& serials) {
    std::vector<Disk> disks;
    for (const uint64_t serial : serials) {
        Disk& disk = disks.emplace_back(Disk{&reactor});
        reactor.call([&] {
            disk.device = &back_end.device(serial);
            disk.name = back_end.status(serial).name;
        });
        const auto first = disk.read(0, page_bytes);
        disk.is_readable = first.has_value();
        if (first) disk.label = backend::Label::parse(std::as_bytes(std::span(*first)));
    }
    return disks;
}

std::map<uint64_t, size_t> systems_on(const std::vector<Disk>& disks) {
    std::map<uint64_t, size_t> systems;
    for (const Disk& disk : disks)
        if (disk.label.state == backend::Label::State::valid) ++systems[disk.label.system_id];
    return systems;
}

std::string Copy::name() const { return fmt::format("node {}'s copy on {}", node, disk->name); }

Survey::Survey(const std::vector<Disk>& disks, uint64_t system) {
    for (const Disk& disk : disks) {
        if (disk.label.state != backend::Label::State::valid || disk.label.system_id != system) continue;
        members_.emplace(disk.label.serial, &disk);
        for (uint32_t node = 1; node <= lanes; ++node)
            read_copy(copies_.emplace_back(Copy{&disk, node, read_head(disk, node)}));
    }
    for (Copy& copy : copies_) {
        if (copy.head.condition != Tag::Condition::blank) continue;
        // A crash may have come between the first snapshot and its head, but then no other head names it.
        if (is_holder(copy) || (copy.reached && newest_head(copy.node) == nullptr))
            copy.damage = copy.reached ? "its head has been overwritten" : "it has been overwritten";
    }
    std::erase_if(copies_, [](const Copy& copy) {
        return copy.head.condition == Tag::Condition::blank && copy.damage.empty() && !copy.is_too_new;
    });
}

void Survey::read_copy(Copy& copy) {
    const Tag& head = copy.head;
    copy.is_too_new = head.condition == Tag::Condition::too_new;
    if (head.condition == Tag::Condition::damaged) copy.damage = "its head is damaged";
    for (const uint32_t place : {0, 1, 2, 3}) {
        // The slot that the head names comes first. Without a head, the first node's may be of either size.
        const uint32_t slot = head.slot ^ (place & 1);
        const bool clustered = head.clustered != (place >= 2);
        if (head.is(Tag::Kind::head) ? place >= 2 : !clustered && copy.node != 1) continue;
        SlotReader reader(*copy.disk, copy.node, clustered, slot);
        std::optional<Backup> whole = reader.read();
        copy.is_too_new |= reader.is_too_new && (!head.is(Tag::Kind::head) || slot == head.slot);
        if (!whole) continue;
        copy.reached = std::max(whole->tag.position, copy.reached.value_or(Position()));
        enter(whole->tag, std::move(whole->records), copy.name());
        if (head.is(Tag::Kind::head) && whole->tag.snapshot == head.snapshot && copy.reached >= head.position)
            break;
    }
    if (head.is(Tag::Kind::head) && (head.overflowed || copy.reached < head.position))
        copy.damage = head.overflowed ? "the configuration has outgrown it" : "some of it is damaged";
}

void Survey::enter(const Tag& tag, Records records, const std::string& name) {
    if (LaneEnd& end = ends_[tag.node]; tag.position > end.position) {
        end = {tag.position, tag.run};
        if (const auto facts = records.find({std::string(LocalFacts::kind), 0}); facts != records.end())
            end.local_facts = facts->second;
    }
    // Even within a lane, as positions of different runs may be ordered only by the clock.
    merge_marks(marks_[tag.position.era()], records);
    if (!records_.empty() && tag.position <= newest_.position) return;
    newest_ = tag;
    records_ = std::move(records);
    source_ = name;
}

void Survey::consider(Backup backup, const std::string& name) {
    enter(backup.tag, std::move(backup.records), name);
}

Records Survey::records() const {
    Records merged = records_;
    std::erase_if(merged, [](const auto& entry) { return entry.first.first == LocalFacts::kind; });
    if (const auto marks = marks_.find(newest_.position.era()); marks != marks_.end())
        merge_marks(merged, marks->second);
    return merged;
}

std::map<uint32_t, std::string> Survey::local_facts() const {
    std::map<uint32_t, std::string> facts;
    for (const auto& [node, end] : ends_)
        if (end.local_facts && end.position.era() == newest_.position.era()) facts[node] = *end.local_facts;
    return facts;
}

const Tag* Survey::newest_head(uint32_t node) const {
    const auto age = [](const Tag& head) { return std::tuple(head.position, head.stopped, head.time); };
    const Tag* newest = nullptr;
    for (const Copy& copy : copies_)
        if (copy.node == node && copy.head.is(Tag::Kind::head) &&
            (newest == nullptr || age(copy.head) > age(*newest)))
            newest = &copy.head;
    return newest;
}

bool Survey::has_stopped_cleanly() const {
    const Tag* head = newest_head(newest_.node);
    return head != nullptr && head->stopped && head->position == newest_.position;
}

uint64_t Survey::latest_era() const {
    uint64_t era = newest_.position.era();
    for (const Copy& copy : copies_) era = std::max(era, copy.head.position.era());
    return era;
}

bool Survey::is_holder(const Copy& copy) const {
    const Tag* head = newest_head(copy.node);
    return head != nullptr && head->position.era() >= newest_.position.era() &&
           std::ranges::count(head->holders, copy.disk->label.serial) > 0;
}

bool Survey::hides_news(const Copy& copy) const {
    if (copy.damage.empty()) return false;
    if (!copy.head.is(Tag::Kind::head)) return true;
    if (copy.head.position.era() < newest_.position.era()) return false;
    if (!ends_.contains(copy.node)) return true;
    const LaneEnd& end = ends_.at(copy.node);
    // Between runs only the clock orders ticks, and an overflowed lane has no marks that could correct it.
    if (copy.head.overflowed && end.run != copy.head.run)
        return end.position.changes <= copy.head.position.changes;
    return end.position < copy.head.position;
}

bool Survey::is_confirmed() const {
    return std::ranges::any_of(copies_, [this](const Copy& copy) {
        return copy.reached >= newest_.position || copy.head.position >= newest_.position;
    });
}

uint32_t Survey::find_running_node() const {
    for (const Copy& copy : copies_) {
        const Tag now = read_head(*copy.disk, copy.node);
        if (now.is(Tag::Kind::head) && std::tie(now.run, now.beat) != std::tie(copy.head.run, copy.head.beat))
            return copy.node;
    }
    return 0;
}

}  // namespace svc::mgmt::rescue
