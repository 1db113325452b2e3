#include "mgmt/node_steward.h"

#include "cache/volume.h"
#include "mgmt/rescue/copy_keeper.h"

namespace svc::mgmt {

void NodeSteward::serve_alone(Storage& storage, group::States stored) {
    storage_ = &storage;
    stored_ = std::move(stored);
}

void NodeSteward::serve_in_group(Storage& storage, group::Member& member) {
    storage_ = &storage;
    member_ = &member;
}

// The last owner may have died before it could copy them to the mdisks.
std::vector<std::byte> NodeSteward::stored_marks(uint64_t vdisk) {
    std::vector<std::byte> marks = marks_of(vdisk);
    copy_marks(vdisk, marks);
    return marks;
}

// A single node's vdisks have never moved, so their tenures are their serials.
std::vector<std::byte> NodeSteward::marks_of(uint64_t vdisk) const {
    if (member_ != nullptr) return member_->marks_of(vdisk);
    const auto found = stored_.find(group::marks_key(vdisk));
    return found != stored_.end() ? found->second : std::vector<std::byte>();
}

void NodeSteward::store_marks(uint64_t vdisk, std::vector<std::byte> marks, CallbackOf<bool> done) {
    marks = rescue::as_edition_after(marks, marks_of(vdisk));
    saves_[vdisk] = {marks, done};
    const CallbackOf<bool> then = [this, vdisk](bool stored) { on_marks_stored(vdisk, stored); };
    if (member_ != nullptr) return member_->save_marks(vdisk, std::move(marks), then);
    homes_.front().states.save(group::marks_key(vdisk), std::move(marks), then);
}

// Only now do they go to the mdisks, which must not have a decision that the next owner may lack.
void NodeSteward::on_marks_stored(uint64_t vdisk, bool stored) {
    const Save save = std::move(saves_.extract(vdisk).mapped());
    if (!stored) return save.done(false);
    if (member_ == nullptr) stored_[group::marks_key(vdisk)] = save.marks;
    copy_marks(vdisk, save.marks);
    storage_->copy_keeper().when_copied([done = save.done] { done(true); });
}

void NodeSteward::copy_marks(uint64_t vdisk, const std::vector<std::byte>& marks) {
    StoreChange change{rescue::marks_kind, vdisk};
    if (!marks.empty()) {
        const uint64_t tenure = member_ != nullptr ? homes_.front().vdisks.at(vdisk).tenure : vdisk;
        change.record = put(DiskState{tenure, marks}).record;
    }
    storage_->copy_keeper().note({std::move(change)});
}

void NodeSteward::at_home(uint64_t vdisk, std::function<void(Volumes&)> work) {
    const uint32_t number = storage_->home_of(vdisk);
    Home& home = homes_[number];
    if (number == 0) return work(home.volumes);
    home.reactor.post([&home, work = std::move(work)] { work(home.volumes); });
}

void NodeSteward::control(uint64_t vdisk, void (Volumes::*start)(uint64_t, Done), Done done) {
    const Done answer = [&first = homes_.front().reactor, done = std::move(done)](Status status) {
        first.post([done, status] { done(status); });
    };
    at_home(vdisk, [=](Volumes& volumes) { (volumes.*start)(vdisk, answer); });
}

void NodeSteward::release(uint64_t vdisk, bool forget_pages) {
    at_home(vdisk, [=](Volumes& volumes) { volumes.release(vdisk, forget_pages); });
}

void NodeSteward::set_prepared(uint64_t vdisk, bool prepared) {
    at_home(vdisk, [=](Volumes& volumes) {
        if (volumes.has(vdisk)) volumes.at(vdisk).set_prepared(prepared);
    });
}

}  // namespace svc::mgmt
