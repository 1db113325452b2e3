#include "mgmt/registry.h"

#include "mgmt/text.h"

namespace svc::mgmt {

std::vector<Object> RegistryBase::unused(size_t count) const {
    if (count > room())
        throw Refusal(Code::limit_reached, "A system may have at most {} {}s; remove one first", limit_,
                      noun_);
    return unused_past_limit(count);
}

std::vector<Object> RegistryBase::unused_past_limit(size_t count) const {
    std::vector<Object> objects;
    auto gap = free_ids_.begin();
    uint32_t fresh = id_end_;
    uint32_t number = 0;
    while (objects.size() < count) {
        Object& object = objects.emplace_back();
        object.id = gap != free_ids_.end() ? *gap++ : fresh++;
        number = std::max(number, object.id - first_id_);
        do object.name = fmt::format("{}{}", default_name_, number++);
        while (by_name_.contains(object.name));
    }
    return objects;
}

void RegistryBase::check_name(const std::string& name, uint64_t owner) const {
    if (!is_object_name(name))
        throw Refusal(Code::bad_name, "\"{}\" will not do, as {}", name, object_name_rule);
    if (const auto taken = by_name_.find(name); taken != by_name_.end() && taken->second.serial != owner)
        throw Refusal(Code::already_exists, "The {} {} already exists; choose another name", noun_, name);
}

uint32_t RegistryBase::id_of(std::string_view name_or_id, Code if_missing) const {
    const std::string name(trimmed(name_or_id));
    if (const auto named = by_name_.find(name); named != by_name_.end()) return named->second.id;
    const auto id = parse_number(name);
    if (id && *id >= first_id_ && *id < id_end_ && !free_ids_.contains(static_cast<uint32_t>(*id)))
        return static_cast<uint32_t>(*id);
    // Automation asks for absent objects all the time, and must not pay for comparing thousands of names.
    constexpr size_t most_compared = 256;
    std::vector<std::string> names;
    if (!id && size() <= most_compared)
        for (const auto& [known, object] : by_name_) names.push_back(known);
    throw Refusal(if_missing, "The {} {} does not exist{}", noun_, name.empty() ? "\"\"" : name,
                  suggestion(name, names));
}

void RegistryBase::index(const Object& object) {
    by_serial_[object.serial] = object.id;
    by_name_[object.name] = object;
    while (id_end_ <= object.id) free_ids_.insert(id_end_++);
    free_ids_.erase(object.id);
}

void RegistryBase::unindex(const Object& object) {
    by_serial_.erase(object.serial);
    // Among many changes at once, another object may have the name already.
    if (const auto named = by_name_.find(object.name);
        named != by_name_.end() && named->second.serial == object.serial)
        by_name_.erase(named);
    free_ids_.insert(object.id);
}

}  // namespace svc::mgmt
