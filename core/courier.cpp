#include "core/courier.h"

#include <memory>

namespace svc {

void Courier::send_large(std::function<void()> job) {
    send([parcel = new std::function<void()>(std::move(job))] {
        const std::unique_ptr<std::function<void()>> owned(parcel);
        (*owned)();
    });
}

}  // namespace svc
