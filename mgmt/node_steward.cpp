#include "mgmt/node_steward.h"

#include "cache/volume.h"

namespace svc::mgmt {

void NodeSteward::serve_alone(Storage& storage, group::States stored) {
    storage_ = &storage;
    stored_ = std::move(stored);
}

void NodeSteward::serve_in_group(Storage& storage, group::Member& member) {
    storage_ = &storage;
    member_ = &member;
}

// A single node's vdisks have never moved, so their tenures are their serials.
std::vector<std::byte> NodeSteward::stored_marks(uint64_t vdisk) {
    if (member_ != nullptr) return member_->marks_of(vdisk);
    const auto found = stored_.find(group::marks_key(vdisk));
    return found != stored_.end() ? found->second : std::vector<std::byte>();
}

void NodeSteward::store_marks(uint64_t vdisk, std::vector<std::byte> marks, CallbackOf<bool> done) {
    if (member_ != nullptr) return member_->save_marks(vdisk, std::move(marks), done);
    saves_[vdisk] = {marks, done};
    homes_.front().states.save(group::marks_key(vdisk), std::move(marks), [this, vdisk](bool stored) {
        Save save = std::move(saves_.extract(vdisk).mapped());
        if (stored) stored_[group::marks_key(vdisk)] = std::move(save.marks);
        save.done(stored);
    });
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
