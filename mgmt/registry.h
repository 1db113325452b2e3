// The objects of one kind, found by serial, id or name, each in no more than logarithmic time.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "mgmt/records.h"
#include "mgmt/refusal.h"

namespace svc::mgmt {

// All that does not depend on the kind.
class RegistryBase {
public:
    RegistryBase(std::string_view noun, std::string_view default_name, size_t limit, uint32_t first_id = 0)
        : noun_(noun), default_name_(default_name), limit_(limit), first_id_(first_id), id_end_(first_id) {}

    size_t size() const { return by_serial_.size(); }
    size_t room() const { return limit_ - std::min(limit_, size()); }
    bool has_name(const std::string& name) const { return by_name_.contains(name); }
    bool contains(uint64_t serial) const { return by_serial_.contains(serial); }

    // The lowest free ids, with default names and no serials. Refuses to pass the limit.
    std::vector<Object> unused(size_t count) const;
    // For objects that were promised earlier, and cannot be refused now.
    std::vector<Object> unused_past_limit(size_t count) const;
    // Refuses a malformed name, or one that an object other than `owner` has.
    void check_name(const std::string& name, uint64_t owner = 0) const;

protected:
    uint32_t id_of(std::string_view name_or_id, Code if_missing) const;
    void index(const Object& object);
    void unindex(const Object& object);

    std::unordered_map<uint64_t, uint32_t> by_serial_;

private:
    std::string_view noun_;
    std::string_view default_name_;
    size_t limit_;
    uint32_t first_id_;
    std::unordered_map<std::string, Object> by_name_;
    std::set<uint32_t> free_ids_;  // Those below `id_end_`.
    uint32_t id_end_;
};

// A reference to an object lasts until it is erased, and follows its changes.
template <class T>
class Registry : public RegistryBase {
public:
    using RegistryBase::RegistryBase;

    const std::map<uint32_t, T>& by_id() const { return objects_; }
    const T& at(uint64_t serial) const { return objects_.at(by_serial_.at(serial)); }
    const T* find(uint64_t serial) const { return contains(serial) ? &at(serial) : nullptr; }
    // Throws Refusal.
    const T& named(std::string_view name_or_id, Code if_missing = Code::unsuitable_object) const {
        return objects_.at(id_of(name_or_id, if_missing));
    }

    void put(const T& object) {
        if (const T* before = find(object.serial)) unindex(*before);
        index(object);
        objects_[object.id] = object;
    }

    void erase(const T& object) {
        unindex(object);
        objects_.erase(object.id);
    }

private:
    std::map<uint32_t, T> objects_;
};

}  // namespace svc::mgmt
