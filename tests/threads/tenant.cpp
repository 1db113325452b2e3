#include "tests/threads/tenant.h"

#include <algorithm>

#include "tests/support/scsi_requests.h"

namespace svc::test {

using Function = scsi::TaskManagement::Function;

class Tenant::Visit final : public Poller {
public:
    Visit(Tenant& tenant, uint32_t shard)
        : tenant_(tenant),
          shard_(shard),
          nexus_(*tenant.yard_.gate(shard).open_nexus(initiator(tenant.number_), port(), [this] {
              ASSERT(!linked());
              close();
          })) {
        tenant.crew_.reactor(shard).add_poller(*this);
    }

    bool poll() override {
        bool worked = false;
        for (Flight& flight : flights_) {
            if (flight.command && !flight.command->retired) continue;
            if (flight.command) judge(flight);
            launch(flight);
            worked = true;
        }
        if (worked && !managing_ && tenant_.dice_.one_in(4)) abort_some();
        if (good_commands_ >= 100) leave();
        return worked;
    }

private:
    struct Flight {
        std::optional<ScsiCommand> command;
        Slot* slot = nullptr;
        uint32_t version = 0;  // Of a write.
    };

    void launch(Flight& flight) {
        Slot* slot = nullptr;
        do {
            slot = &tenant_.slots_[tenant_.dice_.below(tenant_.slots_.size())];
        } while (std::ranges::find(flights_, slot, &Flight::slot) != flights_.end());
        flight.slot = slot;
        flight.version = 0;
        ScsiRequest request = requests::read(slot->lba, slot->sectors);
        if (tenant_.dice_.one_in(2)) {
            constexpr uint8_t fua = 0x08;
            flight.version = ++slot->last_version;
            slot->possible.insert(flight.version);
            request =
                requests::write(slot->lba, slot->contents(flight.version), tenant_.dice_.one_in(4) ? fua : 0);
        }
        flight.command.emplace(tenant_.crew_.shard(shard_).run_queue(), nexus_, ++last_tag_,
                               requests::on_lun(slot->lun, std::move(request)));
        nexus_.submit(*flight.command);
    }

    void judge(const Flight& flight) {
        const std::string& outcome = flight.command->outcome;
        if (outcome == "dropped" || outcome.starts_with("6/")) return;
        ASSERT(outcome == "good");
        ++good_commands_;
        if (flight.version == 0) return flight.slot->check(flight.command->in);
        flight.slot->possible = {flight.version};
    }

    void abort_some() {
        SeededRandom& dice = tenant_.dice_;
        const ScsiCommand& victim = *flights_[dice.below(flights_.size())].command;
        const Function rare = dice.one_in(2) ? Function::lun_reset : Function::abort_task_set;
        managing_ = true;
        management_ = {.function = dice.one_in(8) ? rare : Function::abort_task,
                       .lun = victim.lun,
                       .victim_tag = victim.tag,
                       .done = [this] { managing_ = false; }};
        nexus_.manage(management_);
    }

    // The tenant is another shard's from here on.
    void leave() {
        unlink();
        if (tenant_.visits_.size() == visits) return close();
        const auto next =
            static_cast<uint32_t>((shard_ + 1 + tenant_.dice_.below(Crew::size - 1)) % Crew::size);
        tenant_.crew_.mesh().courier(shard_, next).send([&tenant = tenant_, next] { tenant.visit(next); });
    }

    void close() {
        nexus_.close([this] {
            ASSERT(!managing_);
            for (const Flight& flight : flights_) ASSERT(flight.command->retired);
            tenant_.closed_.count_down();
        });
    }

    Tenant& tenant_;
    const uint32_t shard_;
    scsi::Nexus& nexus_;
    std::array<Flight, 8> flights_;
    uint64_t last_tag_ = 0;
    uint32_t good_commands_ = 0;
    bool managing_ = false;
    scsi::TaskManagement management_;
};

Tenant::Tenant(Crew& crew, scsi::Switchyard& yard, uint32_t number, std::latch& closed)
    : crew_(crew), yard_(yard), number_(number), closed_(closed), dice_(number) {
    constexpr std::array sizes{1U, page_sectors, slot_sectors};
    for (uint32_t lun = 0; lun < luns; ++lun)
        for (uint64_t slot = 0; slot < slots_per_lun; ++slot)
            slots_.push_back(
                {lun, (uint64_t{number} * slots_per_lun + slot) * slot_sectors, sizes[slot % sizes.size()]});
}

Tenant::~Tenant() = default;

scsi::InitiatorPort Tenant::initiator(uint32_t number) {
    return {scsi::Protocol::iscsi, fmt::format("iqn.2026-12.test:{}", number)};
}

void Tenant::visit(uint32_t shard) { visits_.push_back(std::make_unique<Visit>(*this, shard)); }

void Tenant::check_medium(uint32_t lun, std::string_view medium) {
    for (Slot& slot : slots_)
        if (slot.lun == lun)
            slot.check(medium.substr(slot.lba * sector_bytes, size_t{slot.sectors} * sector_bytes));
}

std::string Tenant::Slot::contents(uint32_t version) const {
    std::string data = requests::filled(static_cast<char>(version), sectors);
    const std::string stamp = fmt::format("{} {} {}", lun, lba, version);
    return version == 0 ? data : data.replace(0, stamp.size(), stamp);
}

// Once a version has been seen, no other write that went before may land.
void Tenant::Slot::check(std::string_view found) {
    std::erase_if(possible, [&](uint32_t version) { return contents(version) != found; });
    ASSERT(possible.size() == 1);
}

}  // namespace svc::test
