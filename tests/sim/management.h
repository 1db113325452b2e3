// What management is to the layers: it keeps the books, stores each draft as one version of the
// configuration, and folds the owners' findings in.
#pragma once

#include "tests/sim/witness.h"
#include "vdisk/draft.h"

namespace svc::sim {

struct Site;

class Management {
public:
    using Steps = std::function<void(vdisk::Draft&, Configuration&)>;

    explicit Management(Site& site);

    // False if the draft objects, and then nothing has changed.
    bool change(std::string_view what, const Steps& steps);
    std::vector<vdisk::Denial> fold(const std::vector<vdisk::Findings>& reports);

    // Stamps have room only for small numbers, so vdisks have a series of their own.
    uint64_t new_vdisk_serial() { return next_vdisk_++; }
    uint64_t new_serial() { return next_serial_++; }
    const vdisk::Books& books() const { return books_; }
    const vdisk::Catalog& catalog() const { return books_.catalog(); }

    // Fills each mdisk, but for that many extents, with a vdisk that no node hears of.
    void add_ballast(uint64_t free_extents);
    void drop_ballast();
    bool may_lack_space(uint64_t vdisk) const;
    // It is the target of a FlashCopy that has stopped, or is about to.
    bool is_incomplete(uint64_t vdisk) const;

    std::set<uint64_t> emptying;  // Mdisks.
    Witness witness;

private:
    vdisk::Draft::Context context();
    void commit(const vdisk::Draft::Outcome& outcome, Configuration next);

    Site& site_;
    vdisk::Books books_;
    test::SeededRandom random_;
    uint64_t next_vdisk_ = 1;
    uint64_t next_serial_ = 1000;
    std::vector<uint64_t> ballast_;
};

}  // namespace svc::sim
