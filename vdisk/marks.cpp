// Little-endian words of 64 bits: the version, and then each subject and its value. Their store has the
// checksum.
#include "vdisk/marks.h"

#include "core/endian.h"

namespace svc::vdisk {

std::optional<Marks> Marks::parse(std::span<const std::byte> bytes) {
    Marks marks;
    if (bytes.empty()) return marks;
    const auto word = [bytes](size_t index) { return read_struct<Le64>(bytes, index * sizeof(Le64))->get(); };
    const size_t words = bytes.size() / sizeof(Le64);
    if (bytes.size() % (2 * sizeof(Le64)) != sizeof(Le64) || word(0) != current_version) return std::nullopt;
    for (size_t index = 1; index < words; index += 2) marks.values[word(index)] = word(index + 1);
    return marks;
}

std::vector<std::byte> Marks::bytes() const {
    std::vector<Le64> words(1 + 2 * values.size());
    auto next = words.begin();
    next++->set(current_version);
    for (const auto& [subject, value] : values) {
        next++->set(subject);
        next++->set(value);
    }
    const std::span raw = std::as_bytes(std::span(words));
    return {raw.begin(), raw.end()};
}

}  // namespace svc::vdisk
