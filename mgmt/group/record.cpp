#include "mgmt/group/record.h"

#include <algorithm>

namespace svc::group {

const ListedCache* Record::find(uint32_t node) const {
    const auto found = std::ranges::find(caches, node, &ListedCache::node);
    return found == caches.end() ? nullptr : &*found;
}

void Record::abandon(uint32_t node) {
    for (ListedCache& listed : caches)
        if (listed.node == node) listed.condition = Condition::abandoned;
}

}  // namespace svc::group
