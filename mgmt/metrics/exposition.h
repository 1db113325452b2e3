// A page in Prometheus's text format, while it is put together.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/meter.h"

namespace svc::mgmt {

using Labels = std::vector<std::pair<std::string_view, std::string>>;

// Names are given without "svcnode_". A metric's first help stands.
class Exposition {
public:
    Exposition();
    ~Exposition();

    void gauge(std::string_view name, std::string_view help, const Labels& labels, double value);
    void counter(std::string_view name, std::string_view help, const Labels& labels, double value);
    void latencies(std::string_view name, std::string_view help, const Labels& labels, const Tally& tally);

    // Leaves it empty.
    std::string finish();

private:
    struct Families;
    std::unique_ptr<Families> families_;
};

inline Labels with_label(Labels labels, std::string_view name, std::string_view value) {
    labels.emplace_back(name, value);
    return labels;
}

}  // namespace svc::mgmt
