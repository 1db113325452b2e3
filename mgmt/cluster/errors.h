// The failures that callers tell apart.
#pragma once

#include "core/error.h"

namespace svc::cluster {

// etcd did not answer.
class Unreachable : public Error {
public:
    using Error::Error;
};

// The request was sent, so it may have run, or may yet.
class Unanswered : public Unreachable {
public:
    using Unreachable::Unreachable;
};

// The change was not made, as the lock was lost or an update was not taken. Run the command again.
class Conflict : public Error {
public:
    using Error::Error;
};

// This node has no place in the cluster any more.
class Expelled : public Error {
public:
    using Error::Error;
};

}  // namespace svc::cluster
