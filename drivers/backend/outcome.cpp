#include "drivers/backend/outcome.h"

#include <scsi/sg_lib.h>

#include <array>
#include <cerrno>

#include "core/error.h"

namespace svc::backend {
namespace {

Severity not_ready_severity(uint8_t asc, uint8_t ascq) {
    if (asc != 0x04) return Severity::lost;
    switch (ascq) {
        case 0x01:                         // Becoming ready.
        case 0x07:                         // Operation in progress.
        case 0x14: return Severity::busy;  // Space allocation in progress.
        case 0x0a:                         // The port's ALUA state: changing, standby, unavailable.
        case 0x0b:
        case 0x0c: return Severity::attention;
        default: return Severity::lost;
    }
}

Severity sense_severity(const sg_scsi_sense_hdr& sense) {
    // A deferred error is about an earlier command, and this one did not run.
    if (sense.response_code == 0x71 || sense.response_code == 0x73) return Severity::busy;
    switch (sense.sense_key) {
        case SPC_SK_RECOVERED_ERROR: return Severity::ok;
        case SPC_SK_NO_SENSE:
        case SPC_SK_ABORTED_COMMAND: return Severity::busy;
        case SPC_SK_NOT_READY: return not_ready_severity(sense.asc, sense.ascq);
        case SPC_SK_MEDIUM_ERROR: return Severity::medium;
        case SPC_SK_HARDWARE_ERROR: return Severity::hardware;
        case SPC_SK_ILLEGAL_REQUEST:
            if (sense.asc == 0x25) return Severity::lost;                            // The LUN is gone.
            return sense.asc == 0x21 ? Severity::attention : Severity::unsupported;  // It may have shrunk.
        case SPC_SK_UNIT_ATTENTION: {
            // A new medium, a reset, changed parameters, cleared commands or changed LUNs.
            const bool changed =
                (sense.asc >= 0x28 && sense.asc <= 0x2a) || sense.asc == 0x2f || sense.asc == 0x3f;
            return changed ? Severity::attention : Severity::busy;
        }
        case SPC_SK_DATA_PROTECT:
            return sense.asc == 0x27 && sense.ascq == 0x07 ? Severity::no_space : Severity::failed;
        default: return Severity::failed;
    }
}

Severity errno_severity(int error_number) {
    switch (error_number) {
        case EINTR:
        case EAGAIN:
        case ENOMEM: return Severity::busy;
        case EIO:
        case ENODATA:
        case EILSEQ: return Severity::medium;
        case ENOSPC:
        case EDQUOT: return Severity::no_space;
        case EOPNOTSUPP: return Severity::unsupported;
        case ENXIO:
        case ENODEV:
        case ENOLINK:
        case ENOTCONN:
        case ESTALE:
        case ETIMEDOUT: return Severity::lost;
        default: return Severity::failed;
    }
}

}  // namespace

std::string Outcome::text() const {
    if (error_number != 0) return fmt::format("{}: {}", what, errno_text(error_number));
    if (sense_key == 0) return what;
    std::array<char, 128> key{};
    std::array<char, 128> detail{};
    return fmt::format("{} ({})", sg_get_sense_key_str(sense_key, key.size(), key.data()),
                       sg_get_asc_ascq_str(asc, ascq, detail.size(), detail.data()));
}

Outcome scsi_outcome(uint8_t status, std::span<const uint8_t> sense) {
    switch (status) {
        case SAM_STAT_GOOD:
        case SAM_STAT_CONDITION_MET: return {};
        case SAM_STAT_BUSY: return {Severity::busy, "BUSY"};
        case SAM_STAT_TASK_ABORTED: return {Severity::busy, "TASK ABORTED"};
        case SAM_STAT_TASK_SET_FULL: return {Severity::queue_full, "TASK SET FULL"};
        case SAM_STAT_RESERVATION_CONFLICT: return {Severity::conflict, "RESERVATION CONFLICT"};
        case SAM_STAT_CHECK_CONDITION: break;
        default: return {Severity::lost, "an unknown SCSI status"};
    }
    sg_scsi_sense_hdr header{};
    if (!sg_scsi_normalize_sense(sense.data(), static_cast<int>(sense.size()), &header))
        return {Severity::hardware, "CHECK CONDITION without sense data"};
    return {sense_severity(header), "CHECK CONDITION", 0, header.sense_key, header.asc, header.ascq};
}

Outcome errno_outcome(const char* what, int error_number) {
    return {errno_severity(error_number), what, error_number};
}

}  // namespace svc::backend
