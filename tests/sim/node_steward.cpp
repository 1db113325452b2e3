// Node: what mgmt is to the layers under the cache.
#include "tests/sim/node.h"
#include "tests/sim/plan_text.h"
#include "tests/sim/site.h"

namespace svc::sim {
namespace {

const Counter folded_again("layers", "old findings were folded in again");

}  // namespace

void attach(vdisk::Estate& estate, const Plan& plan, uint64_t mdisk, BlockDevice& device) {
    if (plan.is_image(mdisk)) return estate.attach_mdisk(mdisk, device);
    estate.attach_mdisk(mdisk, device, plan.pool_of(mdisk), plan.extent_sectors, plan.layout());
}

std::vector<std::byte> Node::stored_marks(uint64_t vdisk) {
    return member ? member->marks_of(vdisk) : machine_.states[group::marks_key(vdisk)];
}

void Node::store_marks(uint64_t vdisk, std::vector<std::byte> marks, CallbackOf<bool> done) {
    if (tracing())
        say("node {} saves vdisk {}'s {}", machine_.id, vdisk, describe(*vdisk::Marks::parse(marks)));
    site_.on_layer_step(machine_.id);
    member ? member->save_marks(vdisk, std::move(marks), done)
           : save(group::marks_key(vdisk), std::move(marks), done);
}

cache::Volume* Node::volume_of(uint64_t vdisk) const {
    const auto found = stacks.find(vdisk);
    return found == stacks.end() ? nullptr : found->second.volume;
}

void Node::drain(uint64_t vdisk, Done done) {
    if (cache::Volume* const volume = volume_of(vdisk)) return volume->drain(std::move(done));
    process.post([done] { done(Status::offline); });
}

void Node::hold(uint64_t vdisk, Done done) {
    say("node {} holds vdisk {}", machine_.id, vdisk);
    site_.on_layer_step(machine_.id);
    if (cache::Volume* const volume = volume_of(vdisk)) return volume->hold(std::move(done));
    process.post([done] { done(Status::offline); });
}

void Node::release(uint64_t vdisk, bool forget_pages) {
    say("node {} releases vdisk {}{}", machine_.id, vdisk, forget_pages ? ", and forgets its pages" : "");
    if (cache::Volume* const volume = volume_of(vdisk)) volume->release(forget_pages);
}

void Node::set_prepared(uint64_t vdisk, bool prepared) {
    if (cache::Volume* const volume = volume_of(vdisk)) volume->set_prepared(prepared);
}

void Node::on_findings() {
    has_findings_ = true;
    if (std::exchange(reporting_, true)) return;
    process.post_after(spread(microsecond, 10 * millisecond), [this] { report_findings(); });
}

// A report that has left may arrive after its node has died, or has given the vdisk away.
void Node::report_findings() {
    has_findings_ = false;
    const std::vector<vdisk::Findings> reports = estate.take_findings();
    const auto denials = std::make_shared<std::vector<vdisk::Denial>>();
    const Action fold = [this, reports, denials] { *denials = site_.management.fold(reports); };
    const Action folded = [this, denials] {
        for (const vdisk::Denial& denial : *denials) estate.deny(denial);
        reporting_ = false;
        if (has_findings_) on_findings();
    };
    after(one_in(4) ? between(0, site_.plan.configuration_delay) : 0, [=, this] { learn(fold, folded); });
    if (!one_in(8) || site_.hosts.quiet) return;
    after(spread(10 * millisecond, 5 * second), [this, reports] {
        folded_again();
        site_.management.fold(reports);
    });
}

}  // namespace svc::sim
