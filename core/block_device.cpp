#include "core/block_device.h"

namespace svc {

const char* describe(Status status) {
    switch (status) {
        case Status::ok: return "ok";
        case Status::medium_error: return "medium error";
        case Status::offline: return "offline";
        case Status::no_space: return "out of space";
        case Status::failed: return "device failure";
        case Status::space_pending: return "waiting for space";
        case Status::write_protected: return "write protected";
    }
    PANIC("unknown status");
}

}  // namespace svc
