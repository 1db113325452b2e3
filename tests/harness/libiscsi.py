"""The part of libiscsi 1.19's C interface that `harness.iscsi` uses."""

from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_void_p

SESSION_NORMAL = 2
HEADER_DIGEST_NONE, HEADER_DIGEST_CRC32C = 0, 3
TRANSFER_NONE, TRANSFER_READ, TRANSFER_WRITE = 0, 1, 2
RESIDUAL_OVERFLOW = 2
LUN_RESET = 5
LAST_SCSI_STATUS = 0xFF  # Larger ones are libiscsi's own: error, cancelled, timeout.


class Task(Structure):
    """The start of struct scsi_task."""

    _fields_ = (
        ("status", c_int),
        ("cdb_size", c_int),
        ("direction", c_int),
        ("expected_length", c_int),
        ("cdb", c_uint8 * 16),
        ("residual_status", c_int),
        ("residual", c_size_t),
        ("error_type", c_uint8),
        ("sense_key", c_int),
        ("asc_ascq", c_int),
        ("sense_specific", c_uint32),
        ("data_in_size", c_int),
        ("data_in", c_void_p),
    )


class Data(Structure):
    """struct iscsi_data"""

    _fields_ = (("size", c_size_t), ("data", c_char_p))


Callback = CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_void_p)
library = CDLL("libiscsi.so.7")


def _declare(name: str, result: type | None, *arguments: type) -> None:
    function = getattr(library, name)
    function.restype, function.argtypes = result, arguments


_declare("iscsi_create_context", c_void_p, c_char_p)
_declare("iscsi_destroy_context", c_int, c_void_p)
_declare("iscsi_get_error", c_char_p, c_void_p)
_declare("iscsi_set_targetname", c_int, c_void_p, c_char_p)
_declare("iscsi_set_session_type", c_int, c_void_p, c_int)
_declare("iscsi_set_header_digest", c_int, c_void_p, c_int)
_declare("iscsi_set_immediate_data", c_int, c_void_p, c_int)
_declare("iscsi_set_initial_r2t", c_int, c_void_p, c_int)
_declare("iscsi_set_isid_random", c_int, c_void_p, c_uint32, c_uint32)
_declare("iscsi_set_initiator_username_pwd", c_int, c_void_p, c_char_p, c_char_p)
_declare("iscsi_set_target_username_pwd", c_int, c_void_p, c_char_p, c_char_p)
_declare("iscsi_set_noautoreconnect", None, c_void_p, c_int)
_declare("iscsi_get_fd", c_int, c_void_p)
_declare("iscsi_which_events", c_int, c_void_p)
_declare("iscsi_service", c_int, c_void_p, c_int)
_declare("iscsi_connect_async", c_int, c_void_p, c_char_p, Callback, c_void_p)
_declare("iscsi_login_async", c_int, c_void_p, Callback, c_void_p)
_declare("iscsi_logout_async", c_int, c_void_p, Callback, c_void_p)
_declare("iscsi_task_mgmt_async", c_int, c_void_p, c_int, c_int, c_uint32, c_uint32, Callback, c_void_p)
_declare("iscsi_scsi_command_async", c_int, c_void_p, c_int, POINTER(Task), Callback, POINTER(Data), c_void_p)
_declare("scsi_create_task", POINTER(Task), c_int, c_char_p, c_int, c_int)
_declare("scsi_free_scsi_task", None, POINTER(Task))
