// Why a command was not carried out. The codes are SVC's, and its clients steer by them.
#pragma once

#include <cstdint>

#include "core/error.h"

namespace svc::mgmt {

enum class Code : uint16_t {
    object_missing = 5701,
    option_missing = 5707,
    unknown_option = 5709,
    conflicting_options = 5713,
    unsuitable_object = 5753,  // Also for an object that an action names and that does not exist.
    no_such_object = 5754,     // From a listing.
    invalid_value = 5767,
    pool_in_use = 5818,
    vdisk_in_use = 5840,
    not_mapped = 5842,
    no_space = 5860,
    host_has_mappings = 5871,
    already_mapped = 5878,
    lun_taken = 5879,
    wrong_state = 5903,
    sizes_differ = 5924,
    in_remote_group = 5951,
    already_replicated = 5959,
    no_direction = 5963,
    wrong_remote_state = 5982,
    failed = 6033,  // By a fault of the node or its back end, not of the command.
    limit_reached = 6034,
    already_exists = 6035,
    mapped_elsewhere = 6071,
    not_authorized = 6253,
    same_vdisk = 6303,
    no_such_copy = 6353,
    same_pool = 6430,
    extent_sizes_differ = 6446,
    bad_name = 6527,
    bad_port_name = 6578,
    unknown_command = 7205,
};

class Refusal : public Error {
public:
    template <class... Arguments>
    Refusal(Code its_code, fmt::format_string<Arguments...> format, Arguments&&... arguments)
        : Error("CMMVC{}E {}", static_cast<unsigned>(its_code),
                fmt::vformat(format, fmt::make_format_args(arguments...))),
          code(its_code) {}

    // Without the code.
    std::string_view reason() const { return std::string_view(what()).substr(sizeof "CMMVC0000E"); }

    Code code;
};

// Its cause is likely to end within moments.
class PassingRefusal : public Refusal {
public:
    using Refusal::Refusal;
};

}  // namespace svc::mgmt
