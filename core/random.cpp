#include "core/random.h"

#include <cstdlib>

namespace svc {

void SystemRandom::fill(std::span<std::byte> bytes) { arc4random_buf(bytes.data(), bytes.size()); }

}  // namespace svc
